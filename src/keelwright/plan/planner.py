"""From a request and a snapshot to a plan. Resuming is planning again."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from keelwright.errors import Code, RefusedError
from keelwright.model.state.record import Record, Stage
from keelwright.model.state.snapshot import Snapshot
from keelwright.model.steps import Baseline, Plan
from keelwright.plan import in_maintenance, older_kubelets, safe_defaults
from keelwright.plan.checks import refusals
from keelwright.plan.checks.hand_edits import plan_keeping_edits
from keelwright.plan.checks.preflight import require_fit_hosts
from keelwright.plan.checks.releases import require_room_for_pods, warnings_or_refusal
from keelwright.plan.checks.runtimes import runtime_warnings
from keelwright.plan.operations import (
    apply,
    defrag,
    destroy,
    etcd_rebuild,
    maintenance,
    migrate,
    patch,
    recover,
    restore,
    rollback,
    rotate,
    spare_patch,
    takeover,
)
from keelwright.plan.operations import repair as unattended
from keelwright.plan.operations.replace import ReplaceRequest, without_finished_hosts
from keelwright.plan.operations.replace import goal as replace_goal
from keelwright.plan.phases import cloud, moves, network_move, quarantine, state_disks
from keelwright.plan.phases.member_repair import Repair, member_repair, with_rejoining
from keelwright.plan.phases.nodes.spares import with_spares
from keelwright.plan.phases.nodes.tools import with_tools
from keelwright.plan.phases.nodes.unready_workers import without_unready_workers
from keelwright.plan.phases.precautions import VERIFY, access_steps
from keelwright.plan.recording import recorded, with_stamped_uids
from keelwright.plan.repair import escalations
from keelwright.plan.request import Goal, Request, Undo
from keelwright.plan.saved.marks import with_writes_marked
from keelwright.plan.stages import plan_stages
from keelwright.plan.substitutions import ignored_entries, with_substitutions

R = TypeVar("R", bound=Request)


def plan(request: Request, snapshot: Snapshot) -> Plan:
    """Raises RefusedError when no safe plan exists."""
    request = with_substitutions(request, snapshot)
    refusals.require_one_cluster(request.spec, snapshot)
    if current := recorded(snapshot):
        snapshot = in_maintenance.for_planning(snapshot, current, request.overrides_maintenance)
    planned = plan_keeping_edits(partial(OPERATIONS[type(request)], request), snapshot, request.overwrite)
    return with_writes_marked(planned, request.saved_plan)


def undo_after(record: Record, error_code: Code) -> Undo | None:
    """Whether a run that fails with this code rolls back by itself. The operation in progress decides."""
    return takeover.undo(record, error_code) or migrate.undo(record, error_code) or apply.undo(record, error_code)


def converging(
    goal_of: Callable[[R, Snapshot], Goal], first: Callable[[R, Snapshot], Plan | None] | None = None
) -> Callable[[R, Snapshot], Plan]:
    """The common pipeline. `first` may plan steps that cannot wait for a healthy cluster, until it returns None."""

    def planner(request: R, snapshot: Snapshot) -> Plan:
        if steps := access_steps(request, snapshot):
            # Nothing can be decided until those hosts have been observed.
            return Plan.of(steps, [VERIFY])
        current = recorded(snapshot)
        if current and (release := state_disks.release_reserves(snapshot)):
            return after(release, request)
        request = safe_defaults.with_leaf_lifetime(request.resolved(snapshot), snapshot)
        request = older_kubelets.with_recorded_typos(request, snapshot)
        may_move = request.applies_file or first is not None
        if current and may_move and (readdressing := moves.address_repair(request, current, snapshot)):
            return after(readdressing, request)
        if own := (first and first(request, snapshot)) or takeover.plan_in_progress(request, snapshot):
            return own
        if current is None or current.stage == Stage.BOOTSTRAP:
            refusals.require_bootstrap_is_safe(request.spec, snapshot)
        elif not current.journal.rebuild:
            departing = current.hosts.keys() - {host.name for host in request.spec.hosts}
            needed = {*departing, *request.named_hosts, *request.fenced}
            snapshot = without_unready_workers(current, state_disks.without_the_full(current, snapshot, needed))
        if current:
            refusals.require_record_majority(current, snapshot, request.fenced)
            if current.journal.rebuild:
                return etcd_rebuild.plan_in_progress(request, snapshot, current)
            if repair := member_repair(current, snapshot):
                planned = after(repair, request)
                has_baseline = any(isinstance(step, Baseline) for step in planned.steps)
                return after(with_rejoining(repair, current, snapshot), request) if has_baseline else planned
        return _plan_towards(goal_of(request, snapshot), request, snapshot)

    def after(repair: Repair, request: R) -> Plan:
        """The rest of the run is forecast behind the repair, so that the operator sees it and consents to it."""
        try:
            rest = planner(request, repair.expected)
        except RefusedError as refusal:
            # A damaged member must go even if no other can join yet, or a new default waits for consent.
            if refusal.code not in (Code.QUORUM, Code.NETWORK_POLICY):
                raise
            rest = Plan()
        return replace(rest, rounds=(repair.steps, *(rest.rounds or [(VERIFY,)])))

    return planner


def _plan_towards(goal: Goal, request: Request, snapshot: Snapshot) -> Plan:
    current, desired = recorded(snapshot), maintenance.without_removed_hosts(goal.record)
    snapshot = in_maintenance.for_planning(snapshot, desired)
    desired = patch.advanced(without_finished_hosts(desired, snapshot), request, snapshot)
    if current:
        desired = takeover.forgotten_once_changed(with_stamped_uids(desired, current, snapshot), current)
        desired = network_move.tracked(current, desired)
        goal = moves.staged(replace(goal, record=desired), request, current, snapshot)
        desired = goal.record
        refusals.require_permitted_change(current, desired)
        if quarantine.returned(current, snapshot):
            return Plan.of(quarantine.readmission(current, desired, snapshot), [VERIFY])
        refusals.require_joining_nodes_answer(current, desired, snapshot)
        refusals.require_departing_can_be_reset(desired, snapshot)
    warnings, goal = require_fit_hosts(desired.spec, snapshot), replace(goal, record=desired)
    if desired.is_migrating:
        return migrate.plan_in_progress(request, snapshot, goal)
    warnings += warnings_or_refusal(desired, snapshot) + safe_defaults.backup_warnings(desired.spec)
    policies = snapshot.kube.network_policies if snapshot.kube else None
    warnings += safe_defaults.network_policy_warnings(current, desired, policies)
    warnings += maintenance.warnings(snapshot) + patch.warnings(current, request, snapshot)
    warnings += network_move.warnings(current, desired, policies)
    warnings += (*moves.warnings(desired, snapshot), *cloud.warnings(desired, snapshot))
    warnings += ignored_entries(request, desired)
    require_room_for_pods(current, desired, snapshot)
    warnings += tuple(older_kubelets.warnings(request, snapshot, desired))
    planned = with_tools(plan_stages(request, snapshot, goal), request, desired, snapshot)
    planned = with_spares(planned, desired, snapshot)
    warnings += runtime_warnings(desired.spec, snapshot, planned)
    return replace(planned, warnings=(*warnings, *planned.warnings))


# Every operation: its request type, and its planner.
OPERATIONS: dict[type[Request], Callable[[Any, Snapshot], Plan]] = {
    apply.ApplyRequest: converging(apply.goal),
    rollback.RollbackRequest: converging(rollback.goal),
    patch.RebootRequest: spare_patch.with_spares(converging(patch.goal)),
    patch.PatchRequest: spare_patch.with_spares(converging(patch.goal)),
    ReplaceRequest: converging(replace_goal),
    maintenance.StartRequest: converging(maintenance.start_goal),
    maintenance.EndRequest: converging(maintenance.end_goal),
    rotate.RotateRequest: converging(rotate.goal),
    migrate.MigrateRequest: converging(migrate.goal),
    restore.RestoreRequest: converging(etcd_rebuild.goal, first=restore.plan),
    recover.RecoverRequest: converging(etcd_rebuild.goal, first=recover.plan),
    escalations.SwapRequest: escalations.with_spare_as_host(converging(escalations.swap_goal)),
    escalations.ReplaceDeadRequest: converging(escalations.replace_goal),
    escalations.PowerCycleRequest: escalations.plan_power_cycle,
    escalations.ReleaseRequest: escalations.plan_release,
    escalations.DeleteNodeRequest: escalations.plan_node_deletion,
    unattended.RepairRequest: unattended.limited(converging(unattended.goal)),
    unattended.RetryBackupRequest: unattended.plan_backup,
    defrag.DefragRequest: defrag.plan,
    destroy.DestroyRequest: destroy.plan,
}
