"""The rounds that take a cluster to its desired record.

In order, each only if it has steps: machines; bring-up, which disturbs nothing; the start of a maintenance; kernel
settings; restarts; departures; the end of a maintenance; new addresses and names; replacements; patches and reboots;
add-ons; the move to another pod network; verification.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from keelwright.model.state.record import Record, Stage
from keelwright.model.state.snapshot import Snapshot, Unobserved
from keelwright.model.steps import Baseline, DeleteMachine, Plan, RemoveMember, ResetNode, Step
from keelwright.plan import recording
from keelwright.plan.context import PlanContext
from keelwright.plan.operations import maintenance, migrate, patch, upgrade
from keelwright.plan.operations import replace as replacing
from keelwright.plan.phases import moves, network_move, precautions, remove, state_disks, state_writes
from keelwright.plan.phases.addons import AddonWork
from keelwright.plan.phases.baseline import baseline
from keelwright.plan.phases.bring_up import BringUp
from keelwright.plan.phases.former_hosts import erasing_steps
from keelwright.plan.phases.join import Joins, joins
from keelwright.plan.phases.nodes import kernel
from keelwright.plan.phases.rolling_restart import rolling_steps
from keelwright.plan.request import Goal, Request
from keelwright.plan.sequence import in_turn, one_at_a_time
from keelwright.plan.stage_transition import StageTransition


@dataclass(frozen=True)
class Work:
    """The steps that separate the cluster from a goal, before they are put into rounds."""

    goal: Goal
    context: PlanContext
    # The record that the run writes first, and the record as the later rounds leave it.
    first: Record
    final: Record
    machines: list[Step]
    bring_up: list[Step]
    later: list[list[Step]]
    addons: AddonWork
    network_move: list[list[Step]]

    @property
    def is_converged(self) -> bool:
        """Add-ons come after all stages, so they hold none up."""
        return not (self.bring_up or self.later or self.goal.record.awaiting_reinstall)

    @property
    def is_empty(self) -> bool:
        has_steps = self.machines or self.bring_up or self.later or self.addons.steps or self.network_move
        if recording.due_for_deletion(self.first, self.context.snapshot):
            return False
        return not has_steps and self.goal.record == recording.recorded(self.context.snapshot)


def work_towards(goal: Goal, request: Request, snapshot: Snapshot) -> Work:
    if away := goal.record.awaiting_reinstall:
        snapshot = snapshot.without({away: Unobserved("it waits to be reinstalled")})
    first = final = recording.opened(goal.record, request, snapshot)
    context, bring_up, later = PlanContext(first, snapshot), list[Step](), list[list[Step]]()
    members = context.members
    # Without the host that is being reinstalled there may be no etcd or no API, and then nothing can be repaired.
    can_repair = not away or (members.has_quorum and snapshot.kube is not None)
    if patch.is_midway(context):
        later, final = patch.rounds(context, final)
    elif stops := moves.retreat(context) or moves.stop_again(context):
        bring_up = stops
    elif can_repair and (members.has_quorum or first.stage == Stage.BOOTSTRAP):
        joining = joins(context)
        bring_up, first = _bring_up(context, joining)
        restarts = rolling_steps(context)
        departures, final = _departures(context, joining, first)
        moving, final = moves.rounds(context, final)
        patches, final = patch.rounds(context, final)
        replacements, final = replacing.rounds(context, final)
        stops, returns = maintenance.stopping_steps(context), maintenance.returning_steps(context)
        sysctls = kernel.rolling_steps(context)
        later = [steps for steps in (stops, sysctls, restarts, departures, returns) if steps]
        later += moving + replacements + patches
    elif can_repair and not (bring_up := list(BringUp(context, Joins()).steps_to_quorum())):
        members.require_majority([], members.revivable, "etcd has no leader")
    addons = AddonWork(request, context, goal.addon_contents)
    switches = network_move.rounds(context, final) if request.applies_file or request.goes_back else []
    return Work(goal, context, first, final, precautions.machines(context), bring_up, later, addons, switches)


def plan_of(
    work: Work, request: Request, transition: StageTransition | None, forecast: Sequence[list[Step]], *, settles: bool
) -> Plan:
    """`forecast` is what later stages will do. Unless the run `settles`, it ends with those."""
    desired, snapshot = work.goal.record, work.context.snapshot
    is_running = not work.is_empty or (desired.stage != Stage.SETTLED and not desired.awaiting_reinstall)
    machines, opening = work.machines, state_writes.copies(snapshot, work.first)
    if is_running and work.first != recording.recorded(snapshot):
        opening = _opening(work, request, transition, opening)
    if machines:
        # The baseline can refuse the change, and by then no machine may have been created.
        checks = [step for step in opening if isinstance(step, Baseline)]
        machines, opening = in_turn(checks, machines), [step for step in opening if step not in checks]
    # Nothing may depend on a record that a majority does not hold yet. Uploads depend on none.
    recorded = [step.key for step in opening]
    checked = [step.key for step in opening if step.harmless and not isinstance(step, Baseline)]
    steps, later = [step.waiting_for(checked if step.uploads else recorded) for step in work.bring_up], work.later
    if later and not (steps or machines):
        # Nothing changes before that round, so the hosts need not be observed again.
        steps, later = [step.waiting_for(recorded) for step in later[0]], later[1:]
    will_close = settles and is_running and not work.final.awaiting_reinstall
    # An add-on may be the pod network, which must be there for as long as a node uses it.
    is_leaving = desired.spec.network.cni == "none"
    last = (work.addons.steps, *work.network_move) if is_leaving else (*work.network_move, work.addons.steps)
    ending = [each for each in (*forecast, *((*last, _closing(work)) if will_close else ())) if each]
    if len(ending) == 1 and not (steps or machines) and desired == recording.recorded(snapshot):
        # The cluster was just observed to be in its desired state.
        rounds = [one_at_a_time(opening + ending[0])]
    else:
        rounds = [machines, opening + steps, *later, *ending]
    expected = {desired.awaiting_reinstall, *(work.first.fenced & request.fenced), *snapshot.in_maintenance}
    unreachable = [name for name in work.context.in_file if snapshot.is_unreachable(name) and name not in expected]
    return Plan(
        rounds=Plan.of(*rounds).rounds,
        unreachable=tuple((name, snapshot.unobserved[name].reason) for name in unreachable),
        pause=replacing.reinstall_advice(work.final) or _old_endpoint_advice(desired, snapshot),
        warnings=tuple(work.addons.warnings),
    )


def _opening(work: Work, request: Request, transition: StageTransition | None, copies: list[Step]) -> list[Step]:
    """The checks that can still refuse the change, and then the first write of the record."""
    snapshot, record = work.context.snapshot, work.first
    steps = copies + precautions.etcd_checks(work.context) + baseline(request, snapshot, work.goal)
    if snapshot.record is None:
        begin = state_writes.write(snapshot, record, "no host belongs to a cluster: bootstrap one")
    elif transition:
        steps, begin = in_turn(steps, one_at_a_time(transition.gates)), transition.write(snapshot, record)
    else:
        steps += upgrade.first_checks(work.context, work.goal.upgrade) if work.goal.upgrade else []
        begin = state_writes.write(snapshot, record, record.journal.history[-1].summary, "begun")
    return in_turn(steps, [begin])


def _bring_up(context: PlanContext, joining: Joins) -> tuple[list[Step], Record]:
    """Removing the dead member of a host that the file drops is already the point of no return."""
    steps, record = list(BringUp(context, joining).steps()), context.record
    for index, step in enumerate(steps):
        if isinstance(step, RemoveMember) and step.host in _undoable_losses(record):
            steps[index] = replace(step, point_of_no_return=True)
            return steps, recording.with_journal(record, past_return=True)
    return steps, record


def _departures(context: PlanContext, joining: Joins, record: Record) -> tuple[list[Step], Record]:
    """The steps, and `record` as they leave it."""
    snapshot, steps, removals = (
        context.snapshot,
        remove.drain_steps(context),
        list(remove.removal_steps(context, joining)),
    )
    if removals and record.journal.migration:
        steps.insert(0, migrate.VERIFY_FIRST)
    if _undoable_losses(record):
        record = recording.with_journal(record, past_return=True)
        mark = state_writes.write(snapshot, record, "from here on the change cannot be rolled back", "no-return")
        steps.append(precautions.point_of_no_return(mark))
    live = tuple(name for name in record.state_replicas if name in context.in_file or not snapshot.is_unreachable(name))
    for step in removals:
        if isinstance(step, ResetNode) and step.host in record.state_replicas and live != record.state_replicas:
            # Each reset takes a copy of the record away, and the unreachable replicas could outnumber the rest.
            record = record.model_copy(update={"state_replicas": live})
            reason = "dead control-plane nodes that have left no longer count towards the record's majority"
            steps.append(state_writes.write(snapshot, record, reason, "dead-nodes"))
        steps.append(step)
    unreachable = list(filter(snapshot.is_unreachable, context.departing))
    if (without := recording.without_departing(record, unreachable)) != record:
        reason = "the removed hosts and roles leave the record"
        if unreachable:
            reason += f"; {', '.join(unreachable)} cannot be reset, and is quarantined if it comes back"
        steps.append(state_writes.write(snapshot, without, reason, "departed"))
    return one_at_a_time(steps), without


def _undoable_losses(record: Record) -> list[str]:
    """The hosts that lose a role in this change, as long as the change can be rolled back."""
    journal = record.journal
    if journal.past_return or not (journal.previous and journal.changing_file):
        return []
    return recording.takes_away(journal.previous, record.spec)


def _closing(work: Work) -> list[Step]:
    context, record = work.context, work.final
    steps = [precautions.VERIFY, *remove.pruning_steps(context), *work.addons.pruning()]
    steps += [*state_disks.pruning_steps(context), *erasing_steps(record, context.snapshot)]
    for host in recording.due_for_deletion(record, context.snapshot):
        steps.append(DeleteMachine(host=host.name, reason="the cluster works without it", machine=host))
    settled = recording.settled(record, context.snapshot)
    return one_at_a_time([*steps, state_writes.write(context.snapshot, settled, "the change is complete")])


def without_idle_endpoints(goal: Goal, snapshot: Snapshot) -> Goal:
    """A former endpoint is served until its clients have left. Those of an external balancer cannot be counted."""
    former = () if goal.drop_old_endpoint else goal.record.journal.former_endpoints
    in_use = tuple(endpoint for endpoint in former if not endpoint.is_vip or _clients_at(snapshot, str(endpoint)))
    return replace(goal, record=recording.with_journal(goal.record, former_endpoints=in_use))


def _old_endpoint_advice(record: Record, snapshot: Snapshot) -> tuple[str, str] | None:
    for endpoint in record.journal.former_endpoints:
        if clients := _clients_at(snapshot, str(endpoint)):
            return (
                f"The old endpoint {endpoint} still has {clients} connections, and is kept for them.",
                "Give its clients a new `keelwright kubeconfig` and apply again, or pass --drop-old-endpoint.",
            )
    return None


def _clients_at(snapshot: Snapshot, endpoint: str) -> int:
    return sum(state.clients.get(endpoint, 0) for state in snapshot.hosts.values())
