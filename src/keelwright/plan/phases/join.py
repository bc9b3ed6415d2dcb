"""Changes to etcd's membership that take no working member away: clearing out the dead, and joining."""

from dataclasses import dataclass, field

from keelwright.errors import RefusedError
from keelwright.model.state.member_names import component_of, host_of
from keelwright.model.steps import (
    AddLearner,
    Deliver,
    Enroll,
    Guard,
    Promote,
    RemoveMember,
    Restart,
    SetAsideEtcd,
    SnapshotEtcd,
    Start,
    Step,
    WriteFiles,
)
from keelwright.plan.context import Situation
from keelwright.plan.phases.handover import holds_vip
from keelwright.plan.sequence import one_at_a_time


@dataclass(frozen=True)
class Joins:
    steps: tuple[Step, ...] = ()
    # By seat: the key of the step after which its member may start.
    gates: dict[str, str] = field(default_factory=dict)


def joins(situation: Situation) -> Joins:
    members = situation.members
    if not members.has_quorum:
        return Joins()
    dead = [seat for seat in sorted(members.listed) if _is_dead(situation, seat)]
    voters = [seat for seat in members.voters if seat not in dead]
    healthy = [seat for seat in voters if members.has_data(seat)]
    steps: list[Step] = [removal(situation, seat, _cause_of_death(situation, seat), tuple(healthy)) for seat in dead]
    if dead:
        members.require_majority(healthy, voters, f"Removing {', '.join(dead)} would cost etcd its quorum")

    learners = [seat for seat, member in members.listed.items() if member.learner and seat not in dead]
    joiners = [seat for seat in members.wanted if situation.must_join(seat) and seat not in learners]
    gates = {}
    # etcd takes one learner at a time, so one that is half way goes first.
    for seat in learners + joiners:
        _require_room(situation, seat, healthy, voters)
        steps += _admission(situation, seat, healthy, is_listed=seat in learners)
        if situation.must_join(seat):
            gates[seat] = AddLearner.key_at(seat)
        voters, healthy = [*voters, seat], [*healthy, seat]
    if not steps:
        return Joins()
    first = one_at_a_time([snapshot_step(situation, required=not dead), *steps])
    # Members that are merely stopped come back first: etcd changes its membership only when all is well.
    risen = frozenset(key for seat in members.voters if seat not in gates for key in _risers(seat))
    return Joins((first[0].waiting_for(risen), *first[1:]), gates)


def snapshot_step(situation: Situation, *, required: bool) -> SnapshotEtcd:
    members = situation.members

    def unfitness(seat: str) -> tuple[bool | str, ...]:
        # The endpoint's clients are served by the VIP holder's own member, and all writes by the leader.
        serves_clients = members.is_seen(seat) and holds_vip(situation, host_of(seat))
        return not members.is_up(seat), seat not in members.wanted, serves_clients, seat == members.leader, seat

    seat = min(members.voters, key=unfitness)
    reason = "etcd's membership is about to change"
    return SnapshotEtcd(host=host_of(seat), component=component_of(seat), reason=reason, required=required)


def removal(
    situation: Situation, seat: str, reason: str, voters: tuple[str, ...], guard: Guard | None = None
) -> RemoveMember:
    member = situation.members.listed[seat]
    return RemoveMember(
        host=host_of(seat),
        component=component_of(seat),
        reason=reason,
        address=member.address,
        member_id=member.id,
        voters=voters,
        guard=guard,
    )


def _risers(seat: str) -> list[str]:
    return [kind.key_of(host_of(seat), component_of(seat)) for kind in (Start, Restart)]


def _is_dead(situation: Situation, seat: str) -> bool:
    """A member that holds nothing of value, and that keeps etcd from taking another."""
    members = situation.members
    is_learner = members.listed[seat].learner
    if seat in members.wanted:
        is_unborn_voter = situation.must_join(seat) and not is_learner
        return members.is_lost(seat) or is_unborn_voter or (is_learner and not members.is_seen(seat))
    if host_of(seat) not in situation.record.hosts and not is_learner:
        raise RefusedError(
            f"etcd has a voter at {seat}, which is no host of this cluster.",
            "Add that machine to the file, or remove the member with etcdctl.",
            code="unknown-member",
        )
    return is_learner or not (members.has_data(seat) and members.unit(seat).running)


def _cause_of_death(situation: Situation, seat: str) -> str:
    return "it has lost its data" if situation.members.is_lost(seat) else "it does not run, and cannot stay"


def _require_room(situation: Situation, seat: str, healthy: list[str], voters: list[str]) -> None:
    """With every voter healthy, a majority is left even if the newcomer fails, unless there is only one."""
    if unhealthy := [voter for voter in voters if voter not in healthy and situation.members.is_silent(voter)]:
        raise RefusedError(
            f"{seat} cannot join etcd while a voter is missing. {situation.members.ailments(unhealthy)}",
            "Bring that member back, or take it out of the file if it is dead for good.",
            code="quorum",
        )


def _admission(situation: Situation, seat: str, voters: list[str], *, is_listed: bool) -> list[Step]:
    name, component, asked = host_of(seat), component_of(seat), tuple(voters)
    state, address = situation.hosts[name], situation.blueprint.address_of(seat)
    steps: list[Step] = []
    if situation.must_join(seat):
        if component in state.etcd_data or state.unit(component).manifest:
            reason, uid = "what etcd left there belongs to no member", situation.record.hosts[name].uid
            aside = SetAsideEtcd(host=name, component=component, reason=reason, host_uid=uid)
            steps.append(aside.waiting_for({Enroll.key_of(name)}))
        prepared = {Enroll.key_of(name), WriteFiles.key_of(name)}
        prepared |= {Deliver.key_of(name, str(each)) for each in situation.drift(name, component).artifacts}
        reason = "it is a learner that has not started" if is_listed else "it is no member"
        addition = AddLearner(host=name, component=component, reason=reason, address=address, voters=asked)
        steps.append(addition.waiting_for(prepared))
    reason = "it should vote once it has caught up"
    if len(voters) == 1:
        reason += "; two voters need each other until a third has joined"
    promotion = Promote(host=name, component=component, reason=reason, address=address, voters=asked)
    return [*steps, promotion.waiting_for(_risers(seat))]
