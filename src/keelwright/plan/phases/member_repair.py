"""Taking a damaged member out of etcd before anything else is done. It then joins again like a blank one."""

from dataclasses import dataclass, replace

from keelwright.errors import Code, RefusedError
from keelwright.model.state.etcd_damage import CORRUPT, UNDECIDED_REMEDY, Evidence, undecided_message
from keelwright.model.state.member_names import component_of, host_of
from keelwright.model.state.record import Record, Stage
from keelwright.model.state.snapshot import EtcdState, Snapshot
from keelwright.model.steps import (
    AddLearner,
    ForbidEmptyStart,
    MembersHaveLeader,
    Promote,
    RemoveMember,
    SetAsideEtcd,
    Start,
    Step,
    Stop,
)
from keelwright.model.steps.etcd import ClearCorruptAlarm
from keelwright.plan.checks.refusals import majority
from keelwright.plan.context import PlanContext
from keelwright.plan.phases import state_writes
from keelwright.plan.phases.join import removal
from keelwright.plan.sequence import in_turn, one_at_a_time


@dataclass(frozen=True)
class Repair:
    steps: tuple[Step, ...]
    # What the next observation should show, from which the rest of the plan is forecast.
    expected: Snapshot


def member_repair(current: Record, snapshot: Snapshot) -> Repair | None:
    """None if there is nothing to do, or if the quorum must come back first."""
    etcd = snapshot.etcd
    is_suspect = etcd.evidence.differences or etcd.evidence.unreadable or CORRUPT in etcd.alarms
    is_ours = not (current.spec.etcd.external or current.shares_hosts_with_kubeadm or current.stage == Stage.BOOTSTRAP)
    if not (is_suspect and is_ours):
        return None
    context = PlanContext(current, snapshot)
    members = context.members
    damaged = {member: cause for member, cause in etcd.damaged.items() if member in members.listed}
    if members.has_quorum and etcd.evidence.has_majority(len(members.voters)):
        steps, removed = _by_the_majority(context, damaged), set(damaged)
    else:
        steps, removed = _towards_a_majority(context, damaged), set()
    if not steps:
        return None
    return Repair(tuple(in_turn(state_writes.copies(snapshot, current), steps)), _without(context, removed))


def with_rejoining(repair: Repair, current: Record, snapshot: Snapshot) -> Repair:
    """In one go, for a change that would otherwise be refused over the missing member."""
    context, etcd = PlanContext(current, snapshot), snapshot.etcd
    members, voters = context.members, tuple(sorted(etcd.evidence.agreeing))
    removed = [step.member_name for step in repair.steps if isinstance(step, RemoveMember)]
    if not removed or {*voters, *removed} != set(members.wanted):
        return repair
    steps: list[Step] = []
    for member in removed:
        host, component, address = host_of(member), component_of(member), context.render_context.address_of(member)
        reason, uid = "it is rebuilt from the others", current.hosts[host].uid
        steps += [
            SetAsideEtcd(host=host, component=component, reason=reason, host_uid=uid),
            AddLearner(host=host, component=component, reason=reason, address=address, voters=voters),
            Start(host=host, component=component, reason=reason),
            Promote(host=host, component=component, reason=reason, address=address, voters=voters),
            ForbidEmptyStart(host=host, component=component, reason=reason),
        ]
    return Repair(tuple(in_turn(repair.steps, one_at_a_time(steps))), _without(context, set()))


def _by_the_majority(context: PlanContext, damaged: dict[str, str]) -> list[Step]:
    etcd = context.snapshot.etcd
    sound = tuple(sorted(etcd.evidence.agreeing))
    guard = MembersHaveLeader(sound, majority(len(context.members.voters)))
    steps: list[Step] = []
    for member, cause in damaged.items():
        if member in etcd.statuses:
            steps.append(replace(_stop(member, cause), guard=guard))
        steps.append(removal(context, member, cause, sound))
    if CORRUPT in etcd.alarms:
        reason = f"{', '.join(sound)} hold the same data, and etcd takes no writes until the alarm is cleared"
        steps.append(ClearCorruptAlarm(reason=reason, voters=sound))
    return one_at_a_time(steps)


def _towards_a_majority(context: PlanContext, damaged: dict[str, str]) -> list[Step]:
    """Nothing is removed. etcd refuses to start beside a member whose data differs, even if that is the bad one."""
    etcd, members = context.snapshot.etcd, context.members
    down = [
        member for member in members.voters if members.has_data(member) and member not in {*etcd.statuses, *damaged}
    ]
    in_the_way = [_stop(member, cause, outage=True) for member, cause in damaged.items() if member in etcd.statuses]
    untried = down if in_the_way else [member for member in down if not etcd.evidence.opponents(member)]
    if untried:
        reason = "a majority must show whose data is intact"
        starts = [Start(host=host_of(member), component=component_of(member), reason=reason) for member in untried]
        return in_turn(one_at_a_time(in_the_way), starts)
    if undecided := etcd.undecided:
        raise RefusedError(
            f"Nothing can be changed: {undecided_message(undecided)}.", UNDECIDED_REMEDY, code=Code.DAMAGED
        )
    if members.has_quorum:
        found = "; ".join(f"{member}: {cause}" for member, cause in damaged.items()) or f"it has raised {CORRUPT}"
        raise RefusedError(
            f"etcd is damaged, and no majority of its members could be seen to hold the same data. {found}.",
            UNDECIDED_REMEDY,
            code=Code.DAMAGED,
        )
    return []


def _stop(member: str, cause: str, *, outage: bool = False) -> Step:
    return Stop(host=host_of(member), component=component_of(member), reason=cause, for_good=False, outage=outage)


def _without(context: PlanContext, removed: set[str]) -> Snapshot:
    etcd = context.snapshot.etcd
    gone = {context.members.listed[name].id for name in removed}
    listed = tuple(member for member in etcd.members or () if member.id not in gone)
    statuses = {
        name: replace(status, alarms=tuple(alarm for alarm in status.alarms if alarm != CORRUPT))
        for name, status in etcd.statuses.items()
        if name not in removed
    }
    return replace(context.snapshot, etcd=EtcdState(listed, statuses, Evidence(etcd.evidence.agreeing)))
