"""Taking a damaged member out of etcd before anything else is done. It then joins again like a blank one."""

from dataclasses import dataclass, replace

from keelwright.errors import RefusedError
from keelwright.model.state.etcd_damage import CORRUPT, UNDECIDED_REMEDY, Evidence, undecided_message
from keelwright.model.state.member_names import component_of, host_of
from keelwright.model.state.record import Record, Stage
from keelwright.model.state.snapshot import EtcdState, Snapshot
from keelwright.model.steps import AddLearner, ForbidEmptyStart, Promote, RemoveMember, SetAsideEtcd, Start, Step, Stop
from keelwright.model.steps.etcd import ClearCorruptAlarm
from keelwright.plan.context import Situation
from keelwright.plan.phases import state_writes
from keelwright.plan.phases.join import removal
from keelwright.plan.sequence import in_turn, one_at_a_time


@dataclass(frozen=True)
class Repair:
    steps: tuple[Step, ...]
    # What the next look should see, from which the rest of the plan is forecast.
    expected: Snapshot


def member_repair(current: Record, snapshot: Snapshot) -> Repair | None:
    """None if there is nothing to do, or if the quorum must come back first."""
    etcd = snapshot.etcd
    is_suspect = etcd.evidence.differences or etcd.evidence.unreadable or CORRUPT in etcd.alarms
    is_ours = not (current.spec.etcd.external or current.shares_hosts_with_kubeadm or current.stage == Stage.FOUNDING)
    if not (is_suspect and is_ours):
        return None
    situation = Situation(current, snapshot)
    members = situation.members
    damaged = {seat: cause for seat, cause in etcd.damaged.items() if seat in members.listed}
    if members.has_quorum and etcd.evidence.has_majority(len(members.voters)):
        steps, removed = _by_the_majority(situation, damaged), set(damaged)
    else:
        steps, removed = _towards_a_majority(situation, damaged), set()
    if not steps:
        return None
    return Repair(tuple(in_turn(state_writes.copies(snapshot, current), steps)), _without(situation, removed))


def with_rejoining(repair: Repair, current: Record, snapshot: Snapshot) -> Repair:
    """In one go, for a change that would otherwise be refused over the missing member."""
    situation, etcd = Situation(current, snapshot), snapshot.etcd
    members, voters = situation.members, tuple(sorted(etcd.evidence.agreeing))
    removed = [step.seat for step in repair.steps if isinstance(step, RemoveMember)]
    if not removed or {*voters, *removed} != set(members.wanted):
        return repair
    steps: list[Step] = []
    for seat in removed:
        host, component, address = host_of(seat), component_of(seat), situation.blueprint.address_of(seat)
        reason, uid = "it is rebuilt from the others", current.hosts[host].uid
        steps += [
            SetAsideEtcd(host=host, component=component, reason=reason, host_uid=uid),
            AddLearner(host=host, component=component, reason=reason, address=address, voters=voters),
            Start(host=host, component=component, reason=reason),
            Promote(host=host, component=component, reason=reason, address=address, voters=voters),
            ForbidEmptyStart(host=host, component=component, reason=reason),
        ]
    return Repair(tuple(in_turn(repair.steps, one_at_a_time(steps))), _without(situation, set()))


def _by_the_majority(situation: Situation, damaged: dict[str, str]) -> list[Step]:
    etcd = situation.snapshot.etcd
    sound = tuple(sorted(etcd.evidence.agreeing))
    steps: list[Step] = []
    for seat, cause in damaged.items():
        if seat in etcd.statuses:
            steps.append(_stop(seat, cause))
        steps.append(removal(situation, seat, cause, sound))
    if CORRUPT in etcd.alarms:
        reason = f"{', '.join(sound)} hold the same data, and etcd takes no writes until the alarm is cleared"
        steps.append(ClearCorruptAlarm(reason=reason, voters=sound))
    return one_at_a_time(steps)


def _towards_a_majority(situation: Situation, damaged: dict[str, str]) -> list[Step]:
    """Nothing is removed. etcd refuses to start beside a member whose data differs, even if that is the bad one."""
    etcd, members = situation.snapshot.etcd, situation.members
    down = [seat for seat in members.voters if members.has_data(seat) and seat not in {*etcd.statuses, *damaged}]
    in_the_way = [_stop(seat, cause, outage=True) for seat, cause in damaged.items() if seat in etcd.statuses]
    untried = down if in_the_way else [seat for seat in down if not etcd.evidence.opponents(seat)]
    if untried:
        reason = "a majority must show whose data is sound"
        starts = [Start(host=host_of(seat), component=component_of(seat), reason=reason) for seat in untried]
        return in_turn(one_at_a_time(in_the_way), starts)
    if undecided := etcd.undecided:
        raise RefusedError(f"Nothing can be changed: {undecided_message(undecided)}.", UNDECIDED_REMEDY, code="damaged")
    if members.has_quorum:
        found = "; ".join(f"{seat}: {cause}" for seat, cause in damaged.items()) or f"it has raised {CORRUPT}"
        raise RefusedError(
            f"etcd is damaged, and no majority of its members could be seen to hold the same data. {found}.",
            UNDECIDED_REMEDY,
            code="damaged",
        )
    return []


def _stop(seat: str, cause: str, *, outage: bool = False) -> Step:
    return Stop(host=host_of(seat), component=component_of(seat), reason=cause, for_good=False, outage=outage)


def _without(situation: Situation, removed: set[str]) -> Snapshot:
    etcd = situation.snapshot.etcd
    gone = {situation.members.listed[seat].id for seat in removed}
    listed = tuple(member for member in etcd.members or () if member.id not in gone)
    statuses = {
        seat: replace(status, alarms=tuple(alarm for alarm in status.alarms if alarm != CORRUPT))
        for seat, status in etcd.statuses.items()
        if seat not in removed
    }
    return replace(situation.snapshot, etcd=EtcdState(listed, statuses, Evidence(etcd.evidence.agreeing)))
