"""From a request and a snapshot to a plan. Resuming is planning again.

The rounds, each only if it has steps: machines; all that disturbs nothing; restarts; departures;
reboots and replacements; the proof.
"""

from dataclasses import replace

from keelwright.model.record import Record, Stage
from keelwright.model.snapshot import Snapshot, Unseen
from keelwright.model.steps import (
    Baseline,
    CopyRecord,
    CreateMachine,
    DeleteMachine,
    Deliver,
    Dismantle,
    Plan,
    RemoveMember,
    Step,
    Verify,
    WriteRecord,
)
from keelwright.plan import maintenance, recording, refusals
from keelwright.plan.bring_up import BringUp
from keelwright.plan.joining import Joins, joins
from keelwright.plan.leaving import emptying_steps, leaving_steps
from keelwright.plan.request import Request
from keelwright.plan.rolling import rolling_steps
from keelwright.plan.sequence import one_at_a_time
from keelwright.plan.situation import Situation


def plan(request: Request, snapshot: Snapshot) -> Plan:
    """Raises RefusedError when no safe plan exists."""
    refusals.require_one_cluster(request.spec, snapshot)
    if reattaching := _reattachments(request, snapshot):
        # Nothing can be judged until it is known what is on those disks.
        return Plan((reattaching, (Verify(reason="every change is proved by behaviour"),)))
    current = snapshot.record.record if snapshot.record else None
    if current is None or current.stage == Stage.FOUNDING:
        refusals.require_founding_is_safe(request.spec, snapshot)
    wished = maintenance.with_maintenance(recording.wished_record(request, current), request, snapshot)
    if current:
        wished = recording.with_stamped_uids(wished, current, snapshot)
        refusals.require_record_majority(current, snapshot, request.fenced)
        refusals.require_permitted_change(current, wished)
        refusals.require_newcomers_answer(current, wished, snapshot)
        refusals.require_leavers_can_be_cleared(wished, snapshot)
    refusals.require_fit_hosts(wished.spec, snapshot)

    planner = _Planner(request, snapshot, wished)
    if not planner.has_work and (fewer := _without_idle_doors(wished, request, snapshot)) != wished:
        planner = _Planner(request, snapshot, fewer)
    return planner.plan()


class _Planner:
    def __init__(self, request: Request, snapshot: Snapshot, wished: Record) -> None:
        self._request, self._wished = request, wished
        self._current = snapshot.record.record if snapshot.record else None
        self._handed_back = maintenance.awaits_reinstall(wished)
        self._snapshot = snapshot = _leaving_out(snapshot, self._handed_back)
        self._record = recording.opened(wished, request, snapshot)
        self._situation = situation = Situation(self._record, snapshot)
        self._pause = _old_endpoint_advice(wished, snapshot)
        self._later: list[list[Step]] = []
        # The record as the later rounds leave it.
        self._final = self._record
        if self._handed_back and wished.journal.maintenance:
            self._pause = maintenance.reinstall_advice(self._handed_back, wished.journal.maintenance)
        if self._is_waiting_for_a_reinstall():
            self._quiet: list[Step] = []
        elif situation.members.has_quorum or wished.stage == Stage.FOUNDING:
            self._plan_with_quorum()
        else:
            self._quiet = list(BringUp(situation, Joins()).steps_to_quorum())
            if not self._quiet:
                situation.members.require_majority([], situation.members.revivable, "etcd has no leader")
        self.has_work = bool(self._quiet or self._later) or wished != self._current

    def plan(self) -> Plan:
        situation, provider = self._situation, self._record.spec.provider
        machines: list[Step] = [
            CreateMachine(host=name, reason="it does not exist", machine=situation.in_file[name], image=provider.image)
            for name in situation.absent
        ]
        is_unfinished = self._wished.stage != Stage.SETTLED and not self._handed_back
        is_running = self.has_work or is_unfinished
        opening = self._opening(is_running)
        if machines and self._request.spec.verify.commands:
            # The user's checks can refuse the change, and then no machine must have been made.
            first = [step for step in opening if isinstance(step, Baseline)]
            machines = [*first, *(step.waiting_for(each.key for each in first) for step in machines)]
            opening = [step for step in opening if step not in first]
        # Nothing may depend on a record that a majority does not hold. Unpacked programs depend on none.
        recorded = [step.key for step in opening]
        quiet = [step if isinstance(step, Deliver) else step.waiting_for(recorded) for step in self._quiet]
        closing = self._closing() if is_running and not maintenance.awaits_reinstall(self._final) else []
        if closing and not (quiet or self._later or machines) and self._wished == self._current:
            # The cluster is as it should be, and was just seen to be.
            rounds = [one_at_a_time(opening + closing)]
        else:
            rounds = [machines, opening + quiet, *self._later, closing]
        silent = [name for name in situation.in_file if self._snapshot.is_silent(name) and name != self._handed_back]
        return Plan(
            rounds=tuple(tuple(steps) for steps in rounds if steps),
            unreachable=tuple((name, self._snapshot.unseen[name].reason) for name in silent),
            pause=self._pause,
        )

    def _is_waiting_for_a_reinstall(self) -> bool:
        """Without the host that was handed back there may be no etcd or no API, and so nothing to repair."""
        has_api = self._situation.members.has_quorum and self._snapshot.kube is not None
        return self._handed_back is not None and not has_api

    def _plan_with_quorum(self) -> None:
        situation = self._situation
        joining = joins(situation)
        self._quiet = list(BringUp(situation, joining).steps())
        for index, step in enumerate(self._quiet):
            if isinstance(step, RemoveMember) and self._is_first_loss(step.host):
                self._quiet[index] = replace(step, point_of_no_return=True)
                self._final = self._record = recording.with_journal(self._record, past_return=True)
        self._later = [steps for steps in (rolling_steps(situation), self._departures(joining)) if steps]
        self._later += self._maintenance()

    def _is_first_loss(self, host: str) -> bool:
        journal = self._record.journal
        if journal.past_return or not (journal.previous and journal.changing_file):
            return False
        return host in recording.takes_away(journal.previous, self._record.spec)

    def _departures(self, joining: Joins) -> list[Step]:
        situation = self._situation
        steps = emptying_steps(situation)
        if any(self._is_first_loss(name) for name in self._losers()):
            self._final = recording.with_journal(self._final, past_return=True)
            mark = self._write(self._final, "from here on the change cannot be rolled back", "no-return")
            steps.append(replace(mark, point_of_no_return=True))
        for step in leaving_steps(situation, joining):
            if isinstance(step, Dismantle) and step.host in self._final.keepers:
                steps += self._without_silent_keepers()
            steps.append(step)
        if (without := recording.without_leavers(self._final)) != self._final:
            self._final = without
            reason = "what has left is forgotten"
            if silent := [name for name in situation.leavers if self._snapshot.is_silent(name)]:
                reason += f"; wipe {', '.join(silent)} before it is powered on again, since it cannot be cleared"
            steps.append(self._write(without, reason, "departed"))
        return one_at_a_time(steps)

    def _without_silent_keepers(self) -> list[Step]:
        """Each master that is cleared takes a copy of the record along, and silent ones could outnumber the rest."""
        before = self._final
        keepers = tuple(
            name for name in before.keepers if name in self._situation.in_file or not self._snapshot.is_silent(name)
        )
        if keepers == before.keepers:
            return []
        self._final = before.model_copy(update={"keepers": keepers})
        return [self._write(self._final, "masters that are dead and have left no longer count", "dead-masters")]

    def _losers(self) -> list[str]:
        previous = self._record.journal.previous
        return recording.takes_away(previous, self._record.spec)[:1] if previous else []

    def _maintenance(self) -> list[list[Step]]:
        work = maintenance.due(self._situation)
        if work is None or work.handed_back:
            return []
        rounds = [list(maintenance.maintenance_steps(self._situation, work, name)) for name in work.hosts]
        if work.kind == "replace" and self._record.spec.provider.type == "ssh":
            name = next(iter(work.hosts))
            self._pause = maintenance.reinstall_advice(name, work)
            self._final = recording.with_journal(self._final, maintenance=work.model_copy(update={"handed_back": True}))
            rounds = [[*rounds[0], self._write(self._final, f"{name} is ready to be reinstalled", "handed-back")]]
        else:
            self._final = recording.with_journal(self._final, maintenance=None)
        return [one_at_a_time(steps) for steps in rounds]

    def _opening(self, is_running: bool) -> list[Step]:
        sealed, hosts = self._snapshot.record, self._situation.hosts
        if sealed is None:
            return [self._write(self._record, "no host belongs to a cluster: found one")]
        # The newest copy may be on a minority, and nothing may be built on it until it is on a majority.
        steps: list[Step] = [
            CopyRecord(host=name, reason="its copy of the record is missing or old")
            for name in self._holders(sealed.record)
            if (copy := hosts[name].record) is None or copy.checksum != sealed.checksum
        ]
        if is_running and self._record != sealed.record:
            if self._needs_baseline():
                is_forward = self._request.command != "rollback"
                steps.append(Baseline(reason="the change is judged against it", with_user_checks=is_forward))
            reason = self._record.journal.history[-1].summary
            steps.append(self._write(self._record, reason, "begun").waiting_for(step.key for step in steps))
        return steps

    def _needs_baseline(self) -> bool:
        """Of a cluster that seems to work, before it is changed on purpose. A repair needs none."""
        current, snapshot = self._current, self._snapshot
        if current is None or current.stage != Stage.SETTLED:
            return False
        states = [snapshot.hosts.get(name) for name in current.hosts]
        units = [unit for state in states if state for unit in state.units.values() if unit.manifest]
        is_whole = all(state and state.identity and state.files for state in states)
        return self._wished != current and is_whole and all(unit.ready for unit in units)

    def _closing(self) -> list[Step]:
        steps: list[Step] = [Verify(reason="every change is proved by behaviour")]
        if self._final.spec.provider.type != "ssh":
            reason = "the cluster works without it"
            steps += [
                DeleteMachine(host=host.name, reason=reason, machine=host) for host in self._final.journal.departed
            ]
        done = self._write(recording.settled(self._final, self._snapshot), "the change is complete")
        return one_at_a_time([*steps, done])

    def _write(self, record: Record, reason: str, label: str = "") -> WriteRecord:
        return WriteRecord(reason=reason, record=record, holders=self._holders(record), label=label)

    def _holders(self, record: Record) -> tuple[str, ...]:
        """A master that is leaving and has been cleared is not given the keys again."""
        hosts, staying = self._situation.hosts, self._situation.staying
        return tuple(name for name in record.keepers if name in staying or (name in hosts and hosts[name].record))


def _reattachments(request: Request, snapshot: Snapshot) -> tuple[Step, ...]:
    spec = snapshot.record.record.spec if snapshot.record and request.command != "apply" else request.spec
    return tuple(
        CreateMachine(host=host.name, reason="only its state disk exists", machine=host, image=spec.provider.image)
        for host in spec.sorted_hosts
        if host.name in snapshot.unseen and snapshot.unseen[host.name].has_disk
    )


def _leaving_out(snapshot: Snapshot, name: str | None) -> Snapshot:
    if name is None:
        return snapshot
    hosts = {other: state for other, state in snapshot.hosts.items() if other != name}
    return replace(snapshot, hosts=hosts, unseen={**snapshot.unseen, name: Unseen("it waits to be reinstalled")})


def _clients_at(snapshot: Snapshot, address: str, port: int) -> int:
    return sum(state.clients.get(f"{address}:{port}", 0) for state in snapshot.hosts.values())


def _without_idle_doors(record: Record, request: Request, snapshot: Snapshot) -> Record:
    """The clients of somebody else's balancer cannot be seen, so its name is kept until told otherwise."""
    in_use = tuple(
        door
        for door in record.journal.former_doors
        if not request.drop_old_endpoint and (not door.is_vip or _clients_at(snapshot, door.address, door.port))
    )
    return recording.with_journal(record, former_doors=in_use)


def _old_endpoint_advice(record: Record, snapshot: Snapshot) -> tuple[str, str] | None:
    for door in record.journal.former_doors:
        if clients := _clients_at(snapshot, door.address, door.port):
            return (
                f"The old endpoint {door.address}:{door.port} still has {clients} connections, and is kept for them.",
                "Give its clients a new `keelwright kubeconfig` and apply again, or pass --drop-old-endpoint.",
            )
    return None
