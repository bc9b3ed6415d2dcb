"""What each role needs of its host and of the network."""

from collections.abc import Collection, Iterator, Sequence

from keelwright.model import ports
from keelwright.model import services as named
from keelwright.model.spec.cluster import ClusterSpec, Host, Role
from keelwright.model.state.inspection import NetworkPath
from keelwright.model.state.snapshot import HostState

_COMPONENTS = {
    Role.ETCD: (named.ETCD,),
    Role.CONTROL_PLANE: (named.API_SERVER, named.CONTROLLER_MANAGER, named.SCHEDULER),
    Role.WORKER: (named.KUBELET, named.API_BALANCER, named.POD_NETWORK, named.PROXY),
}


def new_roles(host: Host, state: HostState) -> set[Role]:
    """The roles whose components are not on the host yet. Here every node counts as a worker."""
    wanted = {Role.ETCD: host.is_etcd, Role.CONTROL_PLANE: host.is_control_plane, Role.WORKER: host.is_node}
    # Any one of them counts, or a host that has lost a component's files would be refused for its own ports.
    held = {name for name, unit in state.units.items() if unit.manifest or (unit.running and unit.loaded)}
    held |= state.of_kubeadm | {name for name in state.etcd_data if state.unit(name).running}
    return {role for role, has_it in wanted.items() if has_it and held.isdisjoint(_COMPONENTS[role])}


def bound_by(role: Role, spec: ClusterSpec, host: Host) -> Iterator[tuple[str | None, int]]:
    """The addresses and ports. None stands for any of its addresses."""
    if role == Role.ETCD:
        own = ports.ETCD_CLIENT, ports.ETCD_PEER, ports.ETCD_METRICS
        numbers = [port + offset for port in own for offset in member_offsets(spec)]
    elif role == Role.CONTROL_PLANE:
        yield str(host.address), spec.kubernetes.api_server.port
        if spec.vip and spec.endpoint:
            yield spec.vip, spec.endpoint.port
        numbers = [ports.CONTROLLER_MANAGER, ports.SCHEDULER] + [ports.ETCD_BALANCER] * (not spec.etcd.external)
    else:
        numbers = [ports.API_BALANCER, ports.KUBELET_HEALTH, ports.KUBELET]
        numbers += [ports.PROXY_METRICS, ports.PROXY_HEALTH] * spec.kubernetes.proxy.enabled
        numbers += [ports.KUBE_ROUTER_HEALTH] * (spec.network.policy == "enforce")
    yield from ((None, port) for port in numbers)


def network_paths(spec: ClusterSpec, hosts: Sequence[Host], joining: Collection[str]) -> Iterator[NetworkPath]:
    """The connections among `hosts` that begin or end at a joining host."""
    control_planes = [host for host in hosts if host.is_control_plane]
    members = [host for host in hosts if host.is_etcd]
    nodes = [host for host in hosts if host.is_node]
    for sources, targets, port in (
        (members, members, ports.ETCD_PEER),
        *((control_planes, members, ports.ETCD_CLIENT + offset) for offset in member_offsets(spec)),
        (nodes, control_planes, spec.kubernetes.api_server.port),
        (control_planes, nodes, ports.KUBELET),
    ):
        for source in sources:
            for target in targets:
                if source is not target and (source.name in joining or target.name in joining):
                    yield NetworkPath(source.name, target.name, port)


def member_offsets(spec: ClusterSpec) -> tuple[int, ...]:
    return (0, *(ports.AUXILIARY_OFFSETS if spec.etcd.auxiliary else ()))
