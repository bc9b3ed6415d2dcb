"""What must hold once a file has been applied."""

from keelwright.config.addon_files import read_addons
from keelwright.model import services as named
from keelwright.model.catalog.version_rules import source_of
from keelwright.model.spec.addons import addons_in
from keelwright.model.spec.cluster import ClusterSpec, Host
from keelwright.model.state.member_names import SLOTS, member_name_of
from keelwright.model.state.record import Record, Stage
from keelwright.plan import plan
from keelwright.plan.operations.apply import ApplyRequest
from keelwright.render.objects.node import shim_minors
from tests.simulation.failures import require
from tests.simulation.handlers.addons import version_of
from tests.simulation.kernel import DEFAULTS
from tests.simulation.machine import Machine
from tests.simulation.observer import gather_facts
from tests.simulation.settings import settings_of
from tests.simulation.world import World

_OF_CONTROL_PLANES = {named.API_SERVER, named.CONTROLLER_MANAGER, named.SCHEDULER, named.BACKUP}
_OF_NODES = {named.API_BALANCER, named.POD_NETWORK, named.POD_RESOLVER, named.CONTAINERD, named.KUBELET, named.PROXY}


def check_matches(world: World, spec: ClusterSpec) -> None:
    """Hosts of the file that are written off and still without power are expected to be missing."""
    snapshot = gather_facts(world, spec)
    left = plan(ApplyRequest(spec, "afterwards", addon_contents=read_addons(spec)), snapshot)
    require(not left.steps, f"the next plan is not empty: {[(step.title, step.reason) for step in left.steps]}")

    record, names = snapshot.record.record, {host.name for host in spec.hosts}
    hosts = [host for host in spec.hosts if world.answers(host.name) or host.name not in world.written_off]
    require(record.stage == Stage.SETTLED, "the record is not settled")
    require(not record.journal.upgrade, "an upgrade is left unfinished")
    require(record.hosts.keys() == names and not record.journal.departed, "the record names other hosts than the file")
    require(
        set(record.state_replicas) == {host.name for host in hosts if host.is_control_plane},
        "the record names other control-plane nodes",
    )
    _check_one_store(world, record, hosts)
    _check_addons(world, spec, record)
    require(world.nodes.keys() == {host.name for host in spec.nodes}, f"the nodes are {list(world.nodes)}")
    require(not any(map(shim_minors, world.nodes.values())), "a change of containerd is left unfinished")
    require(not any(map(world.is_cordoned, world.nodes)), "a node is left cordoned")
    endpoints = {f"{spec.vip}:{spec.endpoint.port}"} if spec.vip else set()
    require(world.api_endpoints == endpoints | world.clients, f"the endpoints are {sorted(world.api_endpoints)}")

    addresses = {str(host.address) for host in spec.hosts} | world.vips | {spec.main_endpoint[0]}
    for host in hosts:
        _check_host(world, spec, host, addresses)
        _check_processes(world, host.name, spec.etcd.version or record.spec.etcd.version, spec)
        copy = world[host.name].record
        require(
            copy == (snapshot.record if host.is_control_plane else None),
            f"{host.name} has the wrong copy of the record",
        )
    for name in world.machines.keys() - names:
        require(spec.provider.type == "ssh" or name in snapshot.spares, f"the machine {name} is left over")
        require(not world[name].is_on or is_blank(world[name]), f"{name} has left, but is not blank")


def _check_addons(world: World, spec: ClusterSpec, record: Record) -> None:
    """Presets are taken from the record, which has their releases and the default."""
    contents, addons = world.store.contents, [each for each in addons_in(spec.addons) if not each.preset]
    addons += (each for each in addons_in(record.spec.addons) if each.preset)
    require(contents.entries.keys() == {addon.name for addon in addons}, f"add-ons are noted: {list(contents.entries)}")
    for addon in (addon for addon in addons if not addon.bootstrap_only):
        require(contents.releases.get(addon.name) == version_of(addon), f"the releases are {contents.releases}")


def _etcd_components(spec: ClusterSpec, host: Host) -> set[str]:
    if not host.is_etcd:
        return set()
    return set(SLOTS) if spec.etcd.auxiliary and len(spec.etcd_hosts) == 1 else {named.ETCD}


def _check_one_store(world: World, record: Record, hosts: list[Host]) -> None:
    store = world.store
    require(store is world.store_of(record), "clients write to another store than the record names")
    others = [member for each in world.stores.values() if each is not store for member in each.up]
    require(not others, f"another store still runs on {others}")
    member_names = {member_name_of(host.name, each) for host in hosts for each in _etcd_components(record.spec, host)}
    require(set(store.voters) == store.members.keys() == member_names, f"etcd's members are {list(store.members)}")
    require(not store.alarms, "etcd has an alarm")


def is_blank(machine: Machine) -> bool:
    return not (machine.identity or machine.record or machine.data or machine.files or machine.processes)


def _check_host(world: World, spec: ClusterSpec, host: Host, addresses: set[str]) -> None:
    name, machine = host.name, world[host.name]
    wanted = _etcd_components(spec, host)
    wanted |= {named.ETCD_BALANCER} if host.is_control_plane and not spec.etcd.external else set()
    wanted |= _OF_NODES if host.is_node else set()
    is_enforced = (spec.network.policy or {"upstream": "enforce"}.get(source_of(spec))) == "enforce"
    wanted |= {named.KUBE_ROUTER} if host.is_node and is_enforced and spec.network.cni == "builtin" else set()
    wanted |= _OF_CONTROL_PLANES | ({named.KEEPALIVED} if world.vips else set()) if host.is_control_plane else set()
    require(machine.processes.keys() == machine.units.keys() == wanted, f"{name} runs {sorted(machine.processes)}")
    for component, unit in machine.units.items():
        require(world.is_ready(name, component) and unit.starts_at_boot, f"{name}: {component} is not in order")
    listed = frozenset().union(*(unit.manifest for unit in machine.units.values()))
    require(machine.files.keys() == listed, f"{name} has stray or missing files: {machine.files.keys() ^ listed}")
    mentioned = {str(replica.address) for replica in machine.state_replicas}
    # The schedule is no process: each backup reads its script anew.
    running = (process for component, process in machine.processes.items() if component != named.BACKUP)
    for settings in (settings_of(tuple(machine.files.items())), *running):
        mentioned |= {each for each in settings.addresses if each.startswith("192.0.2.")}
    require(mentioned <= addresses, f"{name} still names {sorted(mentioned - addresses)}")
    require(machine.data.keys() == wanted & SLOTS.keys(), f"{name} has the data of {sorted(machine.data)}")
    own = spec.settings_for(host)
    for kernel in (machine.kernel, machine.kernel.booted()):
        require(kernel.values == DEFAULTS | own.sysctls, f"{name} has the sysctls {kernel.values}")
        require(kernel.loaded.issuperset(own.modules), f"{name} lacks modules")
    require(machine.packages.issuperset(own.packages), f"{name} lacks packages")
    require(not machine.permits, f"{name} may start etcd empty")
    require(not machine.is_api_blocked, f"{name} is left fenced")
    require(machine.handover is None, f"{name} is left in a handover")
    require(machine.image == spec.provider.image, f"{name} runs the image {machine.image}")
    if host.is_control_plane and spec.endpoint:
        certified = machine.processes[named.API_SERVER].certified
        require({spec.endpoint.address, *spec.endpoint.names} <= certified, f"{name} serves too few names")


def _check_processes(world: World, name: str, etcd: str, spec: ClusterSpec) -> None:
    if wanted := name in world.nodes and spec.artifacts.versions.containerd:
        require(world[name].containerd == wanted, f"{name} runs containerd {world[name].containerd}")
    for component, process in world[name].processes.items():
        require(not world[name].has_expired(component, world.now), f"{name}: a certificate of {component} has expired")
        if version := process.binary and (etcd if component in SLOTS else spec.kubernetes.version):
            is_as_desired = process.binary.version == version and process.effective_minor == process.minor
            require(is_as_desired, f"{name} runs {process.binary} as 1.{process.effective_minor}")


def check_all_blank(world: World) -> None:
    require(all(map(is_blank, world.machines.values())), "something of the cluster is left")
