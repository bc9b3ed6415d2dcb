"""`etcd defrag`. It needs no API server and writes no record, so it works when etcd is out of space."""

from dataclasses import dataclass

from keelwright.errors import Code, RefusedError
from keelwright.model.state.member_names import component_of, host_of
from keelwright.model.state.snapshot import Snapshot
from keelwright.model.steps import Plan, Step
from keelwright.model.steps.etcd import ClearAlarm, Compact, Defragment
from keelwright.plan.checks import refusals
from keelwright.plan.context import PlanContext
from keelwright.plan.request import Request
from keelwright.plan.sequence import one_at_a_time


@dataclass(frozen=True, kw_only=True)
class DefragRequest(Request):
    command = "etcd defrag"
    may_undo = False

    reason: str = ""

    @property
    def summary(self) -> str:
        return f"defragment etcd, since {self.reason}" if self.reason else "defragment etcd"


def plan(request: DefragRequest, snapshot: Snapshot) -> Plan:
    if snapshot.record is None:
        refusals.require_all_were_asked(snapshot)
        raise RefusedError("No host holds a cluster.", "Check the addresses in the file.", code=Code.NO_CLUSTER)
    refusals.require_record_majority(snapshot.record.record, snapshot, request.fenced)
    members, statuses = PlanContext(snapshot.record.record, snapshot).members, snapshot.etcd.statuses
    if members.is_external:
        raise RefusedError("The etcd is external, so its owner must defragment it.", code=Code.EXTERNAL_ETCD)
    if learners := [name for name, member in members.listed.items() if member.learner]:
        raise RefusedError(
            f"{learners[0]} is still catching up, and defragmenting meanwhile can damage its data.",
            "Let `keelwright apply` finish first.",
            code=Code.CATCHING_UP,
        )
    if down := [name for name in members.voters or members.wanted if not (members.is_up(name) and name in statuses)]:
        raise RefusedError(
            f"A member serves nothing while it is defragmented, so all must be healthy. {members.problems(down)}",
            refusals.remedy_for(snapshot, snapshot.in_maintenance.keys() & map(host_of, down), "")
            or "Run `keelwright apply` first.",
            code=Code.QUORUM,
        )
    order = tuple(sorted(members.voters, key=lambda name: (name == members.leader, name)))
    steps: list[Step] = [
        Defragment(
            host=host_of(name),
            component=component_of(name),
            reason=f"{statuses[name].used_bytes >> 20} of its {statuses[name].database_bytes >> 20} MiB are in use",
            members=order,
        )
        for name in order
    ]
    # Otherwise the API servers compact by themselves, and leave watchers the history that they need.
    if any("NOSPACE" in status.alarms for status in statuses.values()):
        host, component, reason = host_of(order[0]), component_of(order[0]), "etcd has raised NOSPACE"
        steps.insert(0, Compact(host=host, component=component, reason=reason))
        steps.append(ClearAlarm(host=host, component=component, reason=reason, members=order))
    return Plan((tuple(one_at_a_time(steps)),))
