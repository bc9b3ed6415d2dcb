"""Steps, as data. The planner makes them; one handler for each kind carries them out."""

from dataclasses import dataclass, field
from typing import ClassVar

from keelwright.model.artifacts import Artifact
from keelwright.model.record import Identity, Record
from keelwright.model.services import File, Service
from keelwright.model.snapshot import KubeObject
from keelwright.model.spec import Host, Taint


@dataclass(frozen=True)
class PeersReady:
    """Guard: at least `needed` of `peers` run a ready `component`."""

    component: str
    peers: tuple[str, ...]
    needed: int


@dataclass(frozen=True)
class StillDown:
    """Guard: `component` on the step's host is not ready, so that restarting it costs nothing."""

    component: str


Guard = PeersReady | StillDown


@dataclass(frozen=True, kw_only=True)
class Step:
    action: ClassVar[str]

    host: str | None = None
    reason: str
    # The keys of the steps that must finish first. One that is not in the same round counts as done.
    after: frozenset[str] = frozenset()
    # Checked again just before acting. If it does not hold, the engine looks and plans afresh.
    guard: Guard | None = None
    # Whether the API is down while this step runs.
    outage: bool = False

    @property
    def subject(self) -> str:
        return ""

    @property
    def key(self) -> str:
        return self.key_of(self.host, self.subject)

    @classmethod
    def key_of(cls, host: str | None, subject: str = "") -> str:
        return f"{host or ''}/{cls.action}/{subject}"

    @property
    def title(self) -> str:
        activity = f"{self.action} {self.subject}".strip()
        return f"{self.host}: {activity}" if self.host else activity


@dataclass(frozen=True, kw_only=True)
class HostStep(Step):
    host: str


@dataclass(frozen=True, kw_only=True)
class CreateMachine(HostStep):
    action = "create-machine"
    machine: Host


@dataclass(frozen=True, kw_only=True)
class WriteRecord(Step):
    """Store the next generation on `holders`. Done when all of them have it."""

    action = "write-record"
    record: Record = field(repr=False)
    holders: tuple[str, ...]

    @property
    def subject(self) -> str:
        return self.record.stage


@dataclass(frozen=True, kw_only=True)
class CopyRecord(HostStep):
    """Bring a lagging host up to the newest generation."""

    action = "copy-record"


@dataclass(frozen=True, kw_only=True)
class Enroll(HostStep):
    action = "enroll"
    identity: Identity


@dataclass(frozen=True, kw_only=True)
class Deliver(HostStep):
    action = "deliver"
    artifact: Artifact
    architecture: str

    @property
    def subject(self) -> str:
        return str(self.artifact)


@dataclass(frozen=True)
class Rewrite:
    """How one service's files on a host come to match the wish."""

    service: Service
    write: tuple[File, ...]
    delete: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class WriteFiles(HostStep):
    """Write files that disturb no running process."""

    action = "write-files"
    rewrites: tuple[Rewrite, ...]


@dataclass(frozen=True, kw_only=True)
class ComponentStep(HostStep):
    component: str

    @property
    def subject(self) -> str:
        return self.component


@dataclass(frozen=True, kw_only=True)
class Start(ComponentStep):
    """Start a component unless it runs, now and at boot. Done when it is ready."""

    action = "start"


@dataclass(frozen=True, kw_only=True)
class Restart(ComponentStep):
    """Write a running component's files and restart it. Done when it is ready again."""

    action = "restart"
    rewrite: Rewrite


@dataclass(frozen=True, kw_only=True)
class Reload(Restart):
    """As `Restart`, but the process keeps its connections."""

    action = "reload"


@dataclass(frozen=True, kw_only=True)
class Retire(ComponentStep):
    """Stop a component that the host should not run, and delete its files."""

    action = "retire"
    delete: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class AllowEmptyStart(HostStep):
    """Let an etcd member start once without data, as one of `members` (name and address)."""

    action = "allow-empty-etcd"
    members: tuple[tuple[str, str], ...]
    token: str


@dataclass(frozen=True, kw_only=True)
class ForbidEmptyStart(HostStep):
    action = "forbid-empty-etcd"


@dataclass(frozen=True, kw_only=True)
class LoadImages(HostStep):
    action = "load-images"
    artifacts: tuple[Artifact, ...]


@dataclass(frozen=True)
class NodeWish:
    name: str
    address: str
    labels: tuple[tuple[str, str], ...]
    taints: tuple[Taint, ...]
    pod_range: str | None


@dataclass(frozen=True, kw_only=True)
class ConfigureNode(HostStep):
    action = "configure-node"
    wish: NodeWish


@dataclass(frozen=True, kw_only=True)
class ApplyObjects(Step):
    """Keelwright's own objects in the cluster, by API path."""

    action = "apply-objects"
    apply: tuple[tuple[str, KubeObject], ...]
    delete: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Dismantle(HostStep):
    """Take everything of the cluster off a host. Its state is set aside, unless `discard_data`."""

    action = "dismantle"
    # Checked on the host just before. None: it must have none.
    host_uid: str | None
    discard_data: bool = False


@dataclass(frozen=True, kw_only=True)
class Verify(Step):
    action = "verify"


@dataclass(frozen=True)
class Plan:
    """Only the first round is carried out. The others are a forecast: the engine looks and plans again."""

    rounds: tuple[tuple[Step, ...], ...] = ()
    # Hosts that the plan leaves out because they cannot be seen, with the reason.
    unreachable: tuple[tuple[str, str], ...] = ()

    @property
    def steps(self) -> tuple[Step, ...]:
        return tuple(step for steps in self.rounds for step in steps)
