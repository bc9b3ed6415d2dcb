"""The plan of `destroy`."""

from collections.abc import Collection

from keelwright.errors import Code, RefusedError
from keelwright.model.spec.cluster import ClusterSpec
from keelwright.model.state.record import Stage
from keelwright.model.state.snapshot import Snapshot
from keelwright.model.steps import Plan, ResetNode, Step, WriteRecord
from keelwright.plan.checks.refusals import BRING_BACK_OR_FENCE, described, remedy_for, require_one_cluster
from keelwright.plan.phases.cloud import clearing
from keelwright.plan.recording import at_stage


def plan_destroy(spec: ClusterSpec, snapshot: Snapshot, *, fenced: Collection[str], discard_data: bool) -> Plan:
    require_one_cluster(spec, snapshot)
    unreachable = sorted(
        name for name, unobserved in snapshot.unobserved.items() if not unobserved.absent and name not in fenced
    )
    if unreachable:
        raise RefusedError(
            f"Part of the cluster would live on. {described(snapshot, unreachable)}.",
            remedy_for(snapshot, unreachable, BRING_BACK_OR_FENCE),
            code=Code.UNREACHABLE,
        )
    ours = {
        name: state
        for name, state in sorted(snapshot.hosts.items())
        if state.holds_anything or (discard_data and spec.name in state.set_aside_clusters)
    }
    state_replicas = tuple(name for name, state in ours.items() if state.record)
    rounds: list[tuple[Step, ...]] = []
    if snapshot.record and snapshot.record.record.stage != Stage.DESTROYING:
        record = at_stage(snapshot.record.record, Stage.DESTROYING)
        rounds.append(
            (WriteRecord(reason="no apply may revive half a cluster", record=record, holders=state_replicas),)
        )
    reason = "its data is deleted" if discard_data else "its data is set aside"
    # The record goes last: it is what tells a rerun which hosts there are.
    for names in ([name for name in ours if name not in state_replicas], state_replicas):
        rounds.append(
            tuple(
                ResetNode(host=name, reason=reason, host_uid=ours[name].uid, discard_data=discard_data)
                for name in names
            )
        )
    rounds.append(clearing(snapshot, keep_disks=not discard_data))
    return Plan.of(*rounds)
