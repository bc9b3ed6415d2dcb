"""From a request and a snapshot to a plan. Resuming is planning again."""

from dataclasses import replace
from itertools import takewhile

from keelwright.errors import Code, RefusedError
from keelwright.model.state.record import Record, Stage
from keelwright.model.state.snapshot import Snapshot
from keelwright.model.steps import Baseline, Plan, Verify
from keelwright.plan import network_policy, recording, safe_defaults
from keelwright.plan.checks import refusals
from keelwright.plan.checks.preflight import require_fit_hosts
from keelwright.plan.checks.releases import warnings_or_refusal
from keelwright.plan.desired_state import desired_record
from keelwright.plan.operations import etcd_rebuild, maintenance, migrate, rotate, takeover
from keelwright.plan.operations.recover import plan_recovery
from keelwright.plan.operations.restore import plan_restore
from keelwright.plan.phases import endpoints, quarantine, state_disks
from keelwright.plan.phases.addons import with_digests
from keelwright.plan.phases.member_repair import Repair, member_repair, with_rejoining
from keelwright.plan.phases.precautions import ways_in
from keelwright.plan.reconcile import ReconcilePlan
from keelwright.plan.request import Request
from keelwright.plan.stages import plan_stages

_PROOF = (Verify(reason="every change is proved by behaviour"),)


def plan(request: Request, snapshot: Snapshot) -> Plan:
    """Raises RefusedError when no safe plan exists."""
    refusals.require_one_cluster(request.spec, snapshot)
    if first := ways_in(request, snapshot):
        # Nothing can be judged until it is known what is on those hosts.
        return Plan((first, _PROOF))
    current = snapshot.record.record if snapshot.record else None
    if current and (release := state_disks.releasing(snapshot)):
        return _after(release, request)
    request = safe_defaults.with_leaf_lifetime(with_digests(request, current), snapshot)
    safe_defaults.require_sealed_destination(request, snapshot)
    if request.command in ("restore", "recover"):
        # One that answers after all is stopped like the others.
        request = replace(request, fenced=request.fenced - snapshot.hosts.keys() if current else request.fenced)
        if new_store := _new_store(request, snapshot, current):
            return new_store
    if between := takeover.plan_if_under_way(request, snapshot, current):
        return between
    if current is None or current.stage == Stage.BOOTSTRAP:
        refusals.require_bootstrap_is_safe(request.spec, snapshot)
    if current and not (current.stage == Stage.BOOTSTRAP or current.journal.rebuild):
        leaving = current.hosts.keys() - {host.name for host in request.spec.hosts}
        snapshot = state_disks.without_the_full(current, snapshot, {*leaving, *request.hosts, *request.fenced})
    if current:
        refusals.require_record_majority(current, snapshot, request.fenced)
        if current.journal.rebuild:
            return etcd_rebuild.plan_resumption(request, snapshot, current)
        if repair := member_repair(current, snapshot):
            planned = _after(repair, request)
            is_judged = any(isinstance(step, Baseline) for step in planned.steps)
            return _after(with_rejoining(repair, current, snapshot), request) if is_judged else planned
    policies = snapshot.kube.network_policies if snapshot.kube else None
    defaulted = current and network_policy.with_default(request, snapshot, current, policies)
    desired = maintenance.with_maintenance(desired_record(request, defaulted), request, snapshot)
    if current:
        if not migrate.is_before_cut_over(desired) and request.command != "migrate":
            desired = rotate.with_rotation(desired, request, snapshot.taken)
        desired = takeover.forgotten_once_changed(recording.with_stamped_uids(desired, current, snapshot), current)
        refusals.require_permitted_change(current, desired)
        if quarantine.returned(current, snapshot):
            return Plan((tuple(quarantine.readmission(current, desired, snapshot)), _PROOF))
        refusals.require_joining_nodes_answer(current, desired, snapshot)
        refusals.require_departing_can_be_reset(desired, snapshot)
    warnings = require_fit_hosts(desired.spec, snapshot)
    if migrate.is_before_cut_over(desired):
        return migrate.plan_migration(request, snapshot, desired)

    warnings += warnings_or_refusal(desired, snapshot) + safe_defaults.backup_warnings(desired.spec)
    warnings += network_policy.warnings(current, desired, policies)
    course = ReconcilePlan(request, snapshot, desired)
    if not course.has_work and (fewer := endpoints.without_idle_endpoints(desired, request, snapshot)) != desired:
        course = ReconcilePlan(request, snapshot, fewer)
    planned = plan_stages(request, course)
    return replace(planned, warnings=(*warnings, *planned.warnings))


def _after(repair: Repair, request: Request) -> Plan:
    """What the request goes on to do is shown, and consented to, with the repair."""
    try:
        rest = plan(request, repair.expected)
    except RefusedError as refusal:
        # A damaged member must go even if no other can join yet, or a new default waits for consent.
        if refusal.code not in (Code.QUORUM, Code.NETWORK_POLICY):
            raise
        rest = Plan()
    return replace(rest, rounds=(repair.steps, *(rest.rounds or (_PROOF,))))


def _new_store(request: Request, snapshot: Snapshot, current: Record | None) -> Plan | None:
    """None once it is decided. From there on it is a repair like any other."""
    if current and (recording.is_by(current, request) or _is_resumed(request, snapshot, current)):
        return None
    if request.command == "restore":
        return plan_restore(request, snapshot)
    if current is None:
        raise refusals.no_record_to_recover(snapshot)
    return plan_recovery(request, snapshot, current)


def _is_resumed(request: Request, snapshot: Snapshot, current: Record) -> bool:
    """Its store may have taken writes by now, which beginning again would set aside."""
    if request.restoration:
        wanted = recording.restoration_summary(request.restoration)
        unended = takewhile(lambda run: not run.ended, reversed(current.journal.history))
        last = next((run for run in unended if run.command in ("restore", "recover")), None)
        return last is not None and last.summary == wanted and etcd_rebuild.can_go_on(snapshot, current)
    is_unfinished = any(run.command == "recover" and not run.ended for run in current.journal.history[-1:])
    return (is_unfinished or current.journal.rebuild is not None) and etcd_rebuild.can_go_on(snapshot, current)
