"""The requests that carry out an escalation. Each reaches the verdict again, since it runs later and under the lock."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

from keelwright.errors import Code, RefusedError
from keelwright.model.spec.cluster import ClusterSpec, Host
from keelwright.model.state.dead_hosts import Substitution
from keelwright.model.state.record import Record
from keelwright.model.state.snapshot import HostState, Snapshot
from keelwright.model.steps import DeleteNode, Plan, Step
from keelwright.model.steps.dead_hosts import PowerCycle, ReleasePods, RunFence
from keelwright.plan.checks import refusals
from keelwright.plan.checks.consent import Consent
from keelwright.plan.operations import replace as replacing
from keelwright.plan.recording import is_by, with_journal, with_spec
from keelwright.plan.repair.dead_hosts import (
    Action,
    Escalation,
    State,
    spares_that_fit,
    unfinished_work,
    verdicts,
)
from keelwright.plan.request import Goal, Request
from keelwright.plan.sequence import one_at_a_time
from keelwright.plan.substitutions import held_nodes, holds_pods, replaced_hosts, standing, with_substitute
from keelwright.render.objects.node import ready_status


@dataclass(frozen=True, kw_only=True)
class DeadHostRequest(Request):
    may_undo = False

    host: str

    @property
    def named_hosts(self) -> tuple[str, ...]:
        return (self.host,)

    def resolved(self, snapshot: Snapshot) -> Self:
        """No edit of the file is applied: its only uses here are the logins and the user's commands."""
        return self


class PowerCycleRequest(DeadHostRequest):
    command = "power-cycle"

    @property
    def summary(self) -> str:
        return f"power-cycle the dead host {self.host}"


class ReleaseRequest(DeadHostRequest):
    command = "release-pods"

    @property
    def summary(self) -> str:
        return f"release the pods of the dead host {self.host}"


class DeleteNodeRequest(DeadHostRequest):
    command = "delete-node"

    @property
    def summary(self) -> str:
        return f"delete the Node of the dead host {self.host}"


class ReplaceDeadRequest(DeadHostRequest):
    command = "replace-dead"

    @property
    def summary(self) -> str:
        return f"replace the dead host {self.host}"


@dataclass(frozen=True, kw_only=True)
class SwapRequest(DeadHostRequest):
    command = "swap"

    spare: str

    def __post_init__(self) -> None:
        # The spare is observed, locked and checked like any joining host, before the record names it.
        if dead := self.spec.host_named(self.host):
            object.__setattr__(self, "spec", with_substitute(self.spec, dead, self.spare))

    @property
    def summary(self) -> str:
        return f"swap the spare {self.spare} in for the dead host {self.host}"


def request_for(escalation: Escalation, spec: ClusterSpec, run_id: str, operator: str) -> tuple[Request, Consent]:
    """`spec` has the hosts of the applied file. To declare a spare is to consent that it takes a dead host's place."""
    name = escalation.host
    if escalation.action == Action.SWAP:
        assert escalation.spare
        return SwapRequest(spec, run_id, operator, host=name, spare=escalation.spare), Consent(frozenset({name}))
    kinds = {
        Action.POWER_CYCLE: PowerCycleRequest,
        Action.RELEASE_PODS: ReleaseRequest,
        Action.DELETE_NODE: DeleteNodeRequest,
        Action.REPLACE: ReplaceDeadRequest,
    }
    return kinds[escalation.action](spec, run_id, operator, host=name), Consent()


def plan_power_cycle(request: PowerCycleRequest, snapshot: Snapshot) -> Plan:
    host, reason = _require_dead(request, snapshot)
    if not snapshot.liveness.can_power_cycle:
        raise RefusedError(f"{host.name}: its provider cannot switch it off and on.", code=Code.UNSUPPORTED)
    return Plan.of([PowerCycle(host=host.name, reason=reason, machine=host)])


def plan_release(request: ReleaseRequest, snapshot: Snapshot) -> Plan:
    record, name = refusals.require_cluster(snapshot), request.host
    if former := next((each.host for each in standing(record) if each.host.name == name), None):
        host, node = former, snapshot.kube.nodes.get(name) if snapshot.kube else None
        if name in snapshot.hosts or (node and ready_status(node) in ("True", "False")):
            raise RefusedError(f"{name}: it has come back.", code=Code.NOT_DEAD)
        refusals.require_record_majority(record, snapshot, request.fenced)
    else:
        host, _ = _require_dead(request, snapshot)
    if not holds_pods(host, snapshot):
        return Plan()
    steps: list[Step] = []
    if name not in snapshot.liveness.off:
        if not request.spec.repair.fence:
            remedy = "Set repair.fence to a command that switches it off."
            raise RefusedError(f"{name}: it is not known to be off, and may run its pods.", remedy, code=Code.NOT_DEAD)
        steps.append(RunFence(host=name, reason="it may be cut off, and still run its pods", machine=host))
    steps.append(ReleasePods(host=name, reason="its machine is off", machine=host, is_fenced=bool(steps)))
    return Plan.of(one_at_a_time(steps))


def plan_node_deletion(request: DeleteNodeRequest, snapshot: Snapshot) -> Plan:
    record, name = refusals.require_cluster(snapshot), request.host
    refusals.require_record_majority(record, snapshot, request.fenced)
    if name not in replaced_hosts(record) or name in {*held_nodes(record, snapshot), *snapshot.hosts}:
        raise RefusedError(f"{name}: it is not known to be off, and may run its pods.", code=Code.NOT_DEAD)
    return Plan.of([DeleteNode(host=name, reason="a spare stands in for it, and its pods are released")])


def replace_goal(request: ReplaceDeadRequest, snapshot: Snapshot) -> Goal:
    """That of `replace`, which keeps the state disk."""
    record = refusals.require_cluster(snapshot)
    state = snapshot.hosts.get(request.host)
    # A machine that was gone is made before the run writes the record, so only its blank system shows that.
    is_remade = state and (record.journal.history[-1].summary == request.summary or replacing.is_fresh(state))
    if is_by(record, request) or is_remade or replacing.is_replacing(record, request.host):
        return Goal(record, is_planned=False)
    _require_dead(request, snapshot)
    if record.spec.provider.type == "ssh":
        raise RefusedError(f"{request.host}: the ssh provider makes no machines.", code=Code.UNSUPPORTED)
    _require_at_rest(record, request.host)
    return Goal(replacing.with_replacement(record, request.host), is_planned=False)


def with_spare_as_host(planner: Callable[[SwapRequest, Snapshot], Plan]) -> Callable[[SwapRequest, Snapshot], Plan]:
    """So that a swap can be vetted before its run, which is the first to observe the spare as a host."""

    def plan(request: SwapRequest, snapshot: Snapshot) -> Plan:
        if isinstance(state := snapshot.spares.get(request.spare), HostState):
            others = {name: each for name, each in snapshot.spares.items() if name != request.spare}
            snapshot = replace(snapshot, hosts={**snapshot.hosts, request.spare: state}, spares=others)
        return planner(request, snapshot)

    return plan


def swap_goal(request: SwapRequest, snapshot: Snapshot) -> Goal:
    record = refusals.require_cluster(snapshot)
    if any((each.host.name, each.spare) == (request.host, request.spare) for each in standing(record)):
        return Goal(record, is_planned=False)
    dead, _ = _require_dead(request, snapshot)
    _require_at_rest(record, dead.name)
    if request.spare not in {each.name for each in spares_that_fit(dead, record.spec)}:
        raise RefusedError(f"{request.spare}: the applied file has no such spare with the roles of {dead.name}.")
    refusals.require_reachable(snapshot, [request.spare], "The spare must answer.", "Bring it back.")
    if request.spare not in snapshot.hosts:
        raise RefusedError(f"{request.spare}: the spare has no machine.", "Run `keelwright apply`.")
    note = Substitution(host=dead, spare=request.spare, since=snapshot.taken)
    swapped = with_spec(record, with_substitute(record.spec, dead, request.spare), request)
    # A rollback to an earlier file would ask for the dead host again.
    notes = (*record.journal.substitutions, note)
    return Goal(with_journal(swapped, substitutions=notes, previous=None, migrated=False), is_planned=False)


def _require_dead(request: DeadHostRequest, snapshot: Snapshot) -> tuple[Host, str]:
    record = refusals.require_cluster(snapshot)
    refusals.require_record_majority(record, snapshot, request.fenced)
    verdict = verdicts(snapshot).get(request.host)
    if verdict is None or verdict.state != State.DEAD:
        why = verdict.reason if verdict else "it answers, is in maintenance, or is no host of the cluster"
        raise RefusedError(f"{request.host}: it is not known to be dead: {why}.", code=Code.NOT_DEAD)
    return record.hosts[request.host].host, verdict.reason


def _require_at_rest(record: Record, name: str) -> None:
    if work := unfinished_work(record, name):
        raise RefusedError(f"{name}: it is left as it is, since {work}.", "Finish that first.", code=Code.UNFINISHED)
