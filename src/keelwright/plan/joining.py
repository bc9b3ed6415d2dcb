"""Changes to etcd's membership that take no working member away: clearing out the dead, and joining."""

from dataclasses import dataclass, field

from keelwright.errors import RefusedError
from keelwright.model.services import ETCD
from keelwright.model.steps import (
    AddLearner,
    Deliver,
    Enroll,
    Promote,
    RemoveMember,
    Restart,
    SetAsideEtcd,
    SnapshotEtcd,
    Start,
    Step,
    WriteFiles,
)
from keelwright.plan.sequence import one_at_a_time
from keelwright.plan.situation import Situation


@dataclass(frozen=True)
class Joins:
    steps: tuple[Step, ...] = ()
    # By host: the key of the step after which its etcd may start.
    gates: dict[str, str] = field(default_factory=dict)


def joins(situation: Situation) -> Joins:
    members = situation.members
    if not members.has_quorum:
        return Joins()
    dead = [name for name in sorted(members.listed) if _is_dead(situation, name)]
    voters = [name for name in members.voters if name not in dead]
    healthy = [name for name in voters if members.has_data(name)]
    steps: list[Step] = [_removal(situation, name, healthy) for name in dead]
    if dead:
        members.require_majority(healthy, voters, f"Removing {', '.join(dead)} would cost etcd its quorum")

    learners = [name for name, member in members.listed.items() if member.learner and name not in dead]
    joiners = [name for name in members.wanted if situation.must_join(name) and name not in learners]
    gates = {}
    # etcd takes one learner at a time, so one that is half way goes first.
    for name in learners + joiners:
        _require_room(situation, name, healthy, voters)
        steps += _admission(situation, name, healthy, is_listed=name in learners)
        if situation.must_join(name):
            gates[name] = AddLearner.key_of(name)
        voters, healthy = [*voters, name], [*healthy, name]
    if not steps:
        return Joins()
    first = one_at_a_time([snapshot_step(situation, required=not dead), *steps])
    # Members that are merely stopped come back first: etcd changes its membership only when all is well.
    risen = frozenset(
        kind.key_of(name, ETCD) for name in members.voters if name not in gates for kind in (Start, Restart)
    )
    return Joins((first[0].waiting_for(risen), *first[1:]), gates)


def snapshot_step(situation: Situation, *, required: bool) -> SnapshotEtcd:
    members = situation.members
    host = min(members.voters, key=lambda name: (not members.is_up(name), name not in members.wanted, name))
    return SnapshotEtcd(host=host, reason="etcd's membership is about to change", required=required)


def _is_dead(situation: Situation, name: str) -> bool:
    """A member that holds nothing of value, and that keeps etcd from taking another."""
    members = situation.members
    if name in members.wanted:
        is_unborn_voter = situation.must_join(name) and not members.listed[name].learner
        return (
            members.is_lost(name) or is_unborn_voter or (members.listed[name].learner and name not in situation.hosts)
        )
    if name not in situation.record.hosts and not members.listed[name].learner:
        raise RefusedError(
            f"etcd has a voter at {name}, which is no host of this cluster.",
            "Add that machine to the file, or remove the member with etcdctl.",
            code="unknown-member",
        )
    return members.listed[name].learner or not (members.has_data(name) and situation.runs(name, ETCD))


def _removal(situation: Situation, name: str, healthy: list[str]) -> RemoveMember:
    member = situation.members.listed[name]
    reason = "it has lost its data" if situation.members.is_lost(name) else "it does not run, and cannot stay"
    return RemoveMember(host=name, reason=reason, address=member.address, member_id=member.id, voters=tuple(healthy))


def _require_room(situation: Situation, name: str, healthy: list[str], voters: list[str]) -> None:
    """With every voter healthy, a majority is left even if the newcomer fails, unless there is only one."""
    if unhealthy := [voter for voter in voters if voter not in healthy and situation.snapshot.is_silent(voter)]:
        raise RefusedError(
            f"{name} cannot join etcd while a voter is missing. {situation.members.ailments(unhealthy)}",
            "Bring that member back, or take it out of the file if it is dead for good.",
            code="quorum",
        )


def _admission(situation: Situation, name: str, voters: list[str], *, is_listed: bool) -> list[Step]:
    enrolled = situation.record.hosts[name]
    address, asked = str(enrolled.host.address), tuple(voters)
    steps: list[Step] = []
    if situation.must_join(name):
        if situation.members.has_data(name) or situation.hosts[name].unit(ETCD).manifest:
            reason = "what etcd left there belongs to no member"
            aside = SetAsideEtcd(host=name, reason=reason, host_uid=enrolled.uid)
            steps.append(aside.waiting_for({Enroll.key_of(name)}))
        service = next(drift.rewrite.service for drift in situation.drifts[name] if drift.component == ETCD)
        prepared = {Enroll.key_of(name), WriteFiles.key_of(name)}
        prepared |= {Deliver.key_of(name, str(artifact)) for artifact in service.artifacts}
        reason = "it is a learner that has not started" if is_listed else "it is no member"
        steps.append(AddLearner(host=name, reason=reason, address=address, voters=asked).waiting_for(prepared))
    reason = "it should vote once it has caught up"
    if len(voters) == 1:
        reason += "; two voters need each other until a third has joined"
    promotion = Promote(host=name, reason=reason, address=address, voters=asked)
    return [*steps, promotion.waiting_for(kind.key_of(name, ETCD) for kind in (Start, Restart))]
