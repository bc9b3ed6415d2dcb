"""Machines, and what they make together: the etcd clusters, the API, the VIP and the nodes."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from keelwright.model import services as named
from keelwright.model.catalog.artifacts import Artifact
from keelwright.model.kubelet.load import NodeLoad
from keelwright.model.spec.components import ExternalEtcd
from keelwright.model.state.backups import OpenBackup
from keelwright.model.state.kube import KubeObject
from keelwright.model.state.member_names import SLOTS, component_of, host_of, member_name_of, slot_of
from keelwright.model.state.record import Record
from tests.simulation import consensus
from tests.simulation.client_writes import ClientWrites
from tests.simulation.cluster_files import EPOCH
from tests.simulation.etcd import Contents, EtcdCluster, Place
from tests.simulation.failures import StepError
from tests.simulation.machine import Machine

_ELECTED = (named.CONTROLLER_MANAGER, named.SCHEDULER)
# The others are probed over plain HTTP, and seem well whatever their certificates.
_UNREADY_ONCE_EXPIRED = (*SLOTS, named.ETCD_BALANCER, named.API_SERVER, *_ELECTED)


@dataclass
class World:
    machines: dict[str, Machine] = field(default_factory=dict)
    # By token.
    stores: dict[str, EtcdCluster] = field(default_factory=dict)
    # By location.
    backups: dict[str, tuple[OpenBackup, Contents]] = field(default_factory=dict)
    client_writes: ClientWrites = field(default_factory=ClientWrites)
    # Counts runs, to name them.
    runs: int = 0
    # The time that has passed, besides a minute for each run.
    age: timedelta = timedelta()

    holder: str | None = None
    # By component: the host whose process leads.
    leases: Mapping[str, str] = field(default_factory=dict)
    # The user's commands that an upgrade has run, each as its moment and its host.
    hooks: tuple[tuple[str, str], ...] = ()
    # The nodes that run pods.
    busy: frozenset[str] = frozenset()
    # By node: the PersistentVolumes that are pinned to its name.
    volumes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # What those pods take, where it matters.
    loads: Mapping[str, NodeLoad] = field(default_factory=dict)
    # Each `address:port` that outside clients use.
    clients: frozenset[str] = frozenset()

    # The nodes on which the user's own pod network does not come up.
    without_own_network: frozenset[str] = frozenset()
    # Hosts whose etcd ports the others cannot reach.
    firewalled: frozenset[str] = frozenset()
    # By the key of each step that is bound to fail: the code of its error.
    doomed: dict[str, str] = field(default_factory=dict)
    # Binaries that exit at once, and those that seem well and do nothing.
    crashing: frozenset[Artifact] = frozenset()
    idle: frozenset[Artifact] = frozenset()
    # The components that run and never become ready, each with its host.
    unready: frozenset[tuple[str, str]] = frozenset()
    # The names of the optional artifacts that neither the workstation nor a bundle has.
    unavailable: frozenset[str] = frozenset()
    uses_removed_apis: bool = False
    # The checks of `verify` that fail for reasons of the cluster's users.
    failing_checks: frozenset[str] = frozenset()
    # Hosts that have lost their power, now or earlier in this scenario.
    failed: frozenset[str] = frozenset()
    # Hosts that the operator has declared gone, until they are quarantined. They are no part of the cluster.
    written_off: frozenset[str] = frozenset()
    # Hosts that have run with the bad flag.
    poisoned: frozenset[str] = frozenset()
    # Whether the cluster was verified since something last left it.
    is_verified: bool = False
    was_kubeadms: bool = False
    was_restored: bool = False

    # What follows from the rest. `settle` keeps it current.
    # By each control-plane node whose API server is ready: the tokens of the etcd clusters that it writes to.
    backends: Mapping[str, frozenset[str]] = field(default_factory=dict)
    # By where each voter that runs takes clients: the token of its etcd cluster.
    _voters_at: Mapping[Place, str] = field(default_factory=dict)
    _api_servers_at: Mapping[str, str] = field(default_factory=dict)

    def copy(self) -> "World":
        return replace(
            self,
            machines={name: machine.copy() for name, machine in self.machines.items()},
            stores={token: store.copy() for token, store in self.stores.items()},
            backups=dict(self.backups),
            doomed=dict(self.doomed),
        )

    def __getitem__(self, name: str) -> Machine:
        return self.machines[name]

    @property
    def now(self) -> datetime:
        return EPOCH + self.age + timedelta(minutes=self.runs)

    def answers(self, name: str) -> bool:
        return name in self.machines and self[name].is_on and not self[name].refuses_login

    def reach(self, name: str) -> Machine:
        if not self.answers(name):
            raise StepError(f"{name} does not answer", "unreachable")
        return self[name]

    def cut_power(self, name: str) -> None:
        self[name].power_off()
        self.failed |= {name}
        self.settle()

    def relabel(self, old: str, new: str) -> None:
        """The model knows a machine by its host's name."""
        self.machines[new] = self.machines.pop(old)
        self[new].name = new
        self.busy, self.failed = (each - {old} | {new} if old in each else each for each in (self.busy, self.failed))

    def runs_on(self, name: str, component: str) -> bool:
        return name in self.machines and component in self.machines[name].processes

    @property
    def store(self) -> EtcdCluster:
        """The one that clients last wrote to."""
        return self.stores[self.client_writes.store]

    @property
    def nodes(self) -> Mapping[str, KubeObject]:
        return self.store.contents.nodes

    def store_at(self, member: str) -> EtcdCluster | None:
        """That of the member that answers there."""
        return next((store for store in self.stores.values() if member in store.up), None)

    def external(self, etcd: ExternalEtcd) -> EtcdCluster | None:
        return next((store for store in self.stores.values() if store.endpoints.intersection(etcd.endpoints)), None)

    def store_of(self, record: Record) -> EtcdCluster | None:
        if self.was_kubeadms and not record.least_revision:
            # The record gives kubeadm's etcd a new token. The model knows it by its first.
            return next(iter(self.stores.values()))
        external = record.spec.etcd.external
        return self.external(external) if external else self.stores.get(record.etcd_token)

    @property
    def api_servers(self) -> frozenset[str]:
        """The cluster's own that are ready."""
        return frozenset(self.backends.keys() - self.written_off)

    def behind_balancer(self, name: str) -> list[str]:
        """The ready API servers that this host's haproxy leads to."""
        servers = self[name].processes[named.API_BALANCER].servers if self.runs_on(name, named.API_BALANCER) else ()
        return [self._api_servers_at[address] for address, _ in servers if address in self._api_servers_at]

    def is_ready(self, name: str, component: str) -> bool:
        if not self.runs_on(name, component) or (name, component) in self.unready:
            return False
        if component in _UNREADY_ONCE_EXPIRED and self[name].has_expired(component, self.now):
            return False
        if component in SLOTS:
            store = self.store_at(member_name_of(name, component))
            return bool(store and store.has_quorum)
        if component == named.ETCD_BALANCER:
            return bool(self._behind_etcd_balancer(self[name]))
        if component == named.API_SERVER:
            return name in self.backends
        if component == named.KEEPALIVED:
            return self[name].is_at(self[name].addresses, component)
        if component == named.API_BALANCER:
            return bool(self.behind_balancer(name))
        return True

    def can_hold_vip(self, name: str) -> bool:
        is_able = self.is_ready(name, named.KEEPALIVED) and self.is_ready(name, named.API_BALANCER)
        return is_able and name not in self.written_off

    @property
    def vips(self) -> frozenset[str]:
        return self[self.holder].processes[named.KEEPALIVED].vips if self.holder else frozenset()

    @property
    def api_endpoints(self) -> frozenset[str]:
        """Each `address:port` at which a client gets through to an API server."""
        binds = self[self.holder].processes[named.API_BALANCER].binds if self.holder else ()
        return frozenset(endpoint for endpoint in binds if endpoint.partition(":")[0] in self.vips)

    def settle(self) -> None:
        """Let all happen that happens by itself: first starts, elections, scheduling, and a client's write."""
        for machine in self.machines.values():
            if machine.of_kubeadm:
                machine.run_kubeadms_components()
        for machine in self.machines.values() if self.crashing else ():
            for component in [name for name, process in machine.processes.items() if process.binary in self.crashing]:
                machine.stop(component)
        consensus.admit(self.machines, self.stores, self.now)
        for store in self.stores.values():
            consensus.elect(self.machines, store, self.runs)
        self._connect()
        if not (self.holder and self.can_hold_vip(self.holder)):
            able = [name for name in self.machines if self.can_hold_vip(name)]
            self.holder = able[self.runs % len(able)] if able else None
        self.leases = {component: name for component in _ELECTED if (name := self._elected(component))}
        self._take_a_write()
        self._run_kubelets()
        for store in self.stores.values():
            consensus.replicate(self.machines, store)

    def _elected(self, component: str) -> str | None:
        def can_lead(name: str | None) -> bool:
            if name in self.written_off or not self.is_ready(name, component):
                return False
            return name in self.backends if component in self[name].of_kubeadm else bool(self.behind_balancer(name))

        if can_lead(leader := self.leases.get(component)):
            return leader
        able = list(filter(can_lead, self.machines)) if self.backends else []
        return able[self.runs % len(able)] if able else None

    def _connect(self) -> None:
        self._voters_at = {
            (self[host_of(member)].address_of(component_of(member)), slot_of(member).client_port): token
            for token, store in self.stores.items()
            for member in store.up
            if not store.members[member].learner
        }
        self.backends = {
            name: tokens
            for name, machine in self.machines.items()
            if machine.is_at(machine.addresses, named.API_SERVER) and (tokens := self._stores_behind(machine))
        }
        self._api_servers_at = {self[name].address_of(named.API_SERVER): name for name in self.backends}

    def _stores_behind(self, control_plane: Machine) -> frozenset[str]:
        if control_plane.has_expired(named.API_SERVER, self.now):
            return frozenset()
        if named.API_SERVER in control_plane.of_kubeadm and named.ETCD in control_plane.kubeadm:
            # kubeadm's API server knows only the member on its own host.
            local = self.store_at(control_plane.name)
            return frozenset({local.token} if local and local.has_quorum else ())
        if endpoints := control_plane.processes[named.API_SERVER].endpoints:
            return frozenset(token for token, store in self.stores.items() if store.endpoints & endpoints)
        return frozenset(token for token in self._behind_etcd_balancer(control_plane) if self.stores[token].has_quorum)

    def _behind_etcd_balancer(self, control_plane: Machine) -> list[str]:
        balancer = control_plane.processes.get(named.ETCD_BALANCER)
        if balancer is None or control_plane.has_expired(named.ETCD_BALANCER, self.now):
            return []
        tokens = [self._voters_at[place] for place in balancer.servers if place in self._voters_at]
        return tokens[:1] if balancer.prefers_first else tokens

    def _take_a_write(self) -> None:
        """The `kubernetes` Service leads to each of the cluster's API servers, and the balancers may lead to more."""
        servers = set(self.api_servers)
        if len(servers) < len(self.backends):
            servers.update(*map(self.behind_balancer, self.machines.keys() - self.written_off))
        reached = [self.stores[token] for token in {token for name in servers for token in self.backends[name]}]
        if reached and not any(store.alarms for store in reached):
            self.client_writes = self.client_writes.after_a_write(reached)
            writers, contents = [self[name].processes[named.API_SERVER] for name in servers], self.store.contents
            self.store.contents = contents._replace(
                form=max(contents.form, *(each.effective_minor for each in writers)),
                secret_keys=contents.secret_keys | {each.credentials.encryption_keys[0] for each in writers},
            )

    def _run_kubelets(self) -> None:
        for name, machine in self.machines.items():
            if named.KUBELET not in machine.processes:
                continue
            if machine.must_register and (servers := self.behind_balancer(name)):
                store, machine.must_register = self.stores[min(self.backends[servers[0]])], False
                node = store.contents.nodes.get(name, {"metadata": {"name": name}, "spec": {}})
                info = {"kubeletVersion": f"v{machine.processes[named.KUBELET].binary.version}"}
                store.put_node(name, {**node, "status": {"nodeInfo": info}})
            if name not in self.busy and self.api_servers and name in self.nodes and not self.is_cordoned(name):
                self.busy |= {name}

    def load_of(self, name: str) -> NodeLoad:
        return self.loads.get(name, NodeLoad())

    def is_cordoned(self, name: str) -> bool:
        return bool(self.nodes[name]["spec"].get("unschedulable"))
