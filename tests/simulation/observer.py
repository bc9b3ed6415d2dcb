"""The engine's observer over a modelled world."""

import asyncio
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import timedelta
from itertools import combinations

from keelwright.engine.facts import discover
from keelwright.model import services as named
from keelwright.model.spec.cluster import ClusterSpec, Host, Role
from keelwright.model.state.addons import AddonsState
from keelwright.model.state.dead_hosts import Liveness
from keelwright.model.state.etcd_damage import Evidence
from keelwright.model.state.kube import KubeObject, KubeState
from keelwright.model.state.kubeadm import Inheritance
from keelwright.model.state.member_names import SLOTS, member_name_of
from keelwright.model.state.record import Enrolled, Record
from keelwright.model.state.snapshot import EtcdState, Facts, HostState, MemberStatus, Snapshot, Unobserved
from keelwright.plan.election import newest_record
from keelwright.plan.kubelet_changes import nodes_that_may_shrink
from keelwright.plan.stand_ins import StandIns
from tests.simulation import kubelets
from tests.simulation.cluster_files import KUBEADM_DIGEST, bootstrap_keys, ipv6_of
from tests.simulation.machine import Machine
from tests.simulation.world import World


class WorldObserver:
    def __init__(self, world: World, spec: ClusterSpec, dropped: list[str] | None = None) -> None:
        self._world, self._provider, self._inventory = world, spec.provider.type, None
        self._dropped = [] if dropped is None else dropped
        self.hosts: dict[str, Host] = {}
        self._stand_ins = StandIns()

    def forget(self, name: str) -> None:
        del self.hosts[name]

    async def observe(self, hosts: Sequence[Host]) -> Snapshot:
        self.hosts |= {host.name: host for host in map(self._stand_ins.known, hosts)}
        snapshot = observe(self._world, self.hosts.values(), self._provider)
        if changes := self._stand_ins.update(hosts, snapshot):
            self.hosts = {host.name: host for host in (self.hosts | changes).values()}
            snapshot = observe(self._world, self.hosts.values(), self._provider)
        for name, enrolled in snapshot.record.record.hosts.items() if snapshot.record else ():
            if name not in self._world.machines and name in snapshot.hosts and snapshot.hosts[name].uid == enrolled.uid:
                self._world.relabel(machine_at(self._world, self.hosts[name]).name, name)
        self._inventory = snapshot.inventory
        return self._stand_ins.noted_in(snapshot)

    async def reconnect(self) -> list[str]:
        names, self._dropped[:] = list(self._dropped), ()
        return names

    async def reach_spares(self, spares: Sequence[Host]) -> None:
        """The model has no connections."""

    async def observe_spares(self, spares: Sequence[Host]) -> dict[str, HostState | Unobserved]:
        world, found = self._world, {spare.name: machine_at(self._world, spare) for spare in spares}
        return {
            name: _state(world, each) if each and world.answers(each.name) else _unobserved(each, self._provider)
            for name, each in found.items()
        }

    async def provider_hosts(self, spec: ClusterSpec) -> list[Host]:
        machines = self._world.machines.values() if self._provider != "ssh" else ()
        return [Host(name=each.name, address=each.address, roles=(Role.WORKER,)) for each in machines]

    async def has_returned(self, gone: Enrolled, record: Record) -> bool:
        machine = machine_at(self._world, gone.host)
        return bool(machine and self._world.answers(machine.name) and machine.uid == gone.uid)

    async def is_endpoint_taken(self, spec: ClusterSpec) -> bool:
        return spec.vip in self._world.vips

    async def cloud_inventory(self):
        return self._inventory

    async def inspect(self, spec: ClusterSpec, snapshot: Snapshot) -> Snapshot:
        snapshot = _with_move_facts(self._world, snapshot)
        snapshot = replace(snapshot, liveness=_liveness(self._world, snapshot, self._provider))
        asked = nodes_that_may_shrink(spec, snapshot) if snapshot.kube else ()
        snapshot = replace(snapshot, loads={name: self._world.load_of(name) for name in asked})
        if not spec.takeover or snapshot.record or not any(state.of_kubeadm for state in snapshot.hosts.values()):
            return snapshot
        expiry = self._world.now + timedelta(days=365)
        return replace(snapshot, inheritance=Inheritance(KUBEADM_DIGEST, bootstrap_keys(spec), "/var/lib/etcd", expiry))

    async def review(self, request, snapshot, plan):
        """Nobody edits a modelled host, and nobody reads the plan."""
        return [], None


def gather_facts(world: World, spec: ClusterSpec) -> Snapshot:
    # `asyncio.run` would take the repr of the whole snapshot twice, as it sets its signal handler back.
    with asyncio.Runner() as runner:
        return runner.get_loop().run_until_complete(discover(WorldObserver(world, spec), spec))


def _with_move_facts(world: World, snapshot: Snapshot) -> Snapshot:
    cloned = set()
    for name, enrolled in snapshot.record.record.hosts.items() if snapshot.record else ():
        if name in snapshot.hosts and str(enrolled.host.address) not in snapshot.hosts[name].facts.addresses:
            machine = machine_at(world, enrolled.host)
            cloned |= {name} if machine and machine.is_on and machine.uid == enrolled.uid else set()
    return replace(snapshot, moves=replace(snapshot.moves, cloned=frozenset(cloned), pinned_volumes=world.volumes))


def _liveness(world: World, snapshot: Snapshot, provider: str) -> Liveness:
    def is_on(name: str) -> bool:
        return name in world.machines and world[name].is_on

    record = snapshot.record and snapshot.record.record
    if not record:
        return Liveness()
    witnesses = [name for name in record.state_replicas if name in snapshot.hosts]
    stores = {member: store for member in snapshot.etcd.statuses if (store := world.store_at(member))}
    known = {*snapshot.unobserved, *(each.host.name for each in record.journal.substitutions)}
    return Liveness(
        ssh_ports={name: dict.fromkeys(witnesses, is_on(name)) for name in snapshot.unobserved},
        connected_peers={name: frozenset(each.members[up].id for up in each.up) for name, each in stores.items()},
        off=frozenset(name for name in known if provider == "lab" and not is_on(name)),
        can_power_cycle=provider == "lab",
    )


def machine_at(world: World, host: Host) -> Machine | None:
    address = str(host.address)
    found = [machine for machine in world.machines.values() if address in machine.addresses]
    return max(found, key=lambda machine: machine.is_on, default=None)


def observe(world: World, hosts: Iterable[Host], provider: str) -> Snapshot:
    found = {host.name: machine_at(world, host) for host in sorted(hosts, key=lambda host: host.name)}
    seen = {name: machine for name, machine in found.items() if machine and world.answers(machine.name)}
    sealed = newest_record({name: machine.record for name, machine in seen.items() if machine.record})
    return Snapshot(
        taken=world.now,
        hosts={name: _state(world, machine) for name, machine in seen.items()},
        unobserved={name: _unobserved(machine, provider) for name, machine in found.items() if name not in seen},
        record=sealed,
        etcd=_etcd(world, sealed.record, seen) if sealed else EtcdState(),
        kube=_kube(world, sealed.record, seen) if sealed else None,
        images={name: machine.image for name, machine in found.items() if machine and machine.image},
    )


def _unobserved(machine: Machine | None, provider: str) -> Unobserved:
    if provider == "lab" and not (machine and machine.exists):
        return Unobserved("it does not exist", absent=True, has_disk=machine is not None)
    if machine and machine.is_on:
        return Unobserved("it refuses the login", alive=True)
    return Unobserved("it does not answer")


def _state(world: World, machine: Machine) -> HostState:
    holds = world.holder == machine.name
    listed = frozenset().union(*(unit.manifest for unit in machine.units.values()))
    return HostState(
        facts=Facts(
            hostname=machine.name,
            missing_binaries=machine.missing_binaries,
            packages=machine.packages,
            containerd=machine.containerd,
            free_state_bytes=machine.free_bytes,
            boot_id=f"boot-{machine.boots}",
            addresses=frozenset({*machine.addresses, *map(ipv6_of, machine.addresses), *(world.vips if holds else ())}),
        ),
        kernel=machine.kernel.observed(),
        identity=machine.identity,
        record=machine.record,
        files={path: fingerprint for path, fingerprint in machine.files.items() if path in listed}
        | machine.kernel.files
        | machine.tools,
        units={
            name: replace(unit, ready=unit.running and world.is_ready(machine.name, name))
            for name, unit in machine.units.items()
            if unit.manifest
        },
        artifacts=machine.artifacts,
        binaries=frozenset(
            each.binary
            for name, each in machine.processes.items()
            if name in named.KUBERNETES_BINARIES and name not in machine.of_kubeadm
        ),
        images=machine.images if named.CONTAINERD in machine.processes else frozenset(),
        etcd_data=frozenset(() if machine.has_kubeadms_data else machine.data),
        may_start_empty=frozenset(machine.permits),
        etcd_store=machine.marker,
        seeds={path: contents and contents.revision for path, contents in machine.seeds.items()},
        has_reserve=machine.has_reserve,
        patch=machine.patch,
        is_api_blocked=machine.is_api_blocked,
        state_replicas=machine.state_replicas,
        clients=dict.fromkeys(world.clients & world.api_endpoints, 3) if holds else {},
        handover=machine.handover,
        of_kubeadm=machine.of_kubeadm,
        parked=machine.parked,
        of_kubespray=machine.of_kubespray,
        kubelet=kubelets.observed(machine.files, machine.manager_state),
    )


def _etcd(world: World, record: Record, seen: dict[str, Machine]) -> EtcdState:
    """Which members are asked goes by their hosts' markers, and not by what they truly belong to."""
    if external := record.spec.etcd.external:
        store = world.external(external) if seen.keys() & record.state_replicas else None
        status = store and MemberStatus(store.token, "e", "e", revision=store.contents.revision, alarms=store.alarms)
        return EtcdState((), dict.fromkeys(external.endpoints, status)) if store else EtcdState()
    statuses, lists = {}, {}
    for name, machine in seen.items():
        for component in SLOTS if machine.marker in (None, record.etcd_token) else ():
            if store := world.store_at(member_name := member_name_of(machine.name, component)):
                member = store.members[member_name]
                statuses[member_name_of(name, component)] = MemberStatus(
                    cluster_id=store.token,
                    member_id=member.id,
                    leader_id=store.members[store.leader].id if store.leader else None,
                    version=machine.processes[component].binary.version,
                    revision=machine.data[component].contents.revision,
                    alarms=store.alarms,
                    learner=member.learner,
                )
                # A learner does not serve the member list.
                if not member.learner:
                    lists[store.leader != member_name, not store.leader, member_name] = tuple(store.members.values())
    return EtcdState(lists[min(lists)] if lists else None, statuses, _evidence(record, seen, statuses))


def _evidence(record: Record, seen: dict[str, Machine], statuses: dict[str, MemberStatus]) -> Evidence:
    ours = {name: machine for name, machine in seen.items() if machine.marker in (None, record.etcd_token)}
    held = {
        member_name_of(name, component): data for name, each in ours.items() for component, data in each.data.items()
    }
    voters = [member for member, status in statuses.items() if not status.learner]
    pairs = (pair for pair in combinations(voters, 2) if any(held[member].is_altered for member in pair))
    return Evidence(
        agreeing=frozenset(member for member in voters if not held[member].is_altered),
        differences=frozenset(map(frozenset, pairs)),
        unreadable={member: "walpb: crc mismatch" for member, data in held.items() if data.is_damaged},
    )


def _kube(world: World, record: Record, seen: dict[str, Machine]) -> KubeState | None:
    for name, machine in seen.items():
        if name not in record.fenced and machine.name in world.backends:
            contents = world.stores[min(world.backends[machine.name])].contents
            lost = dict.fromkeys(contents.entries.keys() - contents.releases.keys(), "its release is missing")
            addons = AddonsState(contents.entries, lost, packages=dict.fromkeys(contents.packages, True))
            nodes = {each: _reporting(world, each, node) for each, node in contents.nodes.items()}
            return KubeState(nodes, contents.objects, addons=addons)
    return None


def _reporting(world: World, name: str, node: KubeObject) -> KubeObject:
    """With the condition that its kubelet keeps up, unless a test has stored one."""
    is_up = world.is_ready(name, named.KUBELET) and world.behind_balancer(name)
    ready = {"type": "Ready", "status": "True" if is_up else "Unknown", "message": "Kubelet stopped posting."}
    return {**node, "status": {"conditions": [ready], **node.get("status", {})}}
