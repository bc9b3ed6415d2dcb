"""The takeover from kubeadm, one component of one host at a time. `apply` begins it, and `rollback` reverses it.

The kubelets go first, since our API servers check the certificates that kubelets show, and kubeadm's sign their own.
Kubespray's proxy on a node is bypassed before the API servers' turn and goes after it, when it has no connection left.
"""

from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta
from typing import TypeVar

from keelwright.errors import Code, RefusedError
from keelwright.model import services as named
from keelwright.model.catalog.artifacts import images_in
from keelwright.model.state.kubeadm import POD_NAMES
from keelwright.model.state.record import Record, Stage, Takeover
from keelwright.model.state.snapshot import Snapshot
from keelwright.model.steps import ApplyObjects, Enroll, LoadImages, PeersReady, Plan, Start, Step, WriteFiles
from keelwright.model.steps.takeover import GiveBack, ParkCertificates, TakeOver, Withdraw
from keelwright.plan import recording
from keelwright.plan.checks.preflight import require_fit_hosts
from keelwright.plan.checks.refusals import (
    BRING_BACK_OR_FENCE,
    described,
    majority,
    remedy_for,
    require_all_were_asked,
    require_bootstrap_is_safe,
    require_record_majority,
)
from keelwright.plan.context import PlanContext
from keelwright.plan.drift import Drift, drifts
from keelwright.plan.etcd_version import with_present_etcd
from keelwright.plan.phases import precautions, state_writes
from keelwright.plan.request import Request, Undo
from keelwright.plan.sequence import in_turn, one_at_a_time
from keelwright.render.kubespray import beside_its_unit
from keelwright.render.objects import cluster
from keelwright.render.objects.owned import is_ours

S = TypeVar("S", TakeOver, GiveBack)

_PKI = "pki"
# A kubelet renews its own when a tenth of its year is left, at the latest.
_KUBELETS_CERTIFICATES_LAST = timedelta(days=30)
_ORDER = (named.KUBELET, *POD_NAMES)
# With one control-plane node, its API server and its etcd member share one outage.
_PAIR = (named.ETCD, named.API_SERVER)
_ALONE = (named.KUBELET, *_PAIR, named.CONTROLLER_MANAGER, named.SCHEDULER)
_ALONE_BACK = (*_PAIR, named.SCHEDULER, named.CONTROLLER_MANAGER, named.KUBELET)
_BESIDE_KUBEADM = (named.POD_NETWORK, named.CONTAINERD, named.ETCD_BALANCER, named.API_BALANCER)
_ONE_OUTAGE = (
    "With one control-plane node, the API is down once, while etcd and the API server are exchanged. "
    "Expect about 20 s, and the time to copy etcd's data. Pods run on."
)
_API_OUTAGE = "With one control-plane node, the API is down while its server restarts. Pods run on."


def plan_in_progress(request: Request, snapshot: Snapshot) -> Plan | None:
    """None unless kubeadm has a part of the cluster, or is to get it back."""
    if (current := recording.recorded(snapshot)) is None:
        return _first_plan(request, snapshot) if request.spec.takeover else None
    takeover = current.journal.takeover
    if takeover is None or (takeover.stage == "taken" and not request.goes_back):
        return None
    if unreachable := sorted(current.hosts.keys() - snapshot.hosts.keys() - request.fenced):
        raise RefusedError(
            f"Every host must answer during a takeover or its rollback. {described(snapshot, unreachable)}.",
            remedy_for(snapshot, unreachable, BRING_BACK_OR_FENCE),
            code=Code.UNREACHABLE,
        )
    require_record_majority(current, snapshot, request.fenced)
    if request.goes_back:
        if takeover.stage != "giving-back" and snapshot.taken > takeover.way_back_ends:
            raise RefusedError(
                f"kubeadm's certificates may have expired since {takeover.way_back_ends:%Y-%m-%d}, "
                "so the cluster cannot be given back.",
                "Go on with Keelwright.",
                code=Code.PAST_RETURN,
            )
        return _giving_back(snapshot, current)
    is_same = request.applies_file and with_present_etcd(request.spec, current) == current.spec
    if takeover.stage == "giving-back" or not is_same:
        onward = "Or finish the takeover: `keelwright apply`, with the file that it began with."
        remedy = f"`keelwright rollback` gives it back. {onward * (takeover.stage == 'taking')}"
        raise RefusedError("The cluster is half kubeadm's.", remedy.strip(), code=Code.UNFINISHED)
    return _taking(request, snapshot, current)


def undo(record: Record, error_code: Code) -> Undo | None:
    is_taking = record.journal.takeover and record.journal.takeover.stage == "taking"
    return (
        Undo(lambda _: "The cluster was given back to kubeadm.") if is_taking and error_code == Code.NOT_READY else None
    )


def forgotten_once_changed(desired: Record, current: Record) -> Record:
    """kubeadm's parked files describe the cluster as it was taken over, so any change ends the chance to go back."""
    work = desired.journal.host_operation
    is_same = (desired.spec, desired.keys) == (current.spec, current.keys) and not (work and work.kind == "replace")
    return desired if is_same and not desired.journal.migration else recording.with_journal(desired, takeover=None)


def _first_plan(request: Request, snapshot: Snapshot) -> Plan:
    if request.goes_back and any(state.of_kubeadm for state in snapshot.hosts.values()):
        return Plan()
    found = snapshot.inheritance
    if found is None or not request.applies_file:
        require_all_were_asked(snapshot)
        is_live = any(state.of_kubeadm for state in snapshot.hosts.values())
        raise RefusedError(
            "The cluster is kubeadm's."
            if is_live
            else "takeover: no host in the file belongs to a cluster of kubeadm.",
            "`keelwright apply` takes it over." if is_live else "To create a new cluster, remove that line.",
            code=Code.NO_CLUSTER,
        )
    require_bootstrap_is_safe(request.spec, snapshot)
    if found.digest != request.spec.takeover:
        raise RefusedError(
            "takeover: the hosts, or kubeadm's manifests or kubelets on them, are not as `adopt` read them.",
            "Run `keelwright adopt` again. Add and remove hosts after the takeover.",
            code=Code.FILE_DIFFERS,
        )
    record = recording.at_stage(recording.bootstrap_record(request, found.keys), Stage.CHANGING)
    ends = min(found.first_expiry, snapshot.taken + _KUBELETS_CERTIFICATES_LAST)
    record = recording.with_journal(
        record, takeover=Takeover(stage="taking", etcd_data=found.etcd_data, way_back_ends=ends)
    )
    return _taking(request, snapshot, record)


def _taking(request: Request, snapshot: Snapshot, record: Record) -> Plan:
    record = recording.opened(record, request, snapshot, f"take {len(record.hosts)} hosts over from kubeadm")
    warnings = require_fit_hosts(record.spec, snapshot)
    context = PlanContext(record, snapshot)
    opening = state_writes.copies(snapshot, record)
    if record != recording.recorded(snapshot):
        begin = state_writes.write(snapshot, record, "kubeadm's keys go into the record", "begun")
        opening = in_turn(opening, [begin])
    groundwork = [step for name in context.hosts for step in one_at_a_time(_groundwork(context, name))]
    wanted = cluster.cluster_objects(context.render_context)
    bindings = ApplyObjects(reason="our API servers need a role to reach kubelets", apply=tuple(wanted.items()))
    turns = list(_takeovers(context))
    halfway = [step for step in turns if step.component not in context.hosts[step.host].of_kubeadm]
    halfway = _with_the_pair(context, halfway, turns)
    if any(step.outage for step in turns) and len(record.spec.control_planes) == 1:
        warnings += (_ONE_OUTAGE if _is_alone(context) else _API_OUTAGE,)
    # An API server may be unready only because etcd was left halfway.
    halfway.sort(key=lambda step: step.component not in (named.KUBELET, named.ETCD))
    ending: list[Step] = [*_proxy_takeovers(context)]
    ending += (ParkCertificates(host=name, reason="nothing reads kubeadm's any more") for name in context.hosts)
    ending.append(
        state_writes.write(
            snapshot, _at(record, "taken"), "the takeover is complete, and `rollback` can reverse it", "taken"
        )
    )
    others = (step for step in turns if step not in halfway)
    rounds = (
        precautions.machines(context),
        in_turn(opening, groundwork),
        one_at_a_time([*(replace(step, guard=None) for step in halfway), bindings, *others, *ending]),
        [precautions.VERIFY],
    )
    return Plan.of(*rounds, warnings=warnings)


def _takeovers(context: PlanContext) -> Iterator[TakeOver]:
    is_api_stopped, proxied = False, _with_a_proxy(context)
    for component, name in _turns(context, _ALONE if _is_alone(context) else _ORDER):
        drift = context.drift(name, component)
        is_done = component not in context.hosts[name].of_kubeadm and drift.unit.ready and drift.unit.loaded
        if not is_done or (is_api_stopped and component == named.API_SERVER):
            step = TakeOver(host=name, component=component, reason="kubeadm runs it", rewrite=drift.rewrite)
            step = _guarded(context, replace(step, bypasses_proxy=component == named.KUBELET and name in proxied))
            is_api_stopped |= step.with_api_server
            yield step


def _proxy_takeovers(context: PlanContext) -> Iterator[TakeOver]:
    """The balancer binds the proxy's port only in the files that it has once the takeover is complete."""
    if names := _with_a_proxy(context):
        taken = PlanContext(_at(context.record, "taken"), context.snapshot)
        for name in names:
            rewrite = taken.drift(name, named.API_BALANCER).rewrite
            reason = "Kubespray's proxy would not learn of new control-plane nodes"
            yield TakeOver(host=name, component=named.API_BALANCER, reason=reason, rewrite=rewrite)


def _groundwork(context: PlanContext, name: str) -> Iterator[Step]:
    """Everything that can be installed while kubeadm's components run."""
    state = context.hosts[name]
    changes = [_without_a_taken_unit(context, each) for each in context.drifts[name]]
    if state.identity is None:
        yield Enroll(host=name, reason="its state disk is blank", identity=recording.identity_of(context.record, name))
    images = context.images(name) if context.in_file[name].is_node else ()
    needed = dict.fromkeys((*(artifact for drift in changes for artifact in drift.artifacts), *images))
    yield from precautions.uploads(context, name, needed, "the host lacks it")
    if rewrites := tuple(each.rewrite for each in changes if each.needs_writing and each.component != named.KUBELET):
        yield WriteFiles(host=name, reason="nothing reads them yet", rewrites=rewrites)
    for component in _BESIDE_KUBEADM:
        if context.keeps(name, component) and not state.unit(component).running:
            yield Start(host=name, component=component, reason="it runs beside kubeadm's pods")
    if lacking := tuple(each for each in images if not state.images >= set(images_in(each))):
        yield LoadImages(host=name, reason="containerd lacks them", artifacts=lacking)


def _without_a_taken_unit(context: PlanContext, drift: Drift) -> Drift:
    state = context.hosts[drift.host]
    if drift.component == named.ETCD and named.ETCD in state.of_kubespray & state.of_kubeadm:
        return drifts(drift.host, state, (beside_its_unit(drift.rewrite.service),))[0]
    return drift


def _giving_back(snapshot: Snapshot, current: Record) -> Plan:
    record = _at(current, "giving-back")
    context, states = PlanContext(record, snapshot), snapshot.hosts
    # Once nothing is parked, a host without the record may have been withdrawn from, and must not get it again.
    may_be_ending = record == current and not any(state.parked for state in states.values())
    steps = [
        step for step in state_writes.copies(snapshot, record) if not may_be_ending or states[str(step.host)].record
    ]
    if record != current:
        for component, name in _turns(context, _ORDER):
            if component not in states[name].of_kubeadm | states[name].parked:
                raise RefusedError(
                    f"{name}: kubeadm's {component} is no longer parked there, so the cluster cannot be given back.",
                    "Go on with Keelwright.",
                    code=Code.PAST_RETURN,
                )
        steps.append(state_writes.write(snapshot, record, "the cluster goes back to kubeadm", "giving-back"))
    steps += [
        ParkCertificates(host=name, reason="kubeadm's components read them", back=True)
        for name in context.hosts
        if _PKI in states[name].parked
    ]
    turns = [
        _guarded(context, GiveBack(host=name, component=component, reason="kubeadm ran it before"))
        for component, name in _turns(context, _ALONE_BACK if _is_alone(context) else _ORDER[::-1])
        if component in states[name].parked
    ]
    halfway = [step for step in turns if not states[step.host].unit(step.component).ready]
    halfway = _with_the_pair(context, halfway, turns)
    proxies = [
        GiveBack(
            host=name,
            component=named.API_BALANCER,
            reason="Kubespray's proxy served localhost before",
            rewrite=context.drift(name, named.API_BALANCER).rewrite,
        )
        for name in _with_a_proxy(context)
        if named.API_BALANCER in states[name].parked or context.runs(name, named.API_BALANCER)
    ]
    steps += (replace(step, guard=None) for step in halfway)
    steps += (*proxies, *(step for step in turns if step not in halfway))
    ours = (path for path, each in (snapshot.kube.objects if snapshot.kube else {}).items() if is_ours(each))
    if bindings := tuple(ours):
        steps.append(ApplyObjects(reason="only Keelwright needed them", apply=(), delete=bindings))
    # The record goes last, because it tells a rerun that there is more to do.
    withdrawals = [
        Withdraw(host=name, reason="kubeadm runs it again", host_uid=states[name].uid)
        for name in sorted(context.hosts, key=lambda name: name in record.state_replicas)
        if states[name].holds_anything
    ]
    if turns and snapshot.kube is None:
        # Our objects can be found only once the API is back, so the hosts are observed again first.
        return Plan.of(one_at_a_time(steps), one_at_a_time(withdrawals))
    return Plan((tuple(one_at_a_time([*steps, *withdrawals])),))


def _at(record: Record, stage: str) -> Record:
    assert record.journal.takeover
    return recording.with_journal(record, takeover=record.journal.takeover.model_copy(update={"stage": stage}))


def _turns(context: PlanContext, components: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    """etcd's leader goes last, so that the leadership moves once."""
    names = sorted(context.hosts, key=lambda name: name == context.members.leader)
    return ((component, name) for component in components for name in names if context.keeps(name, component))


def _is_alone(context: PlanContext) -> bool:
    spec = context.record.spec
    return len(spec.control_planes) == 1 and spec.etcd_hosts == spec.control_planes


def _with_the_pair(context: PlanContext, halfway: list[S], turns: list[S]) -> list[S]:
    """The outage that one of the two has begun ends only with both."""
    if _is_alone(context) and any(step.component in _PAIR for step in halfway):
        return [step for step in turns if step in halfway or step.component in _PAIR]
    return halfway


def _with_a_proxy(context: PlanContext) -> list[str]:
    """The nodes on which Kubespray's proxy has, or had, the port that the file gives to our balancer."""
    endpoint = context.record.spec.endpoint
    names = context.hosts if endpoint and endpoint.mode == "local" else ()
    return [name for name in names if named.API_BALANCER in context.hosts[name].of_kubespray]


def _guarded(context: PlanContext, step: S) -> S:
    if step.component not in _PAIR:
        return step
    if step.component == named.ETCD:
        is_unit = named.ETCD in context.hosts[step.host].of_kubespray
        step = replace(step, is_unit=is_unit, with_api_server=_is_alone(context))
    peers = context.hosts_running(step.component, other_than=step.host)
    needed = majority(len(context.record.spec.etcd_hosts)) if step.component == named.ETCD else 1
    return (
        replace(step, outage=True)
        if len(peers) < needed
        else replace(step, guard=PeersReady(step.component, peers, needed))
    )
