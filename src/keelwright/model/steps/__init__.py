"""Steps, as data. The planner makes them; one handler for each kind carries them out."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

from keelwright.model.catalog.artifacts import Artifact
from keelwright.model.services import API_SERVER, ETCD, ETCD_BALANCER, File, Service
from keelwright.model.spec.cluster import Host, Provider, Taint
from keelwright.model.state.kube import KubeObject
from keelwright.model.state.member_names import component_of, host_of, member_name_of
from keelwright.model.state.record import ApiEndpoint, Identity, Record


@dataclass(frozen=True)
class PeersReady:
    """Guard: at least `needed` of `peers` run a ready `component`. For etcd they are seats."""

    component: str
    peers: tuple[str, ...]
    needed: int


@dataclass(frozen=True)
class StillDown:
    """Guard: `component` on the step's host is not ready, so that restarting it costs nothing."""

    component: str


@dataclass(frozen=True)
class NotHolding:
    """Guard: the step's host does not hold the VIP `address`."""

    address: str


Guard = PeersReady | StillDown | NotHolding


@dataclass(frozen=True, kw_only=True)
class Step:
    action: ClassVar[str]
    # It leaves the cluster as it was, so a refusal after it is still a refusal.
    harmless: ClassVar[bool] = False
    # It takes a host out of service. The run does not stop until the host is back, or out for good.
    takes_host_out: ClassVar[bool] = False
    # It sends an artifact to its host. The engine limits how many such steps run at once.
    uploads: ClassVar[bool] = False
    # After it, a run that stops early has no cordon to lift on the step's host.
    ends_cordon: ClassVar[bool] = False
    # It belongs to a migration, a restore or a recovery. To ask for one of those is to accept its outage.
    outage_is_implied: ClassVar[bool] = False

    host: str | None = None
    reason: str
    # The keys of the steps that must finish first. One that is not in the same round counts as done.
    after: frozenset[str] = frozenset()
    # Checked again just before acting. If it does not hold, the engine looks and plans afresh.
    guard: Guard | None = None
    # Whether the API is down while this step runs.
    outage: bool = False
    # From this step on, the change cannot be undone.
    point_of_no_return: bool = False

    @property
    def stops_api_server(self) -> bool:
        """Whether the API server on the step's host goes down, if only for a restart."""
        return False

    @property
    def file_rewrites(self) -> tuple["Rewrite", ...]:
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
        return replace(self, after=self.after.union(keys))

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
    harmless = True
    machine: Host
    settings: Provider

    @property
    def image(self) -> str | None:
        return self.settings.image


@dataclass(frozen=True, kw_only=True)
class InstallPackages(HostStep):
    """From the host's own sources, or from the bundle."""

    action = "install-packages"
    harmless = True
    packages: tuple[str, ...]
    # The host works without these, so a source or a bundle that lacks them stops nothing.
    optional: tuple[str, ...] = ()
    manager: str
    distribution: str
    architecture: str


@dataclass(frozen=True, kw_only=True)
class DeleteMachine(HostStep):
    action = "delete-machine"
    takes_host_out = True
    machine: Host
    keep_disk: bool = False
    # Set when the machine answers: what its state disk must say just before.
    host_uid: str | None = None


@dataclass(frozen=True, kw_only=True)
class Reboot(HostStep):
    """Done when the host answers with another boot id."""

    action = "reboot"
    boot_id: str


@dataclass(frozen=True, kw_only=True)
class WriteRecord(Step):
    """Store the next generation on `holders`. Done when all of them have it."""

    action = "write-record"
    record: Record = field(repr=False)
    holders: tuple[str, ...]
    # What tells it from another write in the same round, if its stage does not.
    label: str = ""

    @property
    def subject(self) -> str:
        return self.label or self.record.stage

    def removes_host(self, name: str) -> bool:
        return all(host.name != name for host in self.record.spec.hosts)

    def held_by(self, holders: Iterable[str]) -> Self:
        return replace(self, holders=tuple(holders))


@dataclass(frozen=True, kw_only=True)
class CopyRecord(HostStep):
    """Bring a lagging host up to the newest generation."""

    action = "copy-record"
    harmless = True


@dataclass(frozen=True, kw_only=True)
class DropRecord(HostStep):
    """Take the record, and so the authorities' keys, off a host that is no master any more."""

    action = "drop-record"


@dataclass(frozen=True, kw_only=True)
class ListStateReplicas(HostStep):
    action = "list-state-replicas"
    state_replicas: tuple[Host, ...]


@dataclass(frozen=True, kw_only=True)
class Enroll(HostStep):
    action = "enroll"
    identity: Identity


@dataclass(frozen=True, kw_only=True)
class Upload(HostStep):
    action = "upload"
    uploads = True
    harmless = True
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
    # What tells it from another write to the same host in the same round.
    label: str = ""

    @property
    def subject(self) -> str:
        return self.label

    @property
    def file_rewrites(self) -> tuple[Rewrite, ...]:
        return self.rewrites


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

    @property
    def stops_api_server(self) -> bool:
        # An API server that is cut off from etcd serves nothing either.
        return self.component in (API_SERVER, ETCD_BALANCER)

    @property
    def file_rewrites(self) -> tuple[Rewrite, ...]:
        return (self.rewrite,)


@dataclass(frozen=True, kw_only=True)
class Reload(Restart):
    """As `Restart`, but the process keeps its connections."""

    action = "reload"

    @property
    def stops_api_server(self) -> bool:
        return False


@dataclass(frozen=True, kw_only=True)
class Stop(ComponentStep):
    """Stop a component gracefully, having moved away whatever it leads."""

    action = "stop"
    takes_host_out = True
    # Otherwise it starts again at the next boot.
    for_good: bool

    @property
    def stops_api_server(self) -> bool:
        return self.component == API_SERVER


@dataclass(frozen=True, kw_only=True)
class RemoveComponent(ComponentStep):
    """Stop a component that the host should not run, and delete its files."""

    action = "remove-component"
    delete: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class EtcdStep(HostStep):
    """About one of the host's members."""

    component: str = ETCD

    @property
    def member_name(self) -> str:
        return member_name_of(self.host, self.component)

    @property
    def subject(self) -> str:
        return "" if self.component == ETCD else self.component

    @classmethod
    def key_at(cls, member: str) -> str:
        return cls.key_of(host_of(member), "" if component_of(member) == ETCD else component_of(member))


@dataclass(frozen=True, kw_only=True)
class AllowEmptyStart(EtcdStep):
    """Let an etcd member start once without data, as one of `members` (name and peer URL)."""

    action = "allow-empty-etcd"
    members: tuple[tuple[str, str], ...]
    token: str


@dataclass(frozen=True, kw_only=True)
class ForbidEmptyStart(EtcdStep):
    action = "forbid-empty-etcd"


@dataclass(frozen=True, kw_only=True)
class SnapshotEtcd(EtcdStep):
    action = "snapshot-etcd"
    # A repair goes on without one.
    required: bool


@dataclass(frozen=True, kw_only=True)
class SetAsideEtcd(EtcdStep):
    """Stop the host's etcd, which is no member, and move its data out of the way."""

    action = "set-aside-etcd"
    host_uid: str
    # For an auxiliary member, whose data was only ever a copy.
    discard: bool = False


@dataclass(frozen=True, kw_only=True)
class MemberStep(EtcdStep):
    address: str
    # The seats of voters that may be asked to do it.
    voters: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class AddLearner(MemberStep):
    """Make the host a learner unless it is one, and let its etcd start once without data."""

    action = "add-learner"


@dataclass(frozen=True, kw_only=True)
class Promote(MemberStep):
    action = "promote"


@dataclass(frozen=True, kw_only=True)
class RemoveMember(MemberStep):
    action = "remove-member"
    member_id: str


@dataclass(frozen=True, kw_only=True)
class ShedClients(EtcdStep):
    """Restart the host's etcd if API servers use it, while the others can still do without it."""

    action = "shed-etcd-clients"


@dataclass(frozen=True, kw_only=True)
class HandOverVip(HostStep):
    """Give the VIP to one of `successors`, which forward the connections that are open to this host."""

    action = "hand-over-vip"
    takes_host_out = True
    successors: tuple[str, ...]
    api_endpoints: tuple[ApiEndpoint, ...]


@dataclass(frozen=True, kw_only=True)
class DrainConnections(HostStep):
    """Restart this host's API server, to end gracefully what still flows to it through `old_holder`."""

    action = "drain-connections"
    old_holder: str

    @property
    def stops_api_server(self) -> bool:
        return True

    @property
    def subject(self) -> str:
        return f"kube-apiserver for {self.old_holder}"


@dataclass(frozen=True, kw_only=True)
class EndHandover(HostStep):
    action = "end-handover"
    successors: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Cordon(HostStep):
    action = "cordon"
    # The minor of containerd that the node is about to leave. It is noted on the Node, for a run that resumes.
    shim_minor: str | None = None


@dataclass(frozen=True, kw_only=True)
class Drain(HostStep):
    """Evict the node's pods, as their disruption budgets allow. Done when they are gone."""

    action = "drain"
    # In seconds, for all of it. None: it may take as long as pods keep leaving.
    timeout: int | None = None


@dataclass(frozen=True, kw_only=True)
class DeleteNode(HostStep):
    action = "delete-node"
    ends_cordon = True


@dataclass(frozen=True, kw_only=True)
class LoadImages(HostStep):
    action = "load-images"
    artifacts: tuple[Artifact, ...]


@dataclass(frozen=True)
class DesiredNode:
    name: str
    addresses: tuple[str, ...]
    labels: tuple[tuple[str, str], ...]
    taints: tuple[Taint, ...]
    pod_ranges: tuple[str, ...]
    # Until then, a cordon for another minor of containerd stays.
    has_new_shims: bool = False


@dataclass(frozen=True, kw_only=True)
class ConfigureNode(HostStep):
    action = "configure-node"
    ends_cordon = True
    desired: DesiredNode


@dataclass(frozen=True, kw_only=True)
class ApplyObjects(Step):
    """Keelwright's own objects in the cluster, by API path."""

    action = "apply-objects"
    apply: tuple[tuple[str, KubeObject], ...]
    delete: tuple[str, ...] = ()
    # By kind and name, those whose hand edits may be discarded.
    overwrite: frozenset[str] = frozenset()


@dataclass(frozen=True, kw_only=True)
class ResetNode(HostStep):
    """Take everything of the cluster off a host. Its state is set aside, unless `discard_data`."""

    action = "reset-node"
    ends_cordon = True
    # Checked on the host just before. None: it must have none.
    host_uid: str | None
    discard_data: bool = False


@dataclass(frozen=True, kw_only=True)
class EndPods(HostStep):
    """Stop the kubelet, the containers and the pod network of a host that stays, but not as a node."""

    action = "end-pods"
    ends_cordon = True


@dataclass(frozen=True, kw_only=True)
class Baseline(Step):
    """See how the cluster does before a change: what it fails already is not held against the change."""

    action = "baseline"
    harmless = True
    with_user_checks: bool = True


@dataclass(frozen=True, kw_only=True)
class Verify(Step):
    action = "verify"


@dataclass(frozen=True)
class Plan:
    """Only the first round is carried out. The others are a forecast: the engine looks and plans again."""

    rounds: tuple[tuple[Step, ...], ...] = ()
    # Hosts that the plan leaves out because they cannot be seen, with the reason.
    unreachable: tuple[tuple[str, str], ...] = ()
    # What is left for the operator to do once the steps are done: the cause, and the remedy.
    pause: tuple[str, str] | None = None
    warnings: tuple[str, ...] = ()

    @classmethod
    def of(cls, *rounds: Sequence[Step], warnings: tuple[str, ...] = ()) -> Self:
        """Those that are empty are left out."""
        return cls(tuple(tuple(steps) for steps in rounds if steps), warnings=warnings)

    @property
    def steps(self) -> tuple[Step, ...]:
        return tuple(step for steps in self.rounds for step in steps)


@dataclass(frozen=True, kw_only=True)
class RepairBaseline(Baseline):
    """Before a rollback, a renewal or a new default. The cluster may need those most when it fails its checks."""
