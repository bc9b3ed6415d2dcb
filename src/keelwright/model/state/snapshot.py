"""The observed state of the hosts, of etcd and of Kubernetes at one moment."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property

from keelwright.model import paths
from keelwright.model.catalog.artifacts import Artifact
from keelwright.model.kubelet.load import NodeLoad
from keelwright.model.kubelet.resources import InstalledKubelet
from keelwright.model.services import link_fingerprint
from keelwright.model.spec.cluster import Host
from keelwright.model.state.backups import LastBackup
from keelwright.model.state.cloud_inventory import CloudInventory
from keelwright.model.state.dead_hosts import Liveness
from keelwright.model.state.etcd_damage import Evidence
from keelwright.model.state.host_operations import PatchRun
from keelwright.model.state.inspection import Inspection, NetworkPath
from keelwright.model.state.kernel import KernelState
from keelwright.model.state.kube import KubeState
from keelwright.model.state.kubeadm import Inheritance
from keelwright.model.state.moves import MoveFacts
from keelwright.model.state.record import Identity, Sealed
from keelwright.model.state.runtimes import RuntimeFacts


@dataclass(frozen=True)
class Facts:
    """A host's operating system and network. The defaults describe a machine that is yet to be made."""

    hostname: str = ""
    boot_id: str = ""
    machine_id: str = ""
    # As in `debian12`.
    distribution: str = ""
    package_manager: str | None = "apt"
    # The version of glibc. None: the host has another C library.
    libc: tuple[int, ...] | None = (99,)
    architecture: str = "amd64"
    # The link that holds the host's cluster address. None: no link does.
    interface: str | None = "eth0"
    prefix_length: int = 24
    mtu: int = 1500
    addresses: frozenset[str] = frozenset()
    clock_offset: float = 0.0
    free_state_bytes: int = 1 << 40
    free_binary_bytes: int = 1 << 40
    processors: int = 4
    memory_bytes: int = 8 << 30
    # The part of it that is set aside as huge pages.
    huge_page_bytes: int = 0
    cgroups: int = 2
    # The version of the containerd that runs.
    containerd: str | None = None
    # The files in /etc/containerd/conf.d, and what its last start left out of them.
    containerd_drop_ins: tuple[str, ...] = ()
    drop_in_notes: tuple[str, ...] = ()
    may_lower_oom_score: bool = True
    may_size_conntrack: bool = True
    resolv_conf: str = "/etc/resolv.conf"
    # Its kubelet was given that file, and it still serves pods. Another would only cost a restart.
    keeps_resolv_conf: bool = False
    # The DNS servers that its pods can ask. None: nothing has looked for them yet.
    dns_upstreams: tuple[str, ...] | None = None
    # The kernel has AppArmor enabled, and the host is no container that only shares that kernel.
    apparmor: bool = False
    # As `uname -r` prints it.
    kernel: str = ""
    # Those of `EXTRA_MODULES` that this kernel lacks.
    missing_modules: frozenset[str] = frozenset()
    # Its kube-proxy was put into nftables mode because it lacks those.
    chose_nftables: bool = False
    selinux_enforces_at_boot: bool = False
    missing_binaries: frozenset[str] = frozenset()
    # Packages that it can do without, and that were asked for since it booted.
    tried_packages: frozenset[str] = frozenset()
    # The installed ones among the packages that the cluster file last named for it.
    packages: frozenset[str] = frozenset()
    # Paths that show that another tool's cluster runs or ran here.
    remains: tuple[str, ...] = ()
    # Copies of our own pods' manifests, which the kubelet would follow too.
    stray_manifests: tuple[str, ...] = ()

    @cached_property
    def lasting(self) -> "Facts":
        """Without those that differ from one observation to the next. No file is rendered from them."""
        return replace(self, boot_id="", clock_offset=0, free_state_bytes=0, free_binary_bytes=0, containerd=None)


@dataclass(frozen=True)
class Unit:
    running: bool = False
    ready: bool = False
    starts_at_boot: bool = False
    manifest: frozenset[str] = frozenset()
    # Path to fingerprint, as the process last read its files.
    loaded: Mapping[str, str] = field(default_factory=dict)
    # The last line that its readiness probe printed as it failed.
    probe_output: str = ""


@dataclass(frozen=True)
class HostState:
    facts: Facts = Facts()
    kernel: KernelState = field(default_factory=KernelState, kw_only=True)
    identity: Identity | None = None
    record: Sealed | None = None
    record_damaged: bool = False
    # Path to fingerprint, for each path in a manifest that exists.
    files: Mapping[str, str] = field(default_factory=dict)
    units: Mapping[str, Unit] = field(default_factory=dict)
    artifacts: frozenset[Artifact] = frozenset()
    # The artifacts whose binaries the components' processes run.
    binaries: frozenset[Artifact] = frozenset()
    images: frozenset[str] = frozenset()
    # The components whose members have data, and those that may start without.
    etcd_data: frozenset[str] = frozenset()
    may_start_empty: frozenset[str] = frozenset()
    # The token of the etcd cluster that this data belongs to.
    etcd_store: str | None = None
    # The revision of each seed, by its path. None: the member's data was of no use.
    seeds: Mapping[str, int | None] = field(default_factory=dict)
    # When each seed's data was last written to, if that is known.
    seeds_written: Mapping[str, datetime] = field(default_factory=dict)
    has_reserve: bool = False
    # The paths of the copies of etcd's data that runs have left.
    copies: tuple[str, ...] = ()
    # A migration has blocked its API server.
    is_api_blocked: bool = False
    # The components that are in place as kubeadm made them, and what of kubeadm's is parked.
    of_kubeadm: frozenset[str] = frozenset()
    parked: frozenset[str] = frozenset()
    # In place or parked: etcd if it is Kubespray's unit, and the API balancer if Kubespray has a proxy on localhost.
    of_kubespray: frozenset[str] = frozenset()
    last_backup: LastBackup | None = None
    patch: PatchRun | None = None
    # The names of the clusters whose state a reset has set aside here.
    set_aside_clusters: frozenset[str] = frozenset()
    # The hosts that it lists as holding the record.
    state_replicas: tuple[Host, ...] = ()
    # The open connections to each address that it listens on, by `address:port`.
    clients: Mapping[str, int] = field(default_factory=dict)
    # Set while it still serves the connections of a VIP that it gave up: the API servers that hold none of them.
    handover: frozenset[str] | None = None
    # Whether the stubs that put kubectl, etcdctl and ctr on PATH have to be written or removed.
    is_path_outdated: bool = False
    # None: it has no kubelet of ours, or that one's files are damaged.
    kubelet: InstalledKubelet | None = None

    @property
    def holds_anything(self) -> bool:
        return bool(self.identity or self.record or self.record_damaged or self.artifacts or self.files)

    @property
    def uid(self) -> str | None:
        return self.identity.host_uid if self.identity else None

    def unit(self, name: str) -> Unit:
        return self.units.get(name, Unit())

    def runs(self, component: str) -> bool:
        """Whether it runs, as Keelwright or as kubeadm installed it."""
        return self.unit(component).running or component in self.of_kubeadm

    def version_of(self, component: str) -> str | None:
        """Return the version of a Kubernetes component's running process."""
        linked = self.unit(component).loaded.get(paths.current(component))
        running = (each.version for each in self.binaries if each.name == component)
        return next(running, linked and linked.removeprefix(link_fingerprint("")))

    def is_of_etcd_cluster(self, token: str) -> bool:
        return self.etcd_store in (token, None)


@dataclass(frozen=True)
class Unobserved:
    """A host about which nothing is known, except perhaps that its provider has no such machine."""

    reason: str
    absent: bool = False
    # An absent machine's state disk may outlive it.
    has_disk: bool = False
    # Its sshd answered and refused the login, so it is certainly not dead.
    alive: bool = False
    # What to do about a host that answered and still could not be asked. Empty: it is down, for all we know.
    remedy: str = ""
    # Nothing answers at its own address, and yet it holds the VIP.
    only_vip_answers: bool = False


@dataclass(frozen=True)
class Member:
    """An entry of etcd's member list. One that never started has no name."""

    id: str
    name: str
    address: str
    learner: bool = False
    peer_port: int = 2380


@dataclass(frozen=True)
class MemberStatus:
    """One etcd member's own status."""

    cluster_id: str
    member_id: str
    leader_id: str | None
    version: str = ""
    revision: int = 0
    log_index: int = 0
    applied_index: int = 0
    database_bytes: int = 0
    alarms: tuple[str, ...] = ()
    term: int = 0
    used_bytes: int = 0
    learner: bool = False


@dataclass(frozen=True)
class EtcdState:
    # None: no member returned the list.
    members: tuple[Member, ...] | None = None
    # By member name, or for an external etcd by endpoint.
    statuses: Mapping[str, MemberStatus] = field(default_factory=dict)
    evidence: Evidence = field(default_factory=Evidence)
    # Of members that have no leader: when their data was last written to, if that is known.
    written: Mapping[str, datetime] = field(default_factory=dict)
    # For each member that was asked and failed, the error as a sentence that starts with its name.
    errors: Mapping[str, str] = field(default_factory=dict)

    @property
    def alarms(self) -> list[str]:
        return sorted({alarm for status in self.statuses.values() for alarm in status.alarms})

    @property
    def damaged(self) -> dict[str, str]:
        """The damaged members by name, each with the cause."""
        return self.evidence.damaged(self._voters)

    @property
    def undecided(self) -> list[str]:
        return self.evidence.undecided(self._voters)

    @property
    def _voters(self) -> int:
        return sum(not member.learner for member in self.members or ())


@dataclass(frozen=True)
class Snapshot:
    taken: datetime
    hosts: Mapping[str, HostState]
    unobserved: Mapping[str, Unobserved] = field(default_factory=dict)
    # The newest copy on any host.
    record: Sealed | None = None
    etcd: EtcdState = EtcdState()
    # None: no API server answered.
    kube: KubeState | None = None
    # What each machine booted, where its provider knows.
    images: Mapping[str, str] = field(default_factory=dict)
    # Checked only when no host has a record: whether something already answers at the VIP.
    endpoint_taken: bool = False
    # Of the hosts that are about to take a role, when a change is being planned.
    inspections: Mapping[str, Inspection] = field(default_factory=dict)
    blocked: tuple[NetworkPath, ...] = ()
    # By node, when a change is being planned.
    runtimes: Mapping[str, RuntimeFacts] = field(default_factory=dict)
    # Of the nodes that a change may leave with less for their pods.
    loads: Mapping[str, NodeLoad] = field(default_factory=dict)
    # Read only when the file asks for a takeover, and no host has a record.
    inheritance: Inheritance | None = None
    # None: the provider is no cloud.
    inventory: CloudInventory | None = None
    # For each API server that was asked and failed, the error as a sentence that starts with its host.
    api_errors: Mapping[str, str] = field(default_factory=dict)
    # What was really observed of the hosts that count as unobserved because they are in maintenance.
    in_maintenance: Mapping[str, HostState | Unobserved] = field(default_factory=dict)
    moves: MoveFacts = field(default_factory=MoveFacts)
    # The spares that stand in for no host. They are in neither `hosts` nor `unobserved`.
    spares: Mapping[str, HostState | Unobserved] = field(default_factory=dict)
    liveness: Liveness = field(default_factory=Liveness)

    def without(self, left_out: Mapping[str, Unobserved]) -> "Snapshot":
        """As if these hosts had not been observed."""
        if not left_out:
            return self
        hosts = {name: state for name, state in self.hosts.items() if name not in left_out}
        return replace(self, hosts=hosts, unobserved={**self.unobserved, **left_out})

    def is_unreachable(self, name: str) -> bool:
        """Whether the host may be running, and may hold anything."""
        return name in self.unobserved and not self.unobserved[name].absent

    def is_in_unreachable_zone(self, name: str) -> bool:
        """Then its cloud can neither show nor delete its machine."""
        return self.inventory is not None and name in self.inventory.unknown

    def holders_of(self, address: str) -> list[str]:
        return sorted(name for name, host in self.hosts.items() if address in host.facts.addresses)


def with_causes(message: str, errors: Mapping[str, str]) -> str:
    """Append etcd's or the API's errors to a message that has no full stop yet."""
    return f"{message} ({'; '.join(errors[name].rstrip('.') for name in sorted(errors))})" if errors else message
