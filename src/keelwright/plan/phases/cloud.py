"""The cloud resources around the machines: firewall rules, the load balancer, routes and login keys."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

from keelwright.errors import Code, RefusedError
from keelwright.model import ports
from keelwright.model import services as named
from keelwright.model.instance_options import instance_options
from keelwright.model.spec.cluster import ClusterSpec
from keelwright.model.state.cloud_inventory import (
    HALF_A_BALANCER,
    SSH_PORT,
    Backend,
    Balancer,
    CloudInventory,
    CloudResource,
    ClusterTag,
    Group,
    InstanceOption,
    LoginKeys,
    Membership,
    Opening,
    PodRoute,
    digest_of_keys,
    groups_of,
)
from keelwright.model.state.record import Record
from keelwright.model.state.snapshot import HostState, Snapshot
from keelwright.model.steps import Step
from keelwright.model.steps.cloud import ClearCloud, PartName, ReconcileCloud
from keelwright.plan.context import PlanContext
from keelwright.plan.phases.nodes.cloud_machines import login_steps
from keelwright.plan.sequence import in_turn
from keelwright.render import builtin_network

_SIGNS = {Group.CONTROL_PLANES: named.API_SERVER, Group.ETCD: named.ETCD, Group.NODES: named.KUBELET}
_MOST_NAMED = 12


def reconcile_steps(context: PlanContext) -> list[Step]:
    inventory, current = context.snapshot.inventory, context.snapshot.record
    if inventory is None or not context.record.spec.provider.is_cloud:
        return []
    groups = _groups(context, inventory)
    # The record of an etcd cluster that is only planned says nothing about the ports that the present one needs.
    may_close = current is None or current.record.etcd_token == context.record.etcd_token
    firewall = _firewall(context, inventory, groups, may_close=may_close)
    # The balancer's checks must get through before a backend can be seen to serve.
    balanced = in_turn(firewall, _balancer(context.record.spec, inventory), _backends(context, inventory, groups))
    per_host = (
        *_login_keys(context, inventory),
        *login_steps(context, inventory),
        *_instance_options(context, inventory),
    )
    return [*balanced, *_routes(context, inventory), *per_host]


def warnings(record: Record, snapshot: Snapshot) -> Iterator[str]:
    inventory = snapshot.inventory or CloudInventory()
    if inventory.unreachable_zones:
        yield f"The cloud cannot reach {', '.join(sorted(inventory.unreachable_zones))}. No new host is put there."
    for name in sorted(inventory.unknown - {host.name for host in record.spec.hosts}):
        if name in record.hosts or any(
            host.name == name for host in (*record.journal.departed, *record.journal.undeleted)
        ):
            yield f"The machine of {name} cannot be deleted until its zone is back. Run `keelwright apply` then."


def admission(spec: ClusterSpec, snapshot: Snapshot) -> list[Step]:
    if snapshot.inventory is None:
        return []
    return _step("firewall", set(_ssh_openings(spec)) - snapshot.inventory.resources, ())


def will_open_ports(spec: ClusterSpec, snapshot: Snapshot) -> bool:
    """Then a port that cannot be reached says nothing yet."""
    if snapshot.inventory is None:
        return False
    known = (host for host in spec.hosts if host.name not in snapshot.inventory.unknown)
    memberships = {Membership(host.name, group) for host in known for group in groups_of(host)}
    wanted = memberships | set(openings(spec, {each.group for each in memberships}, has_auxiliaries=False))
    return not wanted <= snapshot.inventory.resources


def clearing(snapshot: Snapshot, *, keep_disks: bool) -> tuple[Step, ...]:
    inventory = snapshot.inventory
    if inventory is None:
        return ()
    may_have_disks = inventory.disks or inventory.unreachable_zones
    if not (inventory.machines or inventory.resources or (may_have_disks and not keep_disks)):
        return ()
    reason = f"the machines ({', '.join(sorted(inventory.machines)) or 'none'}) and their cloud resources are deleted"
    if inventory.disks:
        reason += f"; the state disks ({', '.join(sorted(inventory.disks))}) {'are kept' if keep_disks else 'too'}"
    machines, disks = tuple(sorted(inventory.machines)), tuple(sorted(inventory.disks))
    return (ClearCloud(reason=reason, keep_disks=keep_disks, machines=machines, disks=disks),)


def openings(spec: ClusterSpec, used: Collection[Group], *, has_auxiliaries: bool) -> Iterator[Opening]:
    """`used` are the groups that have a member."""
    server_port, is_aws = spec.kubernetes.api_server.port, spec.provider.type == "aws"
    yield from _ssh_openings(spec)
    yield Opening(Group.HOSTS, Group.HOSTS, ports.RELAY)
    for offset in (0, *(ports.AUXILIARY_OFFSETS if has_auxiliaries else ())) if Group.ETCD in used else ():
        yield Opening(Group.ETCD, Group.ETCD, ports.ETCD_PEER + offset)
        yield Opening(Group.ETCD, Group.ETCD, ports.ETCD_CLIENT + offset)
        yield Opening(Group.ETCD, Group.CONTROL_PLANES, ports.ETCD_CLIENT + offset)

    if spec.network.cni == "builtin":
        yield Opening(Group.NODES, str(spec.network.pods))
    if spec.network.cni == "builtin" and not is_aws:
        yield Opening(Group.NODES, Group.NODES, destination=str(spec.network.pods))
        yield Opening(Group.CONTROL_PLANES, Group.NODES, server_port)
        yield Opening(Group.NODES, Group.NODES, ports.KUBELET)
    else:
        # An add-on's ports are unknown, and a security group cannot tell a node's pods from the node.
        yield Opening(Group.NODES, Group.NODES)

    if spec.endpoint is None:
        yield from (Opening(Group.CONTROL_PLANES, source, server_port) for source in spec.provider.allow_from)
        return
    yield Opening(Group.CONTROL_PLANES, Group.BALANCER, server_port)
    # GCE's balancer is behind no firewall.
    for source in (Group.HOSTS, *spec.provider.allow_from) if is_aws else ():
        yield Opening(Group.BALANCER, source, spec.endpoint.port)


def _ssh_openings(spec: ClusterSpec) -> Iterator[Opening]:
    for port in {spec.ssh_for(host).port or SSH_PORT for host in spec.hosts}:
        yield from (Opening(Group.HOSTS, source, port) for source in spec.provider.allow_from)


def _groups(context: PlanContext, inventory: CloudInventory) -> dict[str, set[Group]]:
    """A host stays in a group until its component is seen to be gone."""
    groups = {name: groups_of(each.host) for name, each in context.record.hosts.items()}
    for name, state in context.hosts.items():
        groups[name] |= {group for group, sign in _SIGNS.items() if state.unit(sign).manifest}
    departed = {host.name for host in (*context.record.journal.departed, *context.record.journal.undeleted)}
    for each in inventory.of_kind(Membership):
        if each.host not in context.hosts and each.host not in departed:
            groups.setdefault(each.host, set()).add(each.group)
    return groups


def _firewall(
    context: PlanContext, inventory: CloudInventory, groups: Mapping[str, set[Group]], *, may_close: bool
) -> list[Step]:
    spec, memberships = context.record.spec, inventory.of_kind(Membership)
    has_auxiliaries = spec.etcd.auxiliary or any(map(_has_auxiliaries, context.hosts.values()))
    wanted: set[CloudResource] = {*openings(spec, set().union(*groups.values()), has_auxiliaries=has_auxiliaries)}
    if builtin_network.is_moving(context.record):
        for cni in ("builtin", "none"):
            either = spec.model_copy(update={"network": spec.network.model_copy(update={"cni": cni})})
            wanted |= {*openings(either, set().union(*groups.values()), has_auxiliaries=has_auxiliaries)}
    # A machine is made in the groups of its roles.
    existing = {name for name in groups if name in context.snapshot.hosts or context.snapshot.is_unreachable(name)}
    existing -= inventory.unknown
    wanted |= {Membership(name, group) for name in existing for group in groups[name]}
    if spec.provider.type == "aws" and spec.provider.cloud_controller:
        wanted.add(ClusterTag())
    present: set[CloudResource] = {*inventory.of_kind(Opening), *inventory.of_kind(ClusterTag)}
    present |= {each for each in memberships if each.host in existing}
    return _step("firewall", wanted - present, present - wanted if may_close else ())


def _has_auxiliaries(state: HostState) -> bool:
    return any(state.unit(each).manifest for each in named.AUXILIARIES)


def _routes(context: PlanContext, inventory: CloudInventory) -> list[Step]:
    hosts, present = context.record.hosts, inventory.of_kind(PodRoute)
    having = inventory.machines.union(context.absent) if builtin_network.has_routes(context.record) else frozenset()
    wanted = {PodRoute(name, str(each.pod_range)) for name, each in hosts.items() if each.pod_range and name in having}
    return _step("routes", wanted - present, present - wanted)


def _balancer(spec: ClusterSpec, inventory: CloudInventory) -> list[Step]:
    present = inventory.of_kind(Balancer)
    if spec.endpoint is None:
        return _step("balancer", (), present)
    wanted = Balancer(spec.endpoint.address, spec.endpoint.port, spec.kubernetes.api_server.port)
    for other in present - {wanted, HALF_A_BALANCER}:
        raise RefusedError(
            f"endpoint: the cloud's balancer is at {other}, and cannot move to {wanted}.",
            "Put the endpoint back. To reach it by another name, add that to endpoint.names.",
            code=Code.IMMUTABLE,
        )
    return _step("balancer", {wanted} - present, ())


def _backends(context: PlanContext, inventory: CloudInventory, groups: Mapping[str, set[Group]]) -> Iterator[Step]:
    """Also those that a killed run took out. One that is not ready is left as it is."""
    record, present = context.record, inventory.of_kind(Backend)
    for host in record.spec.control_planes if record.spec.endpoint else ():
        state = context.snapshot.hosts.get(host.name)
        if state and state.unit(named.API_SERVER).ready and host.name not in record.fenced | inventory.unknown:
            yield from _step("backend", {Backend(host.name)} - present, (), host=host.name)
    for each in sorted(present, key=str) if record.spec.endpoint else ():
        if each.host in record.fenced or Group.CONTROL_PLANES not in groups.get(each.host, ()):
            yield from _step("backend", (), {each}, host=each.host)


def _login_keys(context: PlanContext, inventory: CloudInventory) -> Iterator[Step]:
    keys = context.record.spec.provider.ssh_keys
    for name in (name for name in context.staying if name in context.snapshot.hosts and name not in inventory.unknown):
        present = {each for each in inventory.of_kind(LoginKeys) if each.host == name}
        if (wanted := LoginKeys(name, digest_of_keys(keys))) not in present:
            reason = "provider.sshKeys has changed"
            yield ReconcileCloud(
                host=name, reason=reason, part="login-keys", add=(wanted,), remove=tuple(present), keys=keys
            )


def _instance_options(context: PlanContext, inventory: CloudInventory) -> Iterator[Step]:
    """A new instance is made with them. A new value takes the old one's place, so that is not removed."""
    present = defaultdict[str, set[InstanceOption]](set)
    for each in inventory.of_kind(InstanceOption):
        present[each.host].add(each)
    for name in (name for name in context.staying if name in context.snapshot.hosts):
        options = instance_options(context.record.spec.provider, context.in_file[name])
        wanted = {InstanceOption(name, option, value) for option, value in options.items()}
        dropped = {each for each in present[name] if each.option not in options}
        yield from _step("instance", wanted - present[name], dropped, host=name)


def _step(
    part: PartName, add: Collection[CloudResource], remove: Collection[CloudResource], host: str | None = None
) -> list[Step]:
    added, removed = (tuple(sorted(each, key=str)) for each in (add, remove))
    changes = [f"add {each}" for each in added]
    changes += ["remove what is left of it" if each == HALF_A_BALANCER else f"remove {each}" for each in removed]
    more = [f"{len(changes) - _MOST_NAMED} more"] * (len(changes) > _MOST_NAMED)
    reason = "; ".join(changes[:_MOST_NAMED] + more)
    return [ReconcileCloud(host=host, reason=reason, part=part, add=added, remove=removed)] if changes else []
