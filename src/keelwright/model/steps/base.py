"""What all steps share, the plan that holds them, and the steps with which the engine verifies a change."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import ClassVar, Self, dataclass_transform

from keelwright.model.reports.effects import StepEffect, Verb
from keelwright.model.services import File, Service


@dataclass(frozen=True)
class PeersReady:
    """Guard: at least `needed` of `peers` run a ready `component`. For etcd the peers are member names."""

    component: str
    peers: tuple[str, ...]
    needed: int


@dataclass(frozen=True)
class MembersHaveLeader:
    """Guard: at least `needed` of these etcd members have a leader. Unlike readiness, that holds under an alarm."""

    members: tuple[str, ...]
    needed: int


@dataclass(frozen=True)
class StillDown:
    """Guard: `component` on the step's host is not ready, so that restarting it costs nothing."""

    component: str


@dataclass(frozen=True)
class NotHolding:
    """Guard: the step's host does not hold the VIP `address`."""

    address: str


@dataclass(frozen=True)
class PodsFit:
    """Guard: the pods on the step's host fit into these amounts, so that its kubelet will keep them."""

    allocatable: tuple[tuple[str, Fraction], ...]
    # Whether the control plane's pods stay.
    counts_ours: bool


Guard = PeersReady | MembersHaveLeader | StillDown | NotHolding | PodsFit
Effects = tuple[StepEffect, ...]
# The effects of a step that no client, pod or operator notices. A plan shows it only with --verbose.
BOOKKEEPING: Effects = ()


@dataclass(frozen=True)
class Rewrite:
    """The changes that bring one service's files on a host to the desired state."""

    service: Service
    write: tuple[File, ...]
    delete: tuple[str, ...] = ()


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(field,))
@dataclass(frozen=True, kw_only=True)
class Step:
    """A subclass is a frozen dataclass. It names its action in its class line, and overrides the traits it has."""

    action: ClassVar[str]
    # What progress calls it, in an operator's words. None for bookkeeping, and where the component decides.
    phase: ClassVar[str | None] = None
    # It leaves the cluster as it was, so a refusal after it still counts as "nothing was changed".
    harmless: ClassVar[bool] = False
    # It takes a host out of service. The run does not stop until the host is back, or out for good.
    takes_host_out: ClassVar[bool] = False
    # It sends an artifact to its host. The engine limits how many such steps run at once.
    uploads: ClassVar[bool] = False
    # After it, a run that stops early has no cordon to lift on the step's host.
    ends_cordon: ClassVar[bool] = False
    # After it, a run that stops early leaves the host cordoned, since it takes no pods until it has been checked.
    keeps_cordon: ClassVar[bool] = False
    # It belongs to a migration, a restore or a recovery. To ask for one of those is to accept its outage.
    outage_is_implied: ClassVar[bool] = False

    host: str | None = None
    reason: str
    # The keys of the steps that must finish first. One that is not in the same round counts as done.
    after: frozenset[str] = frozenset()
    # Checked again just before acting. If it does not hold, the engine observes and plans again.
    guard: Guard | None = None
    # Whether the API is down while this step runs.
    outage: bool = False
    # From this step on, the change cannot be undone.
    point_of_no_return: bool = False
    # The planner has left out the restarts that follow it, until it has observed the hosts again.
    ends_forecast: bool = False

    def __init_subclass__(cls, action: str = "") -> None:
        if action:
            cls.action = action
        dataclass(frozen=True, kw_only=True)(cls)

    @property
    def effects(self) -> Effects:
        """All that it may do which a reviewer must know of, in order. Every type of step says so itself."""
        raise NotImplementedError

    def does(self, verb: Verb, *subjects: str, detail: str = "") -> Effects:
        """Effects on the step's own host."""
        return tuple(StepEffect(verb, subject, self.host, detail) for subject in subjects or ("",))

    @property
    def is_irreversible(self) -> bool:
        """Whether it takes away what no command brings back, also in a run that has no change to roll back."""
        return False

    @property
    def stops_api_server(self) -> bool:
        """Whether the API server on the step's host goes down, if only for a restart."""
        return False

    @property
    def file_rewrites(self) -> tuple[Rewrite, ...]:
        """The file changes that a plan shows as diffs, and checks for hand edits."""
        return ()

    def removes_host(self, name: str) -> bool:
        """Whether it drops the host `name` from the cluster's desired state, which needs consent by name."""
        return False

    @property
    def subject(self) -> str:
        return ""

    @property
    def key(self) -> str:
        return self.key_of(self.host, self.subject)

    @classmethod
    def key_of(cls, host: str | None, subject: str = "") -> str:
        return f"{host or ''}/{cls.action}/{subject}"

    def waiting_for(self, keys: Iterable[str]) -> Self:
        # `dataclasses.replace` goes through every field, and a large plan comes here several times for each step.
        step = object.__new__(type(self))
        vars(step).update(vars(self), after=self.after.union(keys))
        return step

    @property
    def title(self) -> str:
        activity = f"{self.action} {self.subject}".strip()
        return f"{self.host}: {activity}" if self.host else activity


class HostStep(Step):
    host: str


class ComponentStep(HostStep):
    component: str

    @property
    def subject(self) -> str:
        return self.component


class Baseline(Step, action="baseline"):
    """Verify the cluster before a change, so that checks which already fail are not blamed on the change."""

    phase = "Checking the cluster before the change"
    effects = BOOKKEEPING
    harmless = True
    with_user_checks: bool = True


class RepairBaseline(Baseline):
    """The baseline of a rollback, a renewal or a new default. Those must also run on a cluster that fails checks."""

    effects = BOOKKEEPING


class Verify(Step, action="verify"):
    """Verify the cluster after a change, or with `host` that node's new pod network, and compare with the baseline."""

    phase = "Verifying the cluster"
    # Hosts that take pods again only after it. The user's checks may need those, and are left out.
    returning: tuple[str, ...] = ()

    @property
    def subject(self) -> str:
        return ", ".join(self.returning)

    @property
    def effects(self) -> Effects:
        return tuple(StepEffect(Verb.VERIFY, host=name) for name in self.returning) or self.does(Verb.VERIFY)


@dataclass(frozen=True)
class Plan:
    """Only the first round is carried out. The others are a forecast: the engine observes and plans again."""

    rounds: tuple[tuple[Step, ...], ...] = ()
    # Hosts that the plan leaves out because they are unreachable, each with the reason.
    unreachable: tuple[tuple[str, str], ...] = ()
    # What is left for the operator to do once the steps are done: the cause, and the remedy.
    pause: tuple[str, str] | None = None
    warnings: tuple[str, ...] = ()

    @classmethod
    def of(cls, *rounds: Sequence[Step], warnings: tuple[str, ...] = ()) -> Self:
        """Empty rounds are left out."""
        return cls(tuple(tuple(steps) for steps in rounds if steps), warnings=warnings)

    @property
    def steps(self) -> tuple[Step, ...]:
        return tuple(step for steps in self.rounds for step in steps)
