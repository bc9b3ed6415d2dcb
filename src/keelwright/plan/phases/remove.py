"""Taking hosts, roles and components out of the cluster. Their successors are running by then."""

from collections.abc import Iterator

from keelwright.model import services as named
from keelwright.model.catalog.artifacts import COMPONENT_IMAGES
from keelwright.model.state.member_names import component_of, host_of
from keelwright.model.state.upgrades import subject_of, version_in
from keelwright.model.steps import (
    Cordon,
    DeleteMachine,
    DeleteNode,
    Drain,
    EndPods,
    PeersReady,
    RemoveComponent,
    RemoveMember,
    ResetNode,
    SetAsideEtcd,
    ShedClients,
    Step,
    Stop,
)
from keelwright.model.steps.upgrade import PruneBinaries
from keelwright.plan.checks.refusals import majority
from keelwright.plan.context import PlanContext
from keelwright.plan.phases import handover
from keelwright.plan.phases.join import Joins, removal, snapshot_step
from keelwright.plan.substitutions import held_nodes
from keelwright.render.objects.node import was_made_by_us

_REASON = "the file no longer asks for it"


def drain_steps(context: PlanContext) -> list[Step]:
    """These can be undone, and may stall on a disruption budget."""
    nodes = [name for name in _departing_nodes(context) if name in context.hosts]
    # All are cordoned first, so that no pod has to move twice.
    cordons: list[Step] = [Cordon(host=name, reason=_REASON) for name in nodes]
    return cordons + [Drain(host=name, reason=_REASON, awaits_dns=False) for name in nodes]


def removal_steps(context: PlanContext, joins: Joins) -> Iterator[Step]:
    control_planes = [name for name in context.hosts if not context.keeps(name, named.API_SERVER)]
    # The VIP must go to a control-plane node that stays, so the others stop competing for it first.
    control_planes.sort(key=lambda name: handover.holds_vip(context, name))
    stopped: set[str] = set()
    for name in control_planes:
        for step in handover.leave_control_plane(context, name, _REASON, for_good=True):
            if step.host not in stopped:
                yield step
        stopped.add(name)
    yield from _member_removals(context, joins)
    for name in context.hosts:
        yield from _cleanup(context, name)
    for name in _departing_nodes(context):
        yield DeleteNode(host=name, reason=_REASON)
    kube, held = context.snapshot.kube, held_nodes(context.record, context.snapshot)
    for name, node in sorted(kube.nodes.items()) if kube else ():
        is_renamed = name in context.record.journal.moves.former_names.values()
        if name not in context.record.hosts and was_made_by_us(node) and not is_renamed and name not in held:
            yield DeleteNode(host=name, reason="it came with a backup, and its host is not in the file")


def forecast(context: PlanContext) -> Iterator[Step]:
    """For a plan that ends before the departures: what they will take away, in no order and without guards."""
    yield from drain_steps(context)
    for name in context.hosts:
        yield from _cleanup(context, name)
    yield from (DeleteNode(host=name, reason=_REASON) for name in _departing_nodes(context))
    record = context.record
    if record.spec.provider.type != "ssh":
        for host in (*record.journal.departed, *(record.hosts[name].host for name in context.departing)):
            if not context.snapshot.is_in_unreachable_zone(host.name):
                yield DeleteMachine(host=host.name, reason=_REASON, machine=host)


def pruning_steps(context: PlanContext) -> Iterator[Step]:
    """The binaries of this file and of the one before it stay, so that going back needs no download."""
    record = context.record
    specs = [spec for spec in (record.spec, record.journal.previous) if spec]
    kept = {(subject, version_in(spec, subject)) for spec in specs for subject in ("etcd", "kubernetes")}
    for name, state in context.staying.items() if record.journal.upgrade is None else ():
        binaries = {each: COMPONENT_IMAGES.get(each.name, each.name) for each in state.artifacts}
        versioned = (each for each in binaries if binaries[each] in (named.ETCD, *named.KUBERNETES_BINARIES))
        if old := sorted(each for each in versioned if (subject_of(binaries[each]), each.version) not in kept):
            yield PruneBinaries(host=name, reason="no file names these versions any more", artifacts=tuple(old))


def _departing_nodes(context: PlanContext) -> list[str]:
    kube, held = context.snapshot.kube, held_nodes(context.record, context.snapshot)
    return [
        name
        for name, enrolled in sorted(context.record.hosts.items())
        if not context.keeps(name, named.KUBELET) and (name in kube.nodes if kube else enrolled.host.is_node)
        if name not in held
    ]


def _member_removals(context: PlanContext, joins: Joins) -> Iterator[Step]:
    members = context.members
    removed = {step.member_name for step in joins.steps if isinstance(step, RemoveMember)}
    leaving = [member for member in members.voters if member not in members.wanted and member not in removed]
    if not leaving:
        return
    # The leader goes last, so that the leadership moves once.
    leaving.sort(key=lambda member: member == members.leader)
    voters = [*members.wanted, *leaving]
    yield snapshot_step(context, required=True)
    for member in leaving:
        staying = [voter for voter in voters if voter != member]
        healthy = tuple(filter(members.is_seen, staying))
        members.require_majority(healthy, staying, f"Removing {member} would cost etcd its quorum")
        if len(voters) == 3 and (last := leaving[-1]) != member:
            # The last to leave cannot stop before it is removed, and a removed member drops its requests.
            shed = ShedClients(host=host_of(last), component=component_of(last), reason="it is the last to leave")
            yield handover.spared_by_etcd(context, shed, {last})
        if len(healthy) >= majority(len(voters)):
            guard = PeersReady(named.ETCD, healthy, majority(len(voters)))
            yield Stop(
                host=host_of(member), component=component_of(member), reason=_REASON, for_good=False, guard=guard
            )
        yield removal(context, member, _REASON, healthy, PeersReady(named.ETCD, healthy, majority(len(staying))))
        voters = staying


def _cleanup(context: PlanContext, name: str) -> Iterator[Step]:
    state = context.hosts[name]
    if name not in context.in_file:
        if state.holds_anything:
            yield ResetNode(host=name, reason=_REASON, host_uid=state.uid)
        return
    unwanted = [
        each for each in reversed(named.COMPONENTS) if state.unit(each).manifest and not context.keeps(name, each)
    ]
    if named.KUBELET in unwanted:
        yield EndPods(host=name, reason=_REASON)
    kept = [drift.rewrite.service for drift in context.drifts[name] if context.keeps(name, drift.component)]
    wanted_paths = frozenset().union(*(service.manifest for service in kept))
    for component in unwanted:
        delete = tuple(sorted(state.unit(component).manifest - wanted_paths))
        yield RemoveComponent(host=name, component=component, reason=_REASON, delete=delete)
    for component in sorted(state.etcd_data | state.may_start_empty):
        if not context.keeps(name, component):
            uid = context.record.hosts[name].uid
            is_a_copy = component in named.AUXILIARIES and name in context.members.wanted
            yield SetAsideEtcd(host=name, component=component, reason=_REASON, host_uid=uid, discard=is_a_copy)
