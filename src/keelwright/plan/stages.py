"""Runs that go through stages. The record names the stage, and the usual course brings the cluster to it."""

from dataclasses import replace

from keelwright.model.state.record import Record
from keelwright.model.state.snapshot import HostState, Snapshot
from keelwright.model.steps import Plan, Step
from keelwright.plan.context import PlanContext
from keelwright.plan.drift import Drift
from keelwright.plan.operations import rotate, upgrade
from keelwright.plan.phases import state_writes
from keelwright.plan.phases.rolling_restart import rolling_steps
from keelwright.plan.reconcile import ReconcilePlan
from keelwright.plan.request import Request
from keelwright.plan.sequence import one_at_a_time
from keelwright.plan.stage_transition import Pause, StageTransition


def plan_stages(request: Request, course: ReconcilePlan) -> Plan:
    """The first stage that has work, and a forecast of the others."""
    snapshot, transition = course.snapshot, None
    while course.is_converged and isinstance(
        onward := _onward(request, course.desired, course.context), StageTransition
    ):
        transition = onward.after(transition)
        course = ReconcilePlan(request, snapshot, transition.record, transition)
    later, pause = _forecast(request, course.desired, course.context)
    if pause is None:
        return course.plan(later)
    return replace(
        course.plan([*later, one_at_a_time(pause.gates)], settles=pause.is_at_rest), pause=(pause.cause, pause.remedy)
    )


def _onward(request: Request, record: Record, context: PlanContext) -> StageTransition | Pause | None:
    return upgrade.onward(record, context, request) or rotate.onward(record, context, request)


def _forecast(request: Request, record: Record, context: PlanContext) -> tuple[list[list[Step]], Pause | None]:
    """The gates and the restarts. They are what the operator has to know of, and to consent to."""
    rounds: list[list[Step]] = []
    while record.journal.upgrade or record.journal.rotation:
        snapshot = _as_if_done(context)
        onward = _onward(request, record, PlanContext(record, snapshot))
        if not isinstance(onward, StageTransition):
            return rounds, onward
        record, context = onward.record, PlanContext(onward.record, snapshot, context)
        mark = replace(
            state_writes.write(snapshot, record, onward.reason, onward.name), point_of_no_return=onward.is_past_return
        )
        rounds.append([*onward.gates, mark, *rolling_steps(context)])
    return rounds, None


def _as_if_done(context: PlanContext) -> Snapshot:
    hosts = {name: _repaired(state, context.drifts[name], context) for name, state in context.staying.items()}
    unobserved = {name: each for name, each in context.snapshot.unobserved.items() if name not in hosts}
    return replace(context.snapshot, hosts=hosts, unobserved=unobserved, kube=None)


def _repaired(state: HostState, drifts: list[Drift], context: PlanContext) -> HostState:
    units, files = dict(state.units), dict(state.files)
    for drift in drifts:
        loaded = {file.path: file.fingerprint for file in drift.rewrite.service.files}
        units[drift.component] = replace(
            drift.unit, running=True, ready=True, manifest=frozenset(loaded), loaded=loaded
        )
        files |= loaded
    artifacts = state.artifacts | {context.render_context.etcd_binary}
    # Which programs run follows from the links that were loaded.
    facts = replace(state.facts, containerd=None)
    return replace(
        state, facts=facts, units=units, files=files, artifacts=artifacts, binaries=frozenset(), handover=None
    )
