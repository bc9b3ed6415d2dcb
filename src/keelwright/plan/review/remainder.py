"""What a run will disrupt beyond the rounds that its first plan has.

Some plans end at a step whose result must be observed first: a quorum, a new etcd cluster, a new address, a handover
of the VIP. What follows is then the difference between the hosts as they are and the run's last record.
The report shows it, and a saved plan holds it.
"""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

from keelwright.errors import KeelwrightError, RefusedError
from keelwright.model import services as named
from keelwright.model import steps
from keelwright.model.machines import wanted_build
from keelwright.model.reports.effects import ALL_COMPONENTS, CONTROL_PLANE, MACHINE, NODE, StepEffect, Verb
from keelwright.model.spec.addons import addons_in
from keelwright.model.spec.cluster import ClusterSpec
from keelwright.model.state.record import Record, Stage
from keelwright.model.state.snapshot import Snapshot
from keelwright.model.steps import Effects, Plan, Step
from keelwright.plan import in_maintenance
from keelwright.plan.context import PlanContext
from keelwright.plan.operations.apply import ApplyRequest, desired_record
from keelwright.plan.operations.replace import replacement_steps
from keelwright.plan.operations.restore import RestoreRequest
from keelwright.plan.phases import handover, moves, remove
from keelwright.plan.phases.nodes.node_upgrades import due_nodes, must_start_unchanged, node_steps
from keelwright.plan.phases.objects import object_steps
from keelwright.plan.phases.precautions import access_steps
from keelwright.plan.recording import at_stage, is_by, recorded
from keelwright.plan.request import Request
from keelwright.render.builtin_network import has_unfinished_move

_FEWEST_TO_SPARE_A_MEMBER = 3


def records_ahead(request: Request, snapshot: Snapshot, plan: Plan) -> list[Record]:
    """The records that the run goes through."""
    written = _written(plan)
    current = written[-1] if written else recorded(snapshot)
    if isinstance(request, ApplyRequest) and snapshot.record and current and not is_by(current, request):
        # The plan ends before it gets to the file, as when a host that has come back is dealt with first.
        with suppress(KeelwrightError):
            desired = desired_record(request.resolved(snapshot), current)
            written += [at_stage(desired, Stage.CHANGING)] * (desired.spec != current.spec)
    return written


def is_partial(request: Request, snapshot: Snapshot, plan: Plan, written: list[Record]) -> bool:
    """Whether the run may find work that nothing forecasts, since a repair must come before it can see all."""
    if must_reach_hosts(request, snapshot, plan):
        return True
    current = recorded(snapshot)
    if not (request.applies_file and current and current.stage != Stage.BOOTSTRAP):
        return False
    is_changing = current.journal.changing_file or any(each.spec != current.spec for each in written)
    return len(written) > len(_written(plan)) or (is_changing and snapshot.kube is None)


def must_reach_hosts(request: Request, snapshot: Snapshot, plan: Plan) -> bool:
    keys = {step.key for step in access_steps(request, snapshot)}
    return bool(keys) and not _written(plan) and any(step.key in keys for step in plan.steps)


def later_steps(request: Request, snapshot: Snapshot, plan: Plan, written: list[Record]) -> list[Step]:
    """Those that `plan` lacks, in no order and without guards."""
    current = recorded(snapshot)
    if current is None or current.stage == Stage.BOOTSTRAP or request.ends_service:
        return []
    if not (written or request.applies_file):
        return []

    def context_of(record: Record) -> PlanContext:
        return PlanContext(record, in_maintenance.for_planning(snapshot, record, request.overrides_maintenance))

    # The closing write is forecast from the present stage, and knows nothing of the later ones.
    final = next((each for each in reversed(written) if each.stage != Stage.SETTLED), current)
    replaced, later = _replaced_in_an_upgrade(snapshot, [current, *written]), list[Step]()
    is_cut_short = _is_cut_short(plan, current, written) or must_reach_hosts(request, snapshot, plan)
    # Most plans are whole, and to render the files of thousands of hosts again takes time.
    if replaced or snapshot.kube is None or is_cut_short:
        context, shown = context_of(final), {each for step in plan.steps for each in step.effects}
        later += (*_restarts(context, shown), *moves.refreshing_steps(context, final))
        later += (*_replacements(context, replaced), *remove.forecast(context))
        objects = object_steps(context, set(), set(), set())
        later += (step for step in objects if any(each.is_disruptive for each in step.effects))
    if planned := _written(plan):
        context = context_of(planned[0])
        later += (*_after_moves(context, current, planned[-1]), *_after_network_switches(context, planned))
        later += _after_a_start_of_containerd(context)
    known = {step.key for step in plan.steps}
    # Of two with the same key, the first knows more.
    return list(reversed({step.key: step for step in reversed(later) if step.key not in known}.values()))


def remainder(
    request: Request, later: list[Step], addons: Iterable[StepEffect], shown: Collection[StepEffect]
) -> Effects:
    """It returns only what `shown` does not tell of."""
    found = [each for step in later for each in step.effects]
    found += (*addons, *_nodes_of_a_backup(request))
    return tuple(each for each in dict.fromkeys(found) if each.is_disruptive and not _is_told(each, shown))


def _written(plan: Plan) -> list[Record]:
    return [step.record for step in plan.steps if isinstance(step, steps.WriteRecord)]


def addons_that_go(snapshot: Snapshot, written: list[Record]) -> Iterator[StepEffect]:
    """For a partial plan, which lacks their steps."""
    if (current := recorded(snapshot)) and written:
        staying = {each.name for each in addons_in(written[-1].spec.addons)}
        gone = (each for each in addons_in(current.spec.addons) if each.name not in staying and each.enabled)
        yield from (StepEffect(Verb.DELETE, f"add-on {each.name}") for each in gone if not each.bootstrap_only)


def _nodes_of_a_backup(request: Request) -> Iterator[StepEffect]:
    """They come back with the data, and are deleted unless the file has their hosts."""
    if isinstance(request, RestoreRequest):
        gone = {host.name for host in request.backup.record.spec.nodes} - {host.name for host in request.spec.nodes}
        yield from (StepEffect(Verb.DELETE, NODE, name) for name in sorted(gone))


def _is_cut_short(plan: Plan, current: Record, written: list[Record]) -> bool:
    return any(step.ends_forecast or isinstance(step, steps.Quarantine) for step in plan.steps) or any(
        each.etcd_token != current.etcd_token or each.journal.moves.unfinished or has_unfinished_move(each)
        for each in written
    )


def _replaced_in_an_upgrade(snapshot: Snapshot, records: list[Record]) -> list[str]:
    """Each is planned only once the one before it is back."""
    record = next((each for each in reversed(records) if each.journal.upgrade), None)
    if record is None or record.journal.upgrade is None or record.spec.provider.type == "ssh":
        return []
    spec, upgrade = record.spec, record.journal.upgrade
    is_replacing = spec.upgrade.strategy == "replace" and not upgrade.going_back

    def is_due(host_name: str, is_control_plane: bool, build: str | None) -> bool:
        running = snapshot.hosts[host_name].version_of(named.API_SERVER)
        has_old_build = bool(build) and snapshot.images.get(host_name, build) != build
        return has_old_build or (is_replacing and is_control_plane and running != spec.kubernetes.version)

    hosts = (host for host in spec.hosts if host.name in snapshot.hosts)
    return [host.name for host in hosts if is_due(host.name, host.is_control_plane, wanted_build(spec.provider, host))]


def _replacements(context: PlanContext, names: list[str]) -> Iterator[Step]:
    for name in names:
        # The run refuses it too when its turn comes.
        with suppress(RefusedError):
            yield from list(replacement_steps(context, name))


def _restarts(context: PlanContext, shown: Collection[StepEffect]) -> Iterator[Step]:
    for name in context.staying:
        for drift in context.drifts[name]:
            if drift.effect != named.Effect.RESTART or not context.keeps(name, drift.component):
                continue
            if drift.component in (named.API_BALANCER, named.KEEPALIVED):
                with suppress(RefusedError):
                    yield from list(handover.leave_vip(context, name, drift.reason, for_good=False))
            # One that is down, or that the plan stops, is started with its new files.
            is_up = drift.unit.running and not _is_told(StepEffect(Verb.RESTART, drift.component, name), shown)
            outage = is_up and _takes_the_api(context.record.spec, drift.component)
            yield steps.Restart(
                host=name, component=drift.component, reason=drift.reason, rewrite=drift.rewrite, outage=outage
            )
    # A kubelet that the plan stops starts with its new version, and needs no drain.
    due = [name for name in due_nodes(context) if StepEffect(Verb.STOP, named.KUBELET, name) not in shown]
    with suppress(RefusedError):
        yield from node_steps(context, due)


def _takes_the_api(spec: ClusterSpec, component: str) -> bool:
    """By the file alone, since the hosts that are down now will be up by then."""
    if component == named.ETCD:
        return len(spec.etcd_hosts) < _FEWEST_TO_SPARE_A_MEMBER
    return component in (named.API_SERVER, named.ETCD_BALANCER) and len(spec.control_planes) == 1


def _after_a_start_of_containerd(context: PlanContext) -> Iterator[Step]:
    for name, state in context.staying.items():
        is_down = context.keeps(name, named.CONTAINERD) and not state.unit(named.CONTAINERD).ready
        if is_down and state.unit(named.CONTAINERD).manifest and must_start_unchanged(context, name):
            yield _restart(name, named.CONTAINERD, "it changes once the node is drained")


def _restart(host: str, component: str, reason: str) -> Step:
    return steps.Restart(
        host=host, component=component, reason=reason, rewrite=steps.Rewrite(named.Service(component, ()), ())
    )


def _after_moves(context: PlanContext, current: Record, last: Record) -> Iterator[Step]:
    by_uid = {each.uid: each.host for each in current.hosts.values()}
    for name, now in last.hosts.items():
        if (before := by_uid.get(now.uid)) is None or not now.host.is_node or before.name not in context.staying:
            continue
        if before.addresses != now.host.addresses or before.name in current.journal.moves.unfinished:
            reason = "it has a new address"
            kept = (each for each in (named.POD_RESOLVER, named.KUBELET) if context.keeps(before.name, each))
            yield from (_restart(before.name, component, reason) for component in kept)
            yield steps.RefreshNodeAddress(host=before.name, reason=reason, addresses=(), components=())
        if before.name != name:
            yield steps.DeleteNode(host=before.name, reason=f"it is {name} then")
            if context.keeps(before.name, named.KUBE_ROUTER):
                yield _restart(name, named.KUBE_ROUTER, "it has a new name")


def _after_network_switches(context: PlanContext, written: list[Record]) -> Iterator[Step]:
    reason = "it changes its pod network"
    switching = {each.changing_networks for each in written}
    for name in (each for each in context.hosts if each in switching):
        yield _restart(name, named.POD_NETWORK, reason)
        if context.record.spec.network.cni == "none" and context.hosts[name].unit(named.KUBE_ROUTER).manifest:
            yield steps.RemoveComponent(host=name, component=named.KUBE_ROUTER, reason=reason, delete=())


def _is_told(effect: StepEffect, shown: Collection[StepEffect]) -> bool:
    """What is stopped starts again with its new files, and a machine takes its components along."""
    words = [(effect.verb, effect.subject)]
    if effect.verb in (Verb.RESTART, Verb.STOP):
        words += [(Verb.STOP, effect.subject), (Verb.STOP, ALL_COMPONENTS), (Verb.DELETE, MACHINE)]
        words += [(Verb.STOP, CONTROL_PLANE)] * (effect.subject in named.POD_COMPONENTS)
    return any(StepEffect(verb, subject, effect.host) in shown for verb, subject in words)
