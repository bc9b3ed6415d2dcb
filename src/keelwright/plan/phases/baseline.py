"""When the cluster is checked before a change. The checks may refuse a planned change, but never a repair."""

from keelwright.model.state.record import Record, Stage
from keelwright.model.state.snapshot import Snapshot
from keelwright.model.steps import Baseline, RepairBaseline, Step
from keelwright.plan.recording import is_by, recorded
from keelwright.plan.request import UNATTENDED, Goal, Request


def baseline(request: Request, snapshot: Snapshot, goal: Goal) -> list[Step]:
    current = recorded(snapshot)
    if current is None or goal.record == current or not _is_at_rest(current, request):
        return []
    reason, unhealthy = "the checks after the change are compared with it", unhealthy_hosts(current, snapshot)
    if goal.is_planned:
        return [Baseline(reason=reason, with_user_checks=not unhealthy)]
    if unhealthy or current.stage != Stage.SETTLED:
        return []
    # The user's checks may fail for the very reason that a host is in maintenance.
    with_user_checks = not (request.goes_back or current.journal.in_maintenance)
    return [RepairBaseline(reason=reason, with_user_checks=with_user_checks)]


def unhealthy_hosts(record: Record, snapshot: Snapshot) -> set[str]:
    def is_healthy(name: str) -> bool:
        state = snapshot.hosts.get(name)
        if not (state and state.identity and state.files):
            return False
        return all(unit.ready for unit in state.units.values() if unit.manifest)

    return {name for name in record.hosts if not (name in record.journal.in_maintenance or is_healthy(name))}


def _is_at_rest(record: Record, request: Request) -> bool:
    """Whether no change is half done. A repair that failed verification leaves the record open, but is no change."""
    if record.stage != Stage.CHANGING or is_by(record, request):
        return record.stage == Stage.SETTLED
    journal, unfinished = record.journal, record.journal.unfinished_runs
    in_progress = journal.changing_file, journal.host_operation, journal.upgrade, journal.migration, journal.rotation
    has_worked = len(unfinished) < len(journal.history)
    return has_worked and not any(in_progress) and all(run.command in ("apply", UNATTENDED) for run in unfinished)
