"""One modelled machine: a root file system, a state disk, and the processes that run on them."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from datetime import datetime

from keelwright.model import paths
from keelwright.model import services as named
from keelwright.model.catalog.artifacts import Artifact
from keelwright.model.spec.cluster import Host
from keelwright.model.state.host_operations import PatchRun
from keelwright.model.state.member_names import SLOTS
from keelwright.model.state.record import Identity, Sealed
from keelwright.model.state.snapshot import Unit
from keelwright.model.steps import Rewrite
from keelwright.render.components.containerd import DATA_ROOT_LINK
from tests.simulation import kubelets
from tests.simulation.etcd import Contents, Data, Place
from tests.simulation.failures import require
from tests.simulation.kernel import Kernel
from tests.simulation.settings import Settings, remember, settings_of, text_of

STOPPED = Unit()
DAEMONS = "daemons"
_PACKAGED_CONTAINERD = {"debian13": "1.7.24"}

_OF_MEMBERS = tuple(f"{paths.PKI}/etcd/{name}.crt" for name in ("server", "peer", "healthcheck-client"))
# The files that are read anew for each use. These processes read nothing else twice.
_WATCHED = {
    **dict.fromkeys(SLOTS, _OF_MEMBERS),
    named.ETCD: (*_OF_MEMBERS, paths.config(named.ETCD, "settings")),
    named.API_SERVER: (f"{paths.PKI}/apiserver.crt",),
}


@dataclass(frozen=True)
class Permit:
    """Leave to start etcd once without data. With a token it bootstraps a cluster, else it joins one."""

    places: frozenset[Place]
    token: str | None = None


@dataclass
class Machine:
    name: str
    address: str
    image: str | None = None
    # When False only its state disk is left.
    exists: bool = True
    is_on: bool = True
    refuses_login: bool = False
    # Earlier addresses that it still has.
    kept_addresses: frozenset[str] = frozenset()
    # Where its connections to etcd's former addresses go.
    forwards: dict[str, str] = field(default_factory=dict)
    # Pods on its own network have an earlier address.
    has_stale_pods: bool = False
    boots: int = 0
    handover: frozenset[str] | None = None
    # By component: the processes that run.
    processes: dict[str, Settings] = field(default_factory=dict)
    # A kubelet makes its Node or reports its version to it, once after each start.
    must_register: bool = False
    # The release of containerd that last started since the boot.
    containerd: str | None = None
    # The release whose shim each pod has: the control plane's by component, and `DAEMONS` for what no drain moves.
    shims: dict[str, str] = field(default_factory=dict)

    files: dict[str, str] = field(default_factory=dict)
    # The files of kubectl, etcdctl and ctr, which belong to no unit.
    tools: dict[str, str] = field(default_factory=dict)
    units: dict[str, Unit] = field(default_factory=dict)
    binaries: dict[str, tuple[Artifact, ...]] = field(default_factory=dict)
    artifacts: frozenset[Artifact] = frozenset()
    images: frozenset[str] = frozenset()
    # The link that containerd last started with. The images are in that folder.
    data_root: str | None = None
    missing_binaries: frozenset[str] = frozenset()
    # Those of the cluster file.
    packages: frozenset[str] = frozenset()
    kernel: Kernel = field(default_factory=Kernel)
    # By the name of each state file of the kubelet's managers.
    manager_state: dict[str, tuple[str, object]] = field(default_factory=dict)

    identity: Identity | None = None
    record: Sealed | None = None
    state_replicas: tuple[Host, ...] = ()
    # By component.
    data: dict[str, Data] = field(default_factory=dict)
    permits: dict[str, Permit] = field(default_factory=dict)
    # The token that the host's data is labelled with, rightly or not.
    marker: str | None = None
    # By path. None: the data that it was to be made from is damaged.
    seeds: dict[str, Contents | None] = field(default_factory=dict)
    is_api_blocked: bool = False
    aside: tuple[Data, ...] = ()
    free_bytes: int = 1 << 40
    has_reserve: bool = True
    patch: PatchRun | None = None
    # How many patches have run to their end, and what the next one finds: it may need a reboot, or fail.
    patches: int = 0
    has_kernel_update: bool = False
    fails_patches: bool = False

    # By component: the process that kubeadm's manifest or unit would start.
    kubeadm: dict[str, Settings] = field(default_factory=dict)
    # The components that are in place in kubeadm's form, and what of kubeadm's is parked.
    of_kubeadm: frozenset[str] = frozenset()
    parked: frozenset[str] = frozenset()
    # Whether etcd's data is in kubeadm's folder, and not in ours.
    has_kubeadms_data: bool = False
    # In place or parked: etcd if it is Kubespray's unit, and the API balancer if Kubespray has a proxy on localhost.
    of_kubespray: frozenset[str] = frozenset()
    # New connections to that proxy go to our balancer.
    is_proxy_bypassed: bool = False

    def copy(self) -> "Machine":
        return replace(self, **{name: dict(value) for name, value in vars(self).items() if isinstance(value, dict)})

    @property
    def uid(self) -> str | None:
        return self.identity.host_uid if self.identity else None

    @property
    def addresses(self) -> frozenset[str]:
        return self.kept_addresses | {self.address}

    @property
    def has_kubesprays_etcd(self) -> bool:
        return named.ETCD in self.of_kubespray & self.of_kubeadm

    @property
    def has_proxy(self) -> bool:
        return named.API_BALANCER in self.of_kubespray - self.parked

    @property
    def balancer_serves_localhost(self) -> bool:
        balancer = self.processes.get(named.API_BALANCER)
        return bool(balancer) and any("bind 127.0.0.1:6443\n" in text_of(each) for _, each in balancer.read)

    def address_of(self, component: str) -> str:
        """The one that the running process listens on."""
        process = self.processes.get(component)
        return (process and process.listens_on) or self.address

    def is_at(self, addresses: Collection[str], component: str) -> bool:
        return component in self.processes and self.address_of(component) in addresses

    def unit(self, component: str) -> Unit:
        return self.units.get(component, STOPPED)

    def change(self, component: str, **changes) -> None:
        self.units[component] = replace(self.unit(component), **changes)

    def rewrite(self, rewrite: Rewrite) -> None:
        for file in rewrite.write:
            is_theirs = self.has_kubesprays_etcd and file.path == f"{paths.UNITS}/etcd.service"
            require(not is_theirs, f"Kubespray's etcd.service is overwritten on {self.name}")
            remember(file)
            self.files[file.path] = file.fingerprint
        for path in rewrite.delete:
            self.files.pop(path, None)
        self.change(rewrite.service.name, manifest=rewrite.service.manifest)
        self.binaries[rewrite.service.name] = rewrite.service.artifacts
        for component in _WATCHED.keys() & self.processes.keys() - self.of_kubeadm:
            watched = {path: self.files[path] for path in _WATCHED[component] if path in self.files}
            self.processes[component] = settings_of(tuple((dict(self.processes[component].read) | watched).items()))

    def has_binary(self, component: str) -> bool:
        return component in self.binaries and self.artifacts.issuperset(self.binaries[component])

    def load(self, component: str) -> None:
        """Start the process. It exits if it cannot work with its files."""
        loaded = self._files_of(component)
        settings = settings_of(tuple(loaded.items()))
        has_binary = self.has_binary(component) and settings.binary in (None, *self.artifacts)
        is_whole = len(loaded) == len(self.unit(component).manifest) and has_binary
        if settings.image:
            is_whole &= settings.image in self.images and {named.CONTAINERD, named.KUBELET} <= self.processes.keys()
        state = kubelets.state_of(kubelets.settings_in(settings.read)) if component == named.KUBELET else {}
        is_whole &= all(self.manager_state.get(name, each) == each for name, each in state.items())
        can_listen = settings.listens_on in (None, *self.addresses) or component == named.KEEPALIVED
        if is_whole and can_listen and not settings.is_bad and self._may_start(component):
            self.manager_state |= state
            self.processes[component] = settings
            self.change(component, running=True, loaded=loaded)
            self.must_register |= component == named.KUBELET
            if component == named.CONTAINERD:
                self.containerd = self.linked_containerd
                if loaded.get(DATA_ROOT_LINK) != self.data_root:
                    require(not self.shims, f"containerd on {self.name} loses its pods with its data root")
                    self.data_root, self.images = loaded.get(DATA_ROOT_LINK), frozenset()
            if settings.image:
                self.shims[component] = self.containerd
            if self.containerd and named.KUBELET in self.processes:
                self.shims.setdefault(DAEMONS, self.containerd)
        else:
            self.stop(component)

    def run_kubeadms_components(self) -> None:
        """systemd starts its kubelet and Kubespray's etcd, and any kubelet starts its static pods."""
        has_kubelet = named.KUBELET in self.of_kubeadm or named.KUBELET in self.processes
        startable = self.of_kubeadm if has_kubelet else self.of_kubeadm & self.of_kubespray
        if self.is_on:
            for component in sorted(startable - self.processes.keys()):
                require(
                    component != named.ETCD or self.has_kubeadms_data, f"kubeadm's etcd starts empty on {self.name}"
                )
                self.processes[component] = self.kubeadm[component]

    @property
    def linked_containerd(self) -> str | None:
        """The release that would start now."""
        version = self.files.get(paths.current(named.CONTAINERD), "").removeprefix(named.link_fingerprint(""))
        return _PACKAGED_CONTAINERD.get(version, version) or None

    def reload(self, component: str) -> None:
        if component in _WATCHED:
            # The unit only notes the files, whether or not the process has read them.
            self.change(component, loaded=self._files_of(component))
        else:
            self.load(component)

    def has_expired(self, component: str, now: datetime) -> bool:
        return any(each.expiry < now for each in self.processes[component].credentials.certificates)

    def _files_of(self, component: str) -> dict[str, str]:
        return {path: self.files[path] for path in sorted(self.unit(component).manifest) if path in self.files}

    def _may_start(self, component: str) -> bool:
        if component in SLOTS:
            if self.has_kubeadms_data:
                return False
            return not self.data[component].is_damaged if component in self.data else component in self.permits
        return not (component == named.API_SERVER and self.is_api_blocked)

    def stop(self, component: str) -> None:
        self.shims.pop(component, None)
        if self.processes.pop(component, None):
            self.change(component, running=False, loaded={})

    def set_aside(self, component: str) -> None:
        if component in self.data:
            self.aside += (self.data.pop(component),)

    def power_off(self) -> None:
        for component in list(self.processes):
            self.stop(component)
        if self.patch and self.patch.status == "running":
            self.patch = replace(self.patch, status="failed", was_cut_short=True)
        self.is_on, self.handover, self.containerd, self.shims = False, None, None, {}
        self.forwards, self.has_stale_pods, self.is_proxy_bypassed = {}, False, False

    def power_on(self) -> None:
        self.is_on, self.boots, self.kernel = True, self.boots + 1, self.kernel.booted()
        # The unit of a pod waits for the kubelet.
        for component, unit in sorted(self.units.items(), key=lambda each: each[0] in named.POD_COMPONENTS):
            if unit.starts_at_boot:
                self.load(component)

    def erase_root(self) -> None:
        self.processes, self.files, self.units, self.binaries = {}, {}, {}, {}
        self.artifacts, self.images, self.handover = frozenset(), frozenset(), None
        self.containerd, self.shims, self.tools, self.manager_state = None, {}, {}, {}
        self.packages, self.kernel = frozenset(), self.kernel.reset()

    def set_all_aside(self) -> None:
        for component in SLOTS:
            self.set_aside(component)
        self.identity = self.record = self.marker = None
        self.state_replicas, self.permits, self.seeds, self.is_api_blocked = (), {}, {}, False

    def erase_disk(self) -> None:
        self.set_all_aside()
        self.aside = ()

    def reinstall(self, *, keep_disk: bool = True) -> None:
        self.erase_root()
        if not keep_disk:
            self.erase_disk()
        self.exists = True
        self.power_on()
