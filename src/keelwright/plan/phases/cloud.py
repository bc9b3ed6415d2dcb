"""What a cloud must hold around the machines, and the steps that bring it there."""

from collections.abc import Collection, Iterator, Mapping

from keelwright.errors import RefusedError
from keelwright.model import ports
from keelwright.model import services as named
from keelwright.model.spec.cluster import ClusterSpec
from keelwright.model.state.cloud_inventory import (
    HALF_A_BALANCER,
    SSH_PORT,
    Backend,
    Balancer,
    Estate,
    Fixture,
    Group,
    LoginKeys,
    Membership,
    Opening,
    PodRoute,
    digest_of_keys,
    groups_of,
)
from keelwright.model.state.snapshot import HostState, Snapshot
from keelwright.model.steps import Step
from keelwright.model.steps.cloud import Arrange, ClearCloud, PartName
from keelwright.plan.context import Situation
from keelwright.plan.sequence import in_turn

_SIGNS = {Group.MASTERS: named.API_SERVER, Group.ETCD: named.ETCD, Group.NODES: named.KUBELET}
_MOST_NAMED = 12


def arrangements(situation: Situation) -> list[Step]:
    estate, current = situation.snapshot.estate, situation.snapshot.record
    if estate is None or not situation.record.spec.provider.is_cloud:
        return []
    groups = _groups(situation, estate)
    # The record of a store that is only planned says nothing of what the present one needs.
    may_close = current is None or current.record.etcd_token == situation.record.etcd_token
    firewall = _firewall(situation, estate, groups, may_close=may_close)
    # The balancer's checks must get through before a backend can be seen to serve.
    balanced = in_turn(firewall, _balancer(situation.record.spec, estate), _backends(situation, estate, groups))
    return [*balanced, *_routes(situation, estate), *_login_keys(situation, estate)]


def admission(spec: ClusterSpec, snapshot: Snapshot) -> list[Step]:
    if snapshot.estate is None:
        return []
    return _step("firewall", set(_ssh_openings(spec)) - snapshot.estate.fixtures, ())


def will_open_ports(spec: ClusterSpec, snapshot: Snapshot) -> bool:
    """Then a port that cannot be reached says nothing yet."""
    if snapshot.estate is None:
        return False
    memberships = {Membership(host.name, group) for host in spec.hosts for group in groups_of(host)}
    wanted = memberships | set(openings(spec, {each.group for each in memberships}, has_auxiliaries=False))
    return not wanted <= snapshot.estate.fixtures


def clearing(snapshot: Snapshot, *, keep_disks: bool) -> tuple[Step, ...]:
    estate = snapshot.estate
    if estate is None or not (estate.machines or estate.fixtures or (estate.disks and not keep_disks)):
        return ()
    reason = f"the machines ({', '.join(sorted(estate.machines)) or 'none'}) and all around them are deleted"
    if estate.disks:
        reason += f"; the state disks ({', '.join(sorted(estate.disks))}) {'are kept' if keep_disks else 'too'}"
    return (ClearCloud(reason=reason, keep_disks=keep_disks),)


def openings(spec: ClusterSpec, used: Collection[Group], *, has_auxiliaries: bool) -> Iterator[Opening]:
    """`used` are the groups that have a member."""
    server_port, is_aws = spec.kubernetes.api_server.port, spec.provider.type == "aws"
    yield from _ssh_openings(spec)
    yield Opening(Group.HOSTS, Group.HOSTS, ports.RELAY)
    for offset in (0, *(ports.AUXILIARY_OFFSETS if has_auxiliaries else ())) if Group.ETCD in used else ():
        yield Opening(Group.ETCD, Group.ETCD, ports.ETCD_PEER + offset)
        yield Opening(Group.ETCD, Group.ETCD, ports.ETCD_CLIENT + offset)
        yield Opening(Group.ETCD, Group.MASTERS, ports.ETCD_CLIENT + offset)

    if spec.network.cni == "builtin":
        yield Opening(Group.NODES, str(spec.network.pods))
    if spec.network.cni == "builtin" and not is_aws:
        yield Opening(Group.NODES, Group.NODES, destination=str(spec.network.pods))
        yield Opening(Group.MASTERS, Group.NODES, server_port)
        yield Opening(Group.NODES, Group.NODES, ports.KUBELET)
    else:
        # An add-on's ports are unknown, and a security group cannot tell a node's pods from the node.
        yield Opening(Group.NODES, Group.NODES)

    if spec.endpoint is None:
        yield from (Opening(Group.MASTERS, source, server_port) for source in spec.provider.allow_from)
        return
    yield Opening(Group.MASTERS, Group.BALANCER, server_port)
    # GCE's balancer is behind no firewall.
    for source in (Group.HOSTS, *spec.provider.allow_from) if is_aws else ():
        yield Opening(Group.BALANCER, source, spec.endpoint.port)


def _ssh_openings(spec: ClusterSpec) -> Iterator[Opening]:
    for port in {spec.ssh_for(host).port or SSH_PORT for host in spec.hosts}:
        yield from (Opening(Group.HOSTS, source, port) for source in spec.provider.allow_from)


def _groups(situation: Situation, estate: Estate) -> dict[str, set[Group]]:
    """A host stays in a group until its component is seen to be gone."""
    groups = {name: groups_of(each.host) for name, each in situation.record.hosts.items()}
    for name, state in situation.hosts.items():
        groups[name] |= {group for group, sign in _SIGNS.items() if state.unit(sign).manifest}
    departed = {host.name for host in situation.record.journal.departed}
    for each in estate.of_kind(Membership):
        if each.host not in situation.hosts and each.host not in departed:
            groups.setdefault(each.host, set()).add(each.group)
    return groups


def _firewall(situation: Situation, estate: Estate, groups: Mapping[str, set[Group]], *, may_close: bool) -> list[Step]:
    spec, memberships = situation.record.spec, estate.of_kind(Membership)
    has_auxiliaries = spec.etcd.auxiliary or any(map(_has_auxiliaries, situation.hosts.values()))
    wanted: set[Fixture] = {*openings(spec, set().union(*groups.values()), has_auxiliaries=has_auxiliaries)}
    # A machine is made in the groups of its roles.
    existing = {name for name in groups if name in situation.snapshot.hosts or situation.snapshot.is_silent(name)}
    wanted |= {Membership(name, group) for name in existing for group in groups[name]}
    present = estate.of_kind(Opening) | {each for each in memberships if each.host in existing}
    return _step("firewall", wanted - present, present - wanted if may_close else ())


def _has_auxiliaries(state: HostState) -> bool:
    return any(state.unit(each).manifest for each in named.AUXILIARIES)


def _routes(situation: Situation, estate: Estate) -> list[Step]:
    hosts, present = situation.record.hosts, estate.of_kind(PodRoute)
    having = estate.machines.union(situation.absent)
    wanted = {PodRoute(name, str(each.pod_range)) for name, each in hosts.items() if each.pod_range and name in having}
    return _step("routes", wanted - present, present - wanted)


def _balancer(spec: ClusterSpec, estate: Estate) -> list[Step]:
    present = estate.of_kind(Balancer)
    if spec.endpoint is None:
        return _step("balancer", (), present)
    wanted = Balancer(spec.endpoint.address, spec.endpoint.port, spec.kubernetes.api_server.port)
    for other in present - {wanted, HALF_A_BALANCER}:
        raise RefusedError(
            f"endpoint: the cloud's balancer is at {other}, and cannot move to {wanted}.",
            "Put the endpoint back. To reach it by another name, add that to endpoint.names.",
            code="immutable",
        )
    return _step("balancer", {wanted} - present, ())


def _backends(situation: Situation, estate: Estate, groups: Mapping[str, set[Group]]) -> Iterator[Step]:
    """Also those that a killed run took out. One that is not ready is left as it is."""
    record, present = situation.record, estate.of_kind(Backend)
    for master in record.spec.masters if record.spec.endpoint else ():
        state = situation.snapshot.hosts.get(master.name)
        if state and state.unit(named.API_SERVER).ready and master.name not in record.fenced:
            yield from _step("backend", {Backend(master.name)} - present, (), host=master.name)
    for each in sorted(present, key=str) if record.spec.endpoint else ():
        if each.host in record.fenced or Group.MASTERS not in groups.get(each.host, ()):
            yield from _step("backend", (), {each}, host=each.host)


def _login_keys(situation: Situation, estate: Estate) -> Iterator[Step]:
    keys = situation.record.spec.provider.ssh_keys
    for name in (name for name in situation.staying if name in situation.snapshot.hosts):
        present = {each for each in estate.of_kind(LoginKeys) if each.host == name}
        if (wanted := LoginKeys(name, digest_of_keys(keys))) not in present:
            reason = "provider.sshKeys has changed"
            yield Arrange(host=name, reason=reason, part="login-keys", add=(wanted,), remove=tuple(present), keys=keys)


def _step(part: PartName, add: Collection[Fixture], remove: Collection[Fixture], host: str | None = None) -> list[Step]:
    added, removed = (tuple(sorted(each, key=str)) for each in (add, remove))
    changes = [f"add {each}" for each in added]
    changes += ["remove what is left of it" if each == HALF_A_BALANCER else f"remove {each}" for each in removed]
    more = [f"{len(changes) - _MOST_NAMED} more"] * (len(changes) > _MOST_NAMED)
    reason = "; ".join(changes[:_MOST_NAMED] + more)
    return [Arrange(host=host, reason=reason, part=part, add=added, remove=removed)] if changes else []
