"""`destroy`: reset every host, and delete what the provider created."""

from collections.abc import Collection
from dataclasses import dataclass

from keelwright.errors import Code, RefusedError
from keelwright.model.spec.cluster import ClusterSpec, Host
from keelwright.model.state.record import Stage
from keelwright.model.state.snapshot import HostState, Snapshot
from keelwright.model.steps import Plan, ResetNode, Step, WriteRecord
from keelwright.plan.checks.refusals import BRING_BACK_OR_FENCE, require_reachable
from keelwright.plan.phases.cloud import clearing
from keelwright.plan.recording import at_stage
from keelwright.plan.request import Request
from keelwright.plan.substitutions import obstacle_of


@dataclass(frozen=True, kw_only=True)
class DestroyRequest(Request):
    command = "destroy"
    ends_service = True
    may_undo = False

    # The cluster's name, which the operator gives as consent.
    name: str | None = None
    discard_data: bool = False

    def overrides_maintenance(self, host: Host) -> bool:
        return True


def plan(request: DestroyRequest, snapshot: Snapshot) -> Plan:
    planned = plan_destroy(request.spec, snapshot, fenced=request.fenced, discard_data=request.discard_data)
    if planned.steps and request.name != (name := request.spec.name):
        cause = "it was not named" if request.name is None else f"the name given is {request.name!r}"
        raise RefusedError(
            f"This would destroy the cluster {name}, and {cause}.",
            f"If that is meant, pass --name {name}.",
            code=Code.REMOVAL,
        )
    return planned


def plan_destroy(spec: ClusterSpec, snapshot: Snapshot, *, fenced: Collection[str], discard_data: bool) -> Plan:
    unfenced = sorted(snapshot.unobserved.keys() - fenced)
    require_reachable(snapshot, unfenced, "Part of the cluster would keep running.", BRING_BACK_OR_FENCE)
    ours = {
        name: state
        for name, state in sorted(snapshot.hosts.items())
        if state.holds_anything or (discard_data and spec.name in state.set_aside_clusters)
    }
    state_replicas = tuple(name for name, state in ours.items() if state.record)
    mark: list[Step] = []
    if snapshot.record and snapshot.record.record.stage != Stage.DESTROYING:
        record, reason = at_stage(snapshot.record.record, Stage.DESTROYING), "`apply` must not revive half a cluster"
        mark = [WriteRecord(reason=reason, record=record, holders=state_replicas)]
    reason = "its data is deleted" if discard_data else "its data is set aside"
    resets = [ResetNode(host=name, reason=reason, host_uid=ours[name].uid, discard_data=discard_data) for name in ours]
    resets += (
        ResetNode(host=name, reason="the spare's binaries are deleted", host_uid=None)
        for name, state in sorted(snapshot.spares.items())
        if isinstance(state, HostState) and state.holds_anything and not obstacle_of(name, snapshot)
    )
    left = ((name, obstacle_of(name, snapshot)) for name in sorted(snapshot.spares))
    warnings = tuple(f"The spare {name} is left as it is: {obstacle}." for name, obstacle in left if obstacle)
    # The record goes last, because it tells a rerun which hosts there are.
    first = [step for step in resets if step.host not in state_replicas]
    last = [step for step in resets if step.host in state_replicas]
    return Plan.of(mark, first, last, clearing(snapshot, keep_disks=not discard_data), warnings=warnings)
