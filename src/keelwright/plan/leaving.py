"""Taking hosts, roles and components out of the cluster. Their successors are at work by then."""

from collections.abc import Iterator

from keelwright.model import services as named
from keelwright.model.steps import (
    Cordon,
    DeleteNode,
    Dismantle,
    Drain,
    EndPods,
    PeersReady,
    RemoveMember,
    Retire,
    SetAsideEtcd,
    ShedClients,
    Step,
    Stop,
)
from keelwright.plan import yielding
from keelwright.plan.joining import Joins, snapshot_step
from keelwright.plan.refusals import majority
from keelwright.plan.situation import Situation

_REASON = "the file no longer asks for it"


def emptying_steps(situation: Situation) -> list[Step]:
    """These can be undone, and may stall on a disruption budget."""
    nodes = [name for name in _leaving_nodes(situation) if name in situation.hosts]
    # All are cordoned first, so that no pod has to move twice.
    cordons: list[Step] = [Cordon(host=name, reason=_REASON) for name in nodes]
    return cordons + [Drain(host=name, reason=_REASON) for name in nodes]


def leaving_steps(situation: Situation, joins: Joins) -> Iterator[Step]:
    masters = [name for name in situation.hosts if not situation.keeps(name, named.API_SERVER)]
    # The VIP must go to a master that stays, so the others stop competing for it first.
    masters.sort(key=lambda name: yielding.holds_vip(situation, name))
    stopped: set[str] = set()
    for name in masters:
        for step in yielding.leave_control_plane(situation, name, _REASON, for_good=True):
            if step.host not in stopped:
                yield step
        stopped.add(name)
    yield from _member_removals(situation, joins)
    for name in situation.hosts:
        yield from _clearing(situation, name)
    for name in _leaving_nodes(situation):
        yield DeleteNode(host=name, reason=_REASON)


def _leaving_nodes(situation: Situation) -> list[str]:
    kube = situation.snapshot.kube
    return [
        name
        for name, enrolled in sorted(situation.record.hosts.items())
        if not situation.keeps(name, named.KUBELET) and (name in kube.nodes if kube else enrolled.host.is_node)
    ]


def _member_removals(situation: Situation, joins: Joins) -> Iterator[Step]:
    members = situation.members
    removed = {step.host for step in joins.steps if isinstance(step, RemoveMember)}
    leaving = [name for name in members.voters if name not in members.wanted and name not in removed]
    if not leaving:
        return
    # The leader goes last, so that the leadership moves once.
    leaving.sort(key=lambda name: name == members.leader)
    voters = [*members.wanted, *leaving]
    yield snapshot_step(situation, required=True)
    for name in leaving:
        staying = [voter for voter in voters if voter != name]
        healthy = tuple(voter for voter in staying if voter in situation.hosts)
        members.require_majority(healthy, staying, f"Removing {name} would cost etcd its quorum")
        if len(voters) == 3 and leaving[-1] != name:
            # The last to leave cannot stop before it is removed, and a removed member drops its requests.
            shed = ShedClients(host=leaving[-1], reason="it is the last to leave")
            yield yielding.spared_by_etcd(situation, shed)
        if len(healthy) >= majority(len(voters)):
            guard = PeersReady(named.ETCD, healthy, majority(len(voters)))
            yield Stop(host=name, component=named.ETCD, reason=_REASON, for_good=False, guard=guard)
        member = members.listed[name]
        yield RemoveMember(
            host=name,
            reason=_REASON,
            address=member.address,
            member_id=member.id,
            voters=healthy,
            guard=PeersReady(named.ETCD, healthy, majority(len(staying))),
        )
        voters = staying


def _clearing(situation: Situation, name: str) -> Iterator[Step]:
    state = situation.hosts[name]
    if name not in situation.in_file:
        if state.holds_anything:
            yield Dismantle(host=name, reason=_REASON, host_uid=state.identity.host_uid if state.identity else None)
        return
    unwanted = [
        each for each in reversed(named.COMPONENTS) if state.unit(each).manifest and not situation.keeps(name, each)
    ]
    if named.KUBELET in unwanted:
        yield EndPods(host=name, reason=_REASON)
    kept = [drift.rewrite.service for drift in situation.drifts[name] if situation.keeps(name, drift.component)]
    wanted_paths = frozenset().union(*(service.manifest for service in kept))
    for component in unwanted:
        delete = tuple(sorted(state.unit(component).manifest - wanted_paths))
        yield Retire(host=name, component=component, reason=_REASON, delete=delete)
    if (state.has_etcd_data or state.etcd_may_start_empty) and not situation.keeps(name, named.ETCD):
        yield SetAsideEtcd(host=name, reason=_REASON, host_uid=situation.record.hosts[name].uid)
