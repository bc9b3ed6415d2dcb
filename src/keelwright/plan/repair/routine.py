"""The part of an ordinary plan that is a routine repair, and the part of that which concerns one host."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile

from keelwright.model import services as named
from keelwright.model import steps
from keelwright.model.steps import Plan, Step
from keelwright.model.steps.spares import PrepareSpare
from keelwright.model.steps.tools import InstallTools, UploadTool

# The lists are of exact types, so that a new kind of step is left to `apply` until somebody adds it here.
_OF_A_HOST = {
    *(steps.Start, steps.Restart, steps.Reload, steps.Stop, steps.WriteFiles, steps.Upload, steps.LoadImages),
    *(steps.Enroll, steps.CopyRecord, steps.DropRecord, steps.ListStateReplicas, steps.ReleaseReserve),
    *(steps.InstallPackages, steps.ConfigureKernel, steps.ConfigureNode, steps.UnblockApiServer),
    *(steps.RemoveMember, steps.SetAsideEtcd, steps.AddLearner, steps.Promote, steps.ForbidEmptyStart),
}
_OF_THE_CLUSTER = {steps.ApplyObjects, steps.MoveDns, steps.ClearCorruptAlarm}
_HANDOVER = {steps.HandOverVip, steps.DrainConnections, steps.EndHandover}
_CLOSING = {steps.Verify, steps.PruneStateDisk, steps.EraseKeys, InstallTools, UploadTool, PrepareSpare}
_ALLOWED = _OF_A_HOST | _OF_THE_CLUSTER | _HANDOVER | _CLOSING | {steps.WriteRecord, steps.SnapshotEtcd}
# They are of no use to a repair, and nobody need be told.
_IDLE = (steps.Baseline, steps.PruneBinaries)
_NODE_PROCEDURE = (steps.Cordon, steps.Drain, steps.RunHooks, steps.AwaitNode, steps.RestartPods)

Round = tuple[Step, ...]


@dataclass(frozen=True)
class Routine:
    """A plan's steps by what they cost."""

    # These disturb nothing that works. They begin with the write of the record, if the run has not made it yet.
    repairs: tuple[Round, ...]
    # Working components that are restarted one at a time, behind guards.
    restarts: Round
    closing: Round
    # What may not be done with nobody there.
    left: tuple[Step, ...]

    @property
    def hosts(self) -> dict[str, Step]:
        """Those that need a repair, each with its most telling step. A host precedes those that may depend on it."""
        own = (step for each in self.repairs for step in each if type(step) in _OF_A_HOST)
        found: dict[str, Step] = {}
        for step in sorted(own, key=lambda step: (_rank(step), step.host)):
            found.setdefault(step.host or "", step)
        return found

    @property
    def of_the_cluster(self) -> list[Step]:
        """The work that is no single host's."""
        tools = (step for step in self.closing if isinstance(step, InstallTools | PrepareSpare))
        return [*(step for each in self.repairs for step in each if type(step) in _OF_THE_CLUSTER), *tools]


def routine_of(plan: Plan) -> Routine:
    repairs, restarts, closing, left = list[Round](), list[Step](), list[Step](), list[Step]()
    for planned in plan.rounds:
        todo = [step for step in planned if not isinstance(step, _IDLE)]
        opening = [step for step in todo if _is_opening(step)]
        rest = [step for step in todo if not _is_opening(step)]
        if any(map(_disturbs, rest)):
            # They are one chain, and what follows a drain relies on it.
            kept = list(takewhile(lambda step: type(step) in _ALLOWED and not step.outage, rest))
            restarts, left, rest = restarts + kept, left + rest[len(kept) :][:1], []
        left += [step for step in rest if type(step) not in _ALLOWED]
        rest = [step for step in rest if type(step) in _ALLOWED]
        if any(type(step) in _CLOSING for step in rest):
            closing, rest = closing + rest, []
        repairs += [(*opening, *rest)] if opening or rest else []
    return Routine(tuple(repairs), tuple(restarts), tuple(closing), tuple(left))


def before_later_writes(plan: Plan) -> Plan:
    """The rounds that lead to no write of the record but the one that begins the run."""

    def keeps_record(planned: Round) -> bool:
        return all(_is_opening(step) for step in planned if isinstance(step, steps.WriteRecord))

    first, *rest = plan.rounds or [()]
    opening = first if keeps_record(first) else tuple(filter(_is_opening, first))
    return Plan.of(opening, *takewhile(keeps_record, rest))


def for_host(rounds: Iterable[Round], name: str, without: Collection[str]) -> list[Round]:
    """Its own steps, and those of other hosts that they cannot do without."""

    def is_own(step: Step) -> bool:
        return step.host == name or isinstance(step, steps.WriteRecord | steps.ClearCorruptAlarm)

    found = []
    for each in rounds:
        by_key = {step.key: step for step in each if step.host not in without or _is_harmless_there(step)}
        needed, fresh = set[str](), {key for key, step in by_key.items() if is_own(step)}
        while fresh:
            needed |= fresh
            fresh = {key for each in fresh for key in by_key[each].after if key in by_key} - needed
        found.append(tuple(step for step in each if step.key in needed))
    return found


def for_all(rounds: Iterable[Round], without: Collection[str]) -> list[Round]:
    return [tuple(step for step in each if step.host not in without or _is_harmless_there(step)) for each in rounds]


def has_work(rounds: Sequence[Round]) -> bool:
    return any(not isinstance(step, steps.WriteRecord) for each in rounds for step in each)


def rebuilds_a_member(plan: Plan) -> bool:
    return any(isinstance(step, steps.RemoveMember | steps.SetAsideEtcd) for step in plan.steps)


def _is_harmless_there(step: Step) -> bool:
    """A host that has been given up on still serves as the source of a snapshot."""
    return isinstance(step, steps.SnapshotEtcd)


def _is_opening(step: Step) -> bool:
    return isinstance(step, steps.CopyRecord) or (isinstance(step, steps.WriteRecord) and step.label == "begun")


def _disturbs(step: Step) -> bool:
    if isinstance(step, steps.Restart) and not isinstance(step, steps.Reload):
        return not isinstance(step.guard, steps.StillDown)
    if isinstance(step, steps.Stop):
        # An etcd member is stopped only because it is damaged.
        return step.component == named.KEEPALIVED
    return type(step) in _HANDOVER or isinstance(step, _NODE_PROCEDURE)


def _rank(step: Step) -> int:
    if isinstance(step, steps.ReleaseReserve | steps.Enroll):
        return -2
    if isinstance(step, steps.RemoveMember | steps.AddLearner):
        return -1
    if isinstance(step, steps.ComponentStep) and step.component in named.COMPONENTS:
        return named.COMPONENTS.index(step.component)
    return len(named.COMPONENTS)
