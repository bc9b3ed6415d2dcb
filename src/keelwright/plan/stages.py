"""Runs that go through stages. The record names the stage, and the usual course brings the cluster to it."""

from dataclasses import replace

from keelwright.model.state.record import Record
from keelwright.model.state.snapshot import HostState, Snapshot
from keelwright.model.steps import Plan, Step
from keelwright.plan.context import Situation
from keelwright.plan.drift import Drift
from keelwright.plan.operations import rotate, upgrade
from keelwright.plan.phases import state_writes
from keelwright.plan.phases.rolling_restart import rolling_steps
from keelwright.plan.reconcile import Course
from keelwright.plan.request import Request
from keelwright.plan.sequence import one_at_a_time
from keelwright.plan.stage_transition import Halt, Passage


def plan_stages(request: Request, course: Course) -> Plan:
    """The first stage that has work, and a forecast of the others."""
    snapshot, passage = course.snapshot, None
    while course.is_converged and isinstance(onward := _onward(request, course.wished, course.situation), Passage):
        passage = onward.after(passage)
        course = Course(request, snapshot, passage.record, passage)
    later, halt = _forecast(request, course.wished, course.situation)
    if halt is None:
        return course.plan(later)
    return replace(
        course.plan([*later, one_at_a_time(halt.gates)], settles=halt.is_at_rest), pause=(halt.cause, halt.remedy)
    )


def _onward(request: Request, record: Record, situation: Situation) -> Passage | Halt | None:
    return upgrade.onward(record, situation, request) or rotate.onward(record, situation, request)


def _forecast(request: Request, record: Record, situation: Situation) -> tuple[list[list[Step]], Halt | None]:
    """The gates and the restarts. They are what the operator has to know of, and to consent to."""
    rounds: list[list[Step]] = []
    while record.journal.upgrade or record.journal.rotation:
        snapshot = _as_if_done(situation)
        onward = _onward(request, record, Situation(record, snapshot))
        if not isinstance(onward, Passage):
            return rounds, onward
        record, situation = onward.record, Situation(onward.record, snapshot, situation)
        mark = replace(
            state_writes.write(snapshot, record, onward.reason, onward.name), point_of_no_return=onward.is_past_return
        )
        rounds.append([*onward.gates, mark, *rolling_steps(situation)])
    return rounds, None


def _as_if_done(situation: Situation) -> Snapshot:
    hosts = {name: _mended(state, situation.drifts[name], situation) for name, state in situation.staying.items()}
    unseen = {name: each for name, each in situation.snapshot.unseen.items() if name not in hosts}
    return replace(situation.snapshot, hosts=hosts, unseen=unseen, kube=None)


def _mended(state: HostState, drifts: list[Drift], situation: Situation) -> HostState:
    units, files = dict(state.units), dict(state.files)
    for drift in drifts:
        loaded = {file.path: file.fingerprint for file in drift.rewrite.service.files}
        units[drift.component] = replace(
            drift.unit, running=True, ready=True, manifest=frozenset(loaded), loaded=loaded
        )
        files |= loaded
    artifacts = state.artifacts | {situation.blueprint.etcd_program}
    # Which programs run follows from the links that were loaded.
    facts = replace(state.facts, containerd=None)
    return replace(
        state, facts=facts, units=units, files=files, artifacts=artifacts, programs=frozenset(), handover=None
    )
