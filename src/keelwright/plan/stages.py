"""Upgrades and rotations go through stages. The record names the stage, and reconciling takes the cluster there."""

from dataclasses import replace

from keelwright.model.state.snapshot import HostState, Snapshot
from keelwright.model.steps import Plan, Step
from keelwright.plan.context import PlanContext
from keelwright.plan.drift import Drift
from keelwright.plan.operations import rotate, upgrade
from keelwright.plan.phases.nodes.unready_workers import is_worker
from keelwright.plan.phases.rolling_restart import rolling_steps
from keelwright.plan.reconcile import plan_of, without_idle_endpoints, work_towards
from keelwright.plan.request import Goal, Request
from keelwright.plan.sequence import in_turn, one_at_a_time
from keelwright.plan.stage_transition import Pause, StageTransition
from keelwright.plan.worker_files import worker_files


def plan_stages(request: Request, snapshot: Snapshot, goal: Goal) -> Plan:
    """The first stage that has work, and a forecast of the others."""
    work, transition = work_towards(goal, request, snapshot), None
    # To drop a former endpoint is the last step of an operator's change.
    if work.is_empty and not request.unattended and (fewer := without_idle_endpoints(goal, snapshot)) != goal:
        work = work_towards(fewer, request, snapshot)
    while work.is_converged and isinstance(move := _next_stage(request, work.goal, work.context), StageTransition):
        transition = move.after(transition)
        work = work_towards(replace(goal, record=transition.record), request, snapshot)
    later, pause = _forecast(request, work.goal, work.context)
    if pause is None:
        return plan_of(work, request, transition, later, settles=True)
    planned = plan_of(work, request, transition, [*later, one_at_a_time(pause.gates)], settles=pause.is_at_rest)
    return replace(planned, pause=(pause.cause, pause.remedy))


def _next_stage(request: Request, goal: Goal, context: PlanContext) -> StageTransition | Pause | None:
    """Asked once the cluster has reached the record of `goal`, which `context` is for."""
    record = goal.record
    return upgrade.next_stage(record, context, goal.upgrade, request.title) or rotate.next_stage(
        record, context, request
    )


def _forecast(request: Request, goal: Goal, context: PlanContext) -> tuple[list[list[Step]], Pause | None]:
    """Only the gates and the restarts, which the operator must see and consent to."""
    rounds: list[list[Step]] = []
    workers: dict[str, HostState] = {}
    while goal.record.journal.upgrade or goal.record.journal.rotation:
        snapshot, files = _as_if_done(context), context.worker_files
        # There may be thousands, so they are left out of every stage that changes none of their files.
        workers |= {name: state for name, state in snapshot.hosts.items() if is_worker(goal.record, name)}
        snapshot = replace(snapshot, hosts={name: snapshot.hosts[name] for name in snapshot.hosts.keys() - workers})
        move = _next_stage(request, goal, PlanContext(goal.record, snapshot))
        if not isinstance(move, StageTransition):
            return rounds, move
        if worker_files(move.record) is not files:
            snapshot = replace(snapshot, hosts={**snapshot.hosts, **workers})
        goal, context = replace(goal, record=move.record), PlanContext(move.record, snapshot)
        rounds.append(in_turn(one_at_a_time([*move.gates, move.write(snapshot, move.record)]), rolling_steps(context)))
    return rounds, None


def _as_if_done(context: PlanContext) -> Snapshot:
    hosts = {name: _repaired(state, context.drifts[name], context) for name, state in context.staying.items()}
    unobserved = {name: each for name, each in context.snapshot.unobserved.items() if name not in hosts}
    return replace(context.snapshot, hosts=hosts, unobserved=unobserved, kube=None)


def _repaired(state: HostState, drifts: list[Drift], context: PlanContext) -> HostState:
    units, files = dict(state.units), dict(state.files)
    for drift in drifts:
        loaded = drift.rewrite.service.fingerprints
        units[drift.component] = replace(
            drift.unit, running=True, ready=True, manifest=drift.rewrite.service.manifest, loaded=loaded
        )
        files |= loaded
    artifacts = state.artifacts | {context.render_context.etcd_binary}
    # Which binaries run follows from the links that were loaded.
    facts = replace(state.facts, containerd=None)
    return replace(
        state, facts=facts, units=units, files=files, artifacts=artifacts, binaries=frozenset(), handover=None
    )
