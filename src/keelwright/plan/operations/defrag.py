"""The plan of `etcd defrag`. It needs no API server and writes no record, so it works on a full store."""

from keelwright.errors import RefusedError
from keelwright.model.spec.cluster import ClusterSpec
from keelwright.model.state.member_names import component_of, host_of
from keelwright.model.state.snapshot import Snapshot
from keelwright.model.steps import Plan, Step
from keelwright.model.steps.etcd import ClearAlarm, Compact, Defragment
from keelwright.plan.checks import refusals
from keelwright.plan.context import Situation
from keelwright.plan.sequence import one_at_a_time


def plan_defrag(spec: ClusterSpec, snapshot: Snapshot) -> Plan:
    refusals.require_one_cluster(spec, snapshot)
    if snapshot.record is None:
        refusals.require_all_were_asked(snapshot)
        raise RefusedError("No host holds a cluster.", "Check the addresses in the file.", code="no-cluster")
    refusals.require_record_majority(snapshot.record.record, snapshot, frozenset())
    members, statuses = Situation(snapshot.record.record, snapshot).members, snapshot.etcd.statuses
    if members.is_external:
        raise RefusedError("The etcd is external, and is its owner's to tend.", code="external-etcd")
    if learners := [seat for seat, member in members.listed.items() if member.learner]:
        raise RefusedError(
            f"{learners[0]} is still catching up, and defragmenting meanwhile can damage its data.",
            "Let `keelwright apply` finish first.",
            code="catching-up",
        )
    if down := [seat for seat in members.voters or members.wanted if not (members.is_up(seat) and seat in statuses)]:
        raise RefusedError(
            f"A member serves nothing while it is defragmented, so all others must be well. {members.ailments(down)}",
            "Run `keelwright apply` first.",
            code="quorum",
        )
    order = tuple(sorted(members.voters, key=lambda seat: (seat == members.leader, seat)))
    steps: list[Step] = [
        Defragment(
            host=host_of(seat),
            component=component_of(seat),
            reason=f"{statuses[seat].used_bytes >> 20} of its {statuses[seat].database_bytes >> 20} MiB are in use",
            members=order,
        )
        for seat in order
    ]
    # Otherwise the API servers compact by themselves, and leave watchers the history that they need.
    if any("NOSPACE" in status.alarms for status in statuses.values()):
        host, component, reason = host_of(order[0]), component_of(order[0]), "etcd has raised NOSPACE"
        steps.insert(0, Compact(host=host, component=component, reason=reason))
        steps.append(ClearAlarm(host=host, component=component, reason=reason, members=order))
    return Plan((tuple(one_at_a_time(steps)),))
