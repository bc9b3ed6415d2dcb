"""The usual course of a run.

The rounds, each only if it has steps: machines; all that disturbs nothing; restarts; departures;
reboots and replacements; the proof.
"""

from collections.abc import Sequence
from dataclasses import replace

from keelwright.model.state.record import Record, Stage
from keelwright.model.state.snapshot import Snapshot, Unobserved
from keelwright.model.steps import (
    Baseline,
    DeleteMachine,
    Plan,
    RemoveMember,
    ResetNode,
    Step,
    Upload,
    Verify,
    WriteRecord,
)
from keelwright.plan import recording
from keelwright.plan.context import PlanContext
from keelwright.plan.operations import maintenance, upgrade
from keelwright.plan.phases import endpoints, precautions, state_disks, state_writes
from keelwright.plan.phases.addons import AddonWork
from keelwright.plan.phases.bring_up import BringUp
from keelwright.plan.phases.former_hosts import erasing_steps
from keelwright.plan.phases.join import Joins, joins
from keelwright.plan.phases.remove import emptying_steps, leaving_steps, pruning_steps
from keelwright.plan.phases.rolling_restart import rolling_steps
from keelwright.plan.request import Request
from keelwright.plan.sequence import in_turn, one_at_a_time
from keelwright.plan.stage_transition import StageTransition


class ReconcilePlan:
    def __init__(
        self, request: Request, snapshot: Snapshot, desired: Record, transition: StageTransition | None = None
    ) -> None:
        self._request, self.desired, self.snapshot, self._transition = request, desired, snapshot, transition
        self._current = snapshot.record.record if snapshot.record else None
        self._handed_back = maintenance.awaits_reinstall(desired)
        self._snapshot = snapshot = _leaving_out(snapshot, self._handed_back)
        self._record = recording.opened(desired, request, snapshot)
        self.context = context = PlanContext(self._record, snapshot)
        self._pause = endpoints.old_endpoint_advice(desired, snapshot)
        self._later: list[list[Step]] = []
        # The record as the later rounds leave it.
        self._final = self._record
        if self._handed_back and desired.journal.maintenance:
            self._pause = maintenance.reinstall_advice(self._handed_back, desired.journal.maintenance)
        if self._is_waiting_for_a_reinstall():
            self._quiet: list[Step] = []
        elif context.members.has_quorum or desired.stage == Stage.BOOTSTRAP:
            self._plan_with_quorum()
        else:
            self._quiet = list(BringUp(context, Joins()).steps_to_quorum())
            if not self._quiet:
                context.members.require_majority([], context.members.revivable, "etcd has no leader")
        # They come last, after all stages, and so hold none of those up.
        self._addons = AddonWork(request, context)
        self.is_converged = not (self._quiet or self._later or self._handed_back)
        self.has_work = bool(self._quiet or self._later or precautions.machines(context)) or desired != self._current
        self.has_work |= bool(self._addons.steps)

    def plan(self, onward: Sequence[list[Step]] = (), *, settles: bool = True) -> Plan:
        """`onward` is what later stages will do. Unless it `settles`, the run ends with those."""
        context = self.context
        machines = precautions.machines(context)
        is_unfinished = self.desired.stage != Stage.SETTLED and not self._handed_back
        is_running = self.has_work or is_unfinished
        opening = self._opening(is_running)
        if machines:
            # The baseline can refuse the change, and then no machine must have been made.
            first = [step for step in opening if isinstance(step, Baseline)]
            machines = in_turn(first, machines)
            opening = [step for step in opening if step not in first]
        # Nothing may depend on a record that a majority does not hold. Unpacked programs depend on none.
        recorded = [step.key for step in opening]
        checked = [step.key for step in opening if step.harmless and not isinstance(step, Baseline)]
        quiet = [step.waiting_for(checked if isinstance(step, Upload) else recorded) for step in self._quiet]
        later = list(self._later)
        if later and not (quiet or machines):
            # Nothing is changed that would need another look.
            quiet = [step.waiting_for(recorded) for step in later.pop(0)]
        will_close = settles and is_running and not maintenance.awaits_reinstall(self._final)
        last = (self._addons.steps, self._closing()) if will_close else ()
        ending = [steps for steps in (*onward, *last) if steps]
        if len(ending) == 1 and not (quiet or machines) and self.desired == self._current:
            # The cluster is as it should be, and was just seen to be.
            rounds = [one_at_a_time(opening + ending[0])]
        else:
            rounds = [machines, opening + quiet, *later, *ending]
        expected = {self._handed_back, *(self._record.fenced & self._request.fenced)}
        unreachable = [name for name in context.in_file if self._snapshot.is_unreachable(name) and name not in expected]
        return Plan(
            rounds=Plan.of(*rounds).rounds,
            unreachable=tuple((name, self._snapshot.unobserved[name].reason) for name in unreachable),
            pause=self._pause,
            warnings=tuple(self._addons.warnings),
        )

    def _is_waiting_for_a_reinstall(self) -> bool:
        """Without the host that was handed back there may be no etcd or no API, and so nothing to repair."""
        has_api = self.context.members.has_quorum and self._snapshot.kube is not None
        return self._handed_back is not None and not has_api

    def _plan_with_quorum(self) -> None:
        context = self.context
        joining = joins(context)
        self._quiet = list(BringUp(context, joining).steps())
        for index, step in enumerate(self._quiet):
            if isinstance(step, RemoveMember) and self._is_first_loss(step.host):
                self._quiet[index] = replace(step, point_of_no_return=True)
                self._final = self._record = recording.with_journal(self._record, past_return=True)
        self._later = [steps for steps in (rolling_steps(context), self._departures(joining)) if steps]
        self._later += self._maintenance()

    def _is_first_loss(self, host: str) -> bool:
        journal = self._record.journal
        if journal.past_return or not (journal.previous and journal.changing_file):
            return False
        return host in recording.takes_away(journal.previous, self._record.spec)

    def _departures(self, joining: Joins) -> list[Step]:
        context = self.context
        steps = emptying_steps(context)
        leaving = list(leaving_steps(context, joining))
        if leaving and self._record.journal.migration:
            steps.insert(0, Verify(reason="the old members are retired only once the new store is proved"))
        if any(self._is_first_loss(name) for name in self._losers()):
            self._final = recording.with_journal(self._final, past_return=True)
            mark = self._write(self._final, "from here on the change cannot be rolled back", "no-return")
            steps.append(precautions.point_of_no_return(mark))
        for step in leaving:
            if isinstance(step, ResetNode) and step.host in self._final.state_replicas:
                steps += self._without_unreachable_replicas()
            steps.append(step)
        unreachable = [name for name in context.departing if self._snapshot.is_unreachable(name)]
        if (without := recording.without_departing(self._final, unreachable)) != self._final:
            self._final = without
            reason = "what has left is forgotten"
            if unreachable:
                reason += f"; {', '.join(unreachable)} cannot be cleared, and is quarantined if it comes back"
            steps.append(self._write(without, reason, "departed"))
        return one_at_a_time(steps)

    def _without_unreachable_replicas(self) -> list[Step]:
        """Each master that is cleared takes a copy of the record along, and silent ones could outnumber the rest."""
        before = self._final
        state_replicas = tuple(
            name
            for name in before.state_replicas
            if name in self.context.in_file or not self._snapshot.is_unreachable(name)
        )
        if state_replicas == before.state_replicas:
            return []
        self._final = before.model_copy(update={"state_replicas": state_replicas})
        return [self._write(self._final, "masters that are dead and have left no longer count", "dead-masters")]

    def _losers(self) -> list[str]:
        previous = self._record.journal.previous
        return recording.takes_away(previous, self._record.spec)[:1] if previous else []

    def _maintenance(self) -> list[list[Step]]:
        work = maintenance.due(self.context)
        if work is None or work.handed_back:
            return []
        rounds = [list(maintenance.maintenance_steps(self.context, work, name)) for name in work.hosts]
        if work.kind == "replace" and self._record.spec.provider.type == "ssh":
            name = next(iter(work.hosts))
            self._pause = maintenance.reinstall_advice(name, work)
            self._final = recording.with_journal(self._final, maintenance=work.model_copy(update={"handed_back": True}))
            rounds = [[*rounds[0], self._write(self._final, f"{name} is ready to be reinstalled", "handed-back")]]
        else:
            self._final = recording.with_journal(self._final, maintenance=None)
        return [one_at_a_time(steps) for steps in rounds]

    def _opening(self, is_running: bool) -> list[Step]:
        snapshot = self._snapshot
        steps = state_writes.copies(snapshot, self._record)
        if is_running and self._record != self._current:
            steps += precautions.of_change(self.context) + precautions.baseline(self._request, snapshot, self.desired)
            if self._current is None:
                begin = self._write(self._record, "no host belongs to a cluster: found one")
            elif transition := self._transition:
                steps = in_turn(steps, one_at_a_time(transition.gates))
                begin = self._write(self._record, transition.reason, transition.name)
                begin = replace(begin, point_of_no_return=transition.is_past_return)
            else:
                steps += upgrade.first_checks(self.context, self._request)
                begin = self._write(self._record, self._record.journal.history[-1].summary, "begun")
            steps = in_turn(steps, [begin])
        return steps

    def _closing(self) -> list[Step]:
        steps: list[Step] = [Verify(reason="every change is proved by behaviour"), *pruning_steps(self.context)]
        steps += self._addons.pruning()
        steps += state_disks.tidying(self.context)
        steps += erasing_steps(self._final, self._snapshot)
        if self._final.spec.provider.type != "ssh":
            reason = "the cluster works without it"
            steps += [
                DeleteMachine(host=host.name, reason=reason, machine=host) for host in self._final.journal.departed
            ]
        done = self._write(recording.settled(self._final, self._snapshot), "the change is complete")
        return one_at_a_time([*steps, done])

    def _write(self, record: Record, reason: str, label: str = "") -> WriteRecord:
        return state_writes.write(self._snapshot, record, reason, label)


def _leaving_out(snapshot: Snapshot, name: str | None) -> Snapshot:
    if name is None:
        return snapshot
    hosts = {other: state for other, state in snapshot.hosts.items() if other != name}
    return replace(
        snapshot, hosts=hosts, unobserved={**snapshot.unobserved, name: Unobserved("it waits to be reinstalled")}
    )
