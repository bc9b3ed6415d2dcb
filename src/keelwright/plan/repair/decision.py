"""From one observation to the next action of `reconcile`, or to the reasons why there is none."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from keelwright.errors import Code, RefusedError
from keelwright.model.reports.repairs import Hold
from keelwright.model.state.record import Stage
from keelwright.model.state.repair_notes import Mark
from keelwright.model.state.snapshot import Snapshot
from keelwright.model.steps import Plan
from keelwright.plan import in_maintenance
from keelwright.plan.checks.consent import require_consent
from keelwright.plan.checks.losses import losses_of
from keelwright.plan.checks.refusals import require_cluster
from keelwright.plan.operations.defrag import DefragRequest
from keelwright.plan.operations.repair import LEFT_TO_APPLY, RepairRequest, RetryBackupRequest
from keelwright.plan.phases import quarantine, state_disks
from keelwright.plan.planner import plan
from keelwright.plan.quorum import Members
from keelwright.plan.recording import with_journal
from keelwright.plan.repair import brakes, dead_hosts, routine, unreachable, upkeep
from keelwright.plan.repair.actions import Action, View, key_of
from keelwright.plan.repair.restraint import restrained
from keelwright.plan.request import Request
from keelwright.plan.substitutions import joining_spares, replaced_hosts
from keelwright.render.context import RenderContext

_QUARANTINE, _REPAIR, _RESUME, _VERIFY = "quarantine", "repair", "resume", "verify"
RENEWAL = "renew the certificates"


@dataclass(frozen=True)
class Decision:
    action: Action | None = None
    holds: tuple[Hold, ...] = ()
    unhealthy: tuple[str, ...] = ()
    # By host. None: the clocks are neither started nor stopped.
    down: Mapping[str, Mark] | None = None
    # The keys of the actions that were tried, and are seen to be needed no more.
    settled: frozenset[str] = field(default_factory=frozenset)


def decide(view: View, tried_in_this_pass: Collection[Action] = ()) -> Decision:
    record, snapshot, tries = view.record, view.snapshot, view.tries
    if holder := view.notes.lock_holder:
        return Decision(holds=(Hold("locked", f"The cluster is locked by {holder}."),))
    unhealthy = tuple(brakes.unhealthy_hosts(record, snapshot, _given_up(view)))
    if hold := brakes.operators_change(record) or brakes.too_many_unreachable(record, snapshot):
        # Once this is over, each host gets the whole threshold again.
        return Decision(holds=(hold,), unhealthy=unhealthy, down={})
    found = list(_work(view))
    holds, chosen = [each for each in found if isinstance(each, Hold)], None
    actions = [each for each in found if isinstance(each, Action)]
    crowd = brakes.too_many(record, unhealthy, "look unhealthy", "Only what disturbs nothing is repaired.")
    for action in actions:
        if hold := _obstacle(action, view, tried_in_this_pass):
            holds.append(hold)
            continue
        try:
            planned = _vetted(action, snapshot)
        except RefusedError as refusal:
            holds.append(_refused(refusal, action))
            continue
        goes_on = _is_midway(view) and (action.is_escalation or action.kind in (_RESUME, _QUARANTINE))
        if crowd and (action.is_disruptive or routine.rebuilds_a_member(planned)) and not goes_on:
            holds.append(crowd)
        elif planned.steps:
            chosen = action
            break
    # A refusal hides what else is needed, and so does a host that cannot be seen.
    is_whole = not any(hold.reason == "refused" and not hold.subject for hold in holds)
    hidden = snapshot.unobserved.keys() & {*record.hosts}
    # The tries at a dead worker's pods count until its Node is gone, also once a spare stands in for it.
    hidden |= replaced_hosts(record).keys() & (snapshot.kube.nodes if snapshot.kube else replaced_hosts(record))
    needed = {action.key for action in actions} | ({_RESUME} if brakes.is_midway(record) else set())
    settled = (key for key in tries.marks if is_whole and key not in needed and key.partition(":")[2] not in hidden)
    return Decision(chosen, tuple(dict.fromkeys(holds)), unhealthy, unreachable.clocks(view), frozenset(settled))


def plan_unattended(request: Request, snapshot: Snapshot) -> Plan:
    """The brakes hold at every step, since hosts can go while a run is under way.

    What the plan leaves undone is no failure of the run: the next decision reports it.
    """
    record = require_cluster(snapshot)
    if hold := brakes.operators_change(record) or brakes.too_many_unreachable(record, snapshot):
        raise RefusedError(hold.message, code=Code.UNHEALTHY)
    if not isinstance(request, RepairRequest):
        snapshot, _ = restrained(record, snapshot, restarts_nothing=True)
    return Plan(plan(request, snapshot).rounds)


def _vetted(action: Action, snapshot: Snapshot) -> Plan:
    """What the run would refuse is found out without the lock, and costs no try."""
    planned = plan_unattended(action.request, snapshot)
    return require_consent(planned, snapshot, action.consent, losses_of(action.request, planned, snapshot))


def _obstacle(action: Action, view: View, tried: Collection[Action]) -> Hold | None:
    summary = action.request.summary
    if view.tries.are_spent(action.key):
        message = f"Gave up after {brakes.MOST_TRIES} tries: {summary}. `keelwright history` says why they failed."
        return Hold("gave-up", message, action.host, action.kind)
    if any(each.key == action.key for each in tried):
        return Hold("failed", f"The next pass tries again: {summary}.", action.host, action.kind)
    if action.is_escalation and any(each.is_escalation and each.host != action.host for each in tried):
        return Hold("unreachable", f"{action.host}: it is dead, and its turn comes after another host's.", action.host)
    return None


def _refused(refusal: RefusedError, action: Action | None = None) -> Hold:
    what = f"Cannot {action.request.summary}" if action else "Nothing can be repaired"
    message = f"{what}: {refusal.message} {refusal.remedy}".strip()
    return Hold("refused", message, action.host if action else None, action.kind if action else "")


def _work(view: View) -> Iterator[Action | Hold]:
    """In the order of urgency."""
    record, snapshot = view.record, view.snapshot
    is_midway = _is_midway(view)
    if returned := [name for name in quarantine.returned(record, snapshot) if _has_returned(view, name)]:
        # It may hold the VIP, or serve old data.
        purpose = f"quarantine {', '.join(returned)}, which the cluster has gone on without"
        name = returned[0]
        yield _action(view, _QUARANTINE, name, purpose, host=name, quarantines=True, is_unlimited=is_midway)
    defrag = _defrag(view)
    if defrag and upkeep.is_out_of_space(snapshot):
        # No other run could pass its checks.
        yield defrag
        defrag = None
    if is_midway:
        yield from unreachable.work(view)
        first = record.journal.unfinished_runs[-1:]
        purpose = "go on with an unfinished run" + "".join(f": {run.summary}" for run in first)
        yield _action(view, _RESUME, None, purpose, is_unlimited=True)
        # A spare that cannot join must not let the certificates of all other hosts expire.
        if not _in_abandoned_swap(view):
            return
    yield from _routine(view)
    if not is_midway:
        yield from unreachable.work(view)
    for name in upkeep.failed_backups(record, snapshot):
        yield Action(brakes.BACKUP, name, RetryBackupRequest(view.spec, view.run_id, view.operator, host=name))
    if defrag:
        yield defrag


def _is_midway(view: View) -> bool:
    """A machine that cannot be made must not hold up the other hosts' repairs, or a renewal."""
    record, operation = view.record, view.record.journal.host_operation
    if operation and operation.hosts.keys() <= view.snapshot.unobserved.keys():
        keys = _RESUME, *(key_of(dead_hosts.Action.REPLACE, name) for name in operation.hosts)
        if any(map(view.tries.are_spent, keys)):
            record = with_journal(record, host_operation=None)
    return brakes.is_midway(record)


def _has_returned(view: View, name: str) -> bool:
    return name in view.snapshot.hosts and name not in view.record.journal.in_maintenance


def _defrag(view: View) -> Action | None:
    if not (reason := upkeep.reason_to_defragment(view.record, view.snapshot)):
        return None
    is_urgent = upkeep.is_out_of_space(view.snapshot)
    # The rest can wait until every member is back.
    if not is_urgent and any(host.name not in view.snapshot.hosts for host in view.record.spec.etcd_hosts):
        return None
    request = DefragRequest(view.spec, view.run_id, view.operator, unattended=True, reason=reason)
    return Action("defrag", None, request, is_disruptive=not is_urgent)


def _routine(view: View) -> Iterator[Action | Hold]:
    record, snapshot = view.record, view.snapshot
    is_due = upkeep.is_renewal_due(record.keys, snapshot.taken, view.every)
    renewal = _action(view, brakes.RENEW, None, RENEWAL, renews=is_due)
    # Nothing becomes ready with certificates that have expired. One that was cut short has work on every host.
    is_cut_short = any(run.summary == RENEWAL for run in record.journal.unfinished_runs[:1])
    is_first = record.keys.leaves_valid_until <= snapshot.taken or is_cut_short
    if is_first:
        yield renewal
    try:
        whole = plan(RepairRequest(view.spec, view.run_id, view.operator), snapshot)
    except RefusedError as refusal:
        yield _refused(refusal)
        return
    for warning in (each for each in whole.warnings if each.endswith(LEFT_TO_APPLY)):
        yield Hold("needs-apply", warning, subject=warning)
    for name in (name for name in brakes.in_service(record) if name in snapshot.hosts):
        state, host = snapshot.hosts[name], record.hosts[name].host
        if (host.is_control_plane or host.is_etcd) and not state.has_reserve and (cause := state_disks.full(state)):
            yield Hold("refused", f"{name} is left as it is, since {cause}.", name, "full-disk")
    work = routine.routine_of(whole)
    if work.hosts and not _has_quorum(view):
        # No member becomes ready alone.
        yield _action(view, "quorum", None, "start etcd, which has no quorum", without=frozenset())
    else:
        for name, step in work.hosts.items():
            if name not in _in_abandoned_swap(view):
                yield _action(view, _REPAIR, name, f"repair {step.title}, since {step.reason}", host=name)
    if is_due and not is_first:
        yield renewal
    if work.hosts.keys() - _given_up(view):
        return
    if work.restarts:
        step = work.restarts[0]
        restart = _action(view, "restart", None, f"restart what is out of date: {step.title}, since {step.reason}")
        yield replace(restart, is_disruptive=True)
    elif work.of_the_cluster:
        step = work.of_the_cluster[0]
        yield _action(view, "put-back", None, f"repair {step.title}, since {step.reason}")
    elif record.stage != Stage.SETTLED:
        yield _action(view, _VERIFY, None, "verify the cluster after an unfinished repair")


def _has_quorum(view: View) -> bool:
    snapshot = in_maintenance.for_planning(view.snapshot, view.record)
    return Members(RenderContext(view.record), snapshot, snapshot.hosts).has_quorum


def _given_up(view: View) -> frozenset[str]:
    spent = (name for name in view.record.hosts if view.tries.are_spent(key_of(_REPAIR, name)))
    return _in_abandoned_swap(view).union(spent)


def _in_abandoned_swap(view: View) -> frozenset[str]:
    """The spare and the dead host of a swap that has had all its tries."""
    swaps = joining_spares(view.record) if view.tries.are_spent(_RESUME) else {}
    return frozenset((*swaps, *swaps.values()))


def _action(view: View, kind: str, about: str | None, purpose: str, **options: Any) -> Action:
    options = {"without": _given_up(view), "verifies": not view.tries.are_spent(_VERIFY), **options}
    return Action(kind, about, RepairRequest(view.spec, view.run_id, view.operator, purpose=purpose, **options))
