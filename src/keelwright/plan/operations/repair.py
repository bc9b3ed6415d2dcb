"""The runs of `reconcile` that keep a cluster as it was applied. They work towards the record, and read no file."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

from keelwright.errors import Code, RefusedError
from keelwright.model.state.record import Record, Stage
from keelwright.model.state.snapshot import Snapshot
from keelwright.model.steps import Plan, Step
from keelwright.model.steps.etcd import TakeBackup
from keelwright.plan.checks.refusals import require_cluster, require_record_majority
from keelwright.plan.operations import rotate
from keelwright.plan.phases import quarantine
from keelwright.plan.phases.precautions import VERIFY
from keelwright.plan.recording import is_by, with_journal
from keelwright.plan.repair import routine
from keelwright.plan.repair.restraint import restrained, without_machines
from keelwright.plan.request import Goal, Request
from keelwright.plan.substitutions import joining_spares

# Ends each warning about a step that was left out.
LEFT_TO_APPLY = " That is left to `keelwright apply`."


@dataclass(frozen=True, kw_only=True)
class RepairRequest(Request):
    command = "reconcile"
    may_undo = False

    unattended: bool = True
    purpose: str = "repair"
    # None: all hosts, and what belongs to none.
    host: str | None = None
    # The hosts that have been given up on.
    without: frozenset[str] = frozenset()
    renews: bool = False
    # Whether it ends with the checks, once nothing else is left.
    verifies: bool = True
    # For work of `reconcile` that the record already holds, which may take steps of any kind.
    is_unlimited: bool = False
    # It is unlimited until the hosts that have come back can do no harm.
    quarantines: bool = False

    @property
    def summary(self) -> str:
        return self.purpose

    def resolved(self, snapshot: Snapshot) -> Self:
        return replace(self, spec=require_cluster(snapshot).spec)


@dataclass(frozen=True, kw_only=True)
class RetryBackupRequest(Request):
    command = "reconcile backup"
    may_undo = False

    unattended: bool = True
    host: str

    @property
    def summary(self) -> str:
        return f"retry the failed backup of {self.host}"


def goal(request: RepairRequest, snapshot: Snapshot) -> Goal:
    record = require_cluster(snapshot)
    if record.journal.host_operation and not request.is_unlimited:
        # It is a replacement that `reconcile` has given up on. An operator's would have stopped this run.
        record = with_journal(record, host_operation=None)
    if request.renews and not is_by(record, request):
        record = rotate.renewed(record, request, snapshot.taken, in_any_case=True)
    return Goal(record, is_planned=False)


def limited(planner: Callable[[RepairRequest, Snapshot], Plan]) -> Callable[[RepairRequest, Snapshot], Plan]:
    """Of all that `planner` would do, only what the request covers."""

    def plan(request: RepairRequest, snapshot: Snapshot) -> Plan:
        record = require_cluster(snapshot)
        if request.is_unlimited or (request.quarantines and quarantine.returned(record, snapshot)):
            return Plan(planner(request, restrained(record, snapshot, restarts_nothing=True)[0]).rounds)
        snapshot, restarts = restrained(record, without_machines(snapshot), restarts_nothing=False)
        whole = planner(request, snapshot)
        if joining_spares(record):
            # Only the swap's own runs may take the dead host out of the record, or say that the change is complete.
            request, whole = replace(request, verifies=False), routine.before_later_writes(whole)
        work = routine.routine_of(whole)
        if request.renews and not is_by(record, request):
            _require_no_outage(whole)
        left = [f"{each.host}: {each.component} works, but {each.reason}." for each in restarts]
        left += [f"{step.title} is due, since {step.reason}." for step in work.left]
        return Plan.of(*_rounds(request, record, work), warnings=tuple(each + LEFT_TO_APPLY for each in left))

    return plan


def _rounds(request: RepairRequest, record: Record, work: routine.Routine) -> list[routine.Round]:
    others = work.hosts.keys() & request.without if request.host is None else work.hosts.keys() - {request.host}
    if request.host is None:
        rounds = [*routine.for_all(work.repairs, request.without), work.restarts]
    else:
        rounds = routine.for_host(work.repairs, request.host, request.without) if others else list(work.repairs)
    has_work = routine.has_work(rounds) or (request.renews and not is_by(record, request))
    if others or (work.restarts and request.host) or not request.verifies:
        # The checks would fail for what is left. Their round is only a forecast, which makes the engine observe again.
        return [*rounds, (VERIFY,)] if has_work else []
    if has_work or record.stage != Stage.SETTLED:
        return [*rounds, work.closing]
    return [tuple(work.of_the_cluster)]


def _require_no_outage(plan: Plan) -> None:
    """A renewal that could not be finished is not begun."""
    outages: list[Step] = [step for step in plan.steps if step.outage]
    if outages:
        raise RefusedError(
            f"The API would be down during {outages[0].title}: no other host can stand in.",
            "Run `keelwright rotate certs --allow-outage`.",
            code=Code.OUTAGE,
        )


def plan_backup(request: RetryBackupRequest, snapshot: Snapshot) -> Plan:
    require_record_majority(require_cluster(snapshot), snapshot, frozenset())
    state = snapshot.hosts.get(request.host)
    if not (state and state.last_backup and (failure := state.last_backup.failure)):
        return Plan()
    return Plan.of([TakeBackup(host=request.host, reason=f"its backup of {failure.time:%Y-%m-%d %H:%M} UTC failed")])
