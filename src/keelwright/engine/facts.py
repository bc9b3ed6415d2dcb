"""Reaching and observing all hosts, and putting a plan into words."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from keelwright.errors import Code, KeelwrightError, RefusedError, UnreachableError
from keelwright.fleet import Fleet
from keelwright.model.machines import Cloud
from keelwright.model.reports.results import FileChange, PlanReport, StepReport, UnreachableHost
from keelwright.model.spec.cluster import ClusterSpec, Host
from keelwright.model.state.kubeadm import Inheritance
from keelwright.model.state.record import Enrolled, Record
from keelwright.model.state.snapshot import Snapshot
from keelwright.model.steps import ApplyObjects, Plan, Step
from keelwright.observe import observe
from keelwright.observe.diffs.files import file_changes
from keelwright.observe.diffs.objects import object_changes
from keelwright.observe.host import look_at
from keelwright.observe.inspection import with_inspections
from keelwright.observe.kubeadm import read_kubeadm
from keelwright.observe.liveness import with_signs_of_life, without_stale_readiness
from keelwright.plan.checks.refusals import (
    described,
    require_all_were_asked,
    require_bootstrap_is_safe,
    require_one_cluster,
)


async def gather_facts(
    fleet: Fleet, spec: ClusterSpec, *, before_observing: Callable[[], Awaitable[None]] | None = None
) -> Snapshot:
    """The hosts of the file, and those that only the record still names."""
    hosts = [*spec.hosts, *_new(list(fleet.hosts.values()), spec.hosts)]
    while True:
        await fleet.reach(hosts)
        if before_observing:
            await before_observing()
        snapshot = await observe(fleet)
        if snapshot.record:
            named = [each.host for each in snapshot.record.record.hosts.values()]
            named += await _returned(fleet, snapshot.record.record, hosts)
        else:
            # The file may have swapped every master. Then other hosts, or the provider, know the old ones.
            named = [replica for state in snapshot.hosts.values() for replica in state.state_replicas]
            named += await fleet.provider.others(spec.hosts)
        if not (more := _new(named, hosts)):
            break
        hosts += more
    strangers = fleet.hosts.keys() - {host.name for host in (*spec.hosts, *(named if snapshot.record else ()))}
    for name in strangers:
        fleet.forget(name)
    if snapshot.record is None:
        snapshot = replace(snapshot, endpoint_taken=await _is_endpoint_taken(fleet, spec))
        # A machine that is only the provider's says nothing, but a master that a host names does.
        strangers -= {replica.name for state in snapshot.hosts.values() for replica in state.state_replicas}
    return replace(
        snapshot,
        inventory=await fleet.provider.inventory() if isinstance(fleet.provider, Cloud) else None,
        hosts={name: state for name, state in snapshot.hosts.items() if name not in strangers},
        unobserved={name: unobserved for name, unobserved in snapshot.unobserved.items() if name not in strangers},
    )


async def for_a_change(fleet: Fleet, spec: ClusterSpec, snapshot: Snapshot, *, is_locked: bool) -> Snapshot:
    """With what only the plan of a change needs to know."""
    snapshot = replace(snapshot, inheritance=await read_inheritance(fleet, spec, snapshot))
    return await with_inspections(fleet, spec, await with_signs_of_life(fleet, snapshot), may_listen=is_locked)


async def plan_for(fleet: Fleet, snapshot: Snapshot, planner: Callable[[Snapshot], Plan]) -> Plan:
    """In a thread, since the lock's heartbeats must go on while thousands of hosts are planned."""
    try:
        return await asyncio.to_thread(planner, snapshot)
    except RefusedError as refusal:
        if refusal.code != Code.NODE_READY:
            raise
    # Finding out takes time, so it is done only when the plan depends on it.
    return await asyncio.to_thread(planner, await without_stale_readiness(fleet, snapshot))


async def read_inheritance(fleet: Fleet, spec: ClusterSpec, snapshot: Snapshot) -> Inheritance | None:
    """Of a cluster that the file is to take over, and that is still all kubeadm's."""
    if not spec.takeover or snapshot.record or not any(state.of_kubeadm for state in snapshot.hosts.values()):
        return None
    # The reading of kubeadm's manifests takes time to import.
    from keelwright.importers.live import inheritance_of

    require_bootstrap_is_safe(spec, snapshot)
    names = [host.name for host in spec.nodes if host.name in snapshot.hosts]
    found = await asyncio.gather(*(read_kubeadm(fleet.shell(name)) for name in names))
    return inheritance_of(dict(zip(names, found, strict=True)))


async def _returned(fleet: Fleet, record: Record, known: Sequence[Host]) -> list[Host]:
    """Those that left the cluster while they were silent, and that now answer as what they were."""
    knocker = next((fleet.shells[name] for name in record.state_replicas if name in fleet.shells), None)

    async def is_back(gone: Enrolled) -> bool:
        host = gone.host
        if host in known:
            return True
        # Most are dead for good, and must not cost every command the time that a login takes to fail.
        port = record.spec.ssh_for(host).port or 22
        if knocker is None or await knocker.dial(str(host.address), port, timeout=0.3) == "silent":
            return False
        with suppress(KeelwrightError):
            await fleet.reach([host])
            if (await look_at(fleet.shell(host.name), str(host.address))).uid == gone.uid:
                return True
        # The address has gone to a machine that is none of our business.
        fleet.forget(host.name)
        return False

    gone = [each for each in record.journal.fenced if each.host.name not in record.hosts]
    gone = [each for each in gone if each.host in known or _new([each.host], known)]
    return [each.host for each, back in zip(gone, await asyncio.gather(*map(is_back, gone)), strict=True) if back]


def _new(candidates: Sequence[Host], known: Sequence[Host]) -> list[Host]:
    taken = {key for host in known for key in (host.name, host.address)}
    return list({host.name: host for host in candidates if not {host.name, host.address} & taken}.values())


async def _is_endpoint_taken(fleet: Fleet, spec: ClusterSpec) -> bool:
    control_planes = [fleet.shells[host.name] for host in spec.control_planes if host.name in fleet.shells]
    if not (spec.vip and control_planes):
        return False
    # It is on the masters' own subnet, where whatever has it answers at once.
    return await control_planes[0].dial(*spec.main_endpoint, timeout=0.25) != "silent"


def require_trusted(fleet: Fleet) -> None:
    if refusals := [fleet.untrusted[name] for name in sorted(fleet.untrusted)]:
        remedy = " ".join(dict.fromkeys(each.remedy for each in refusals))
        raise RefusedError("\n".join(each.message for each in refusals), remedy, code=refusals[0].code)


def require_record(fleet: Fleet, spec: ClusterSpec, snapshot: Snapshot, remedy: str) -> Record:
    require_one_cluster(spec, snapshot)
    if snapshot.record:
        return snapshot.record.record
    require_trusted(fleet)
    try:
        require_all_were_asked(snapshot)
    except RefusedError as refusal:
        # No change was asked for, so none is refused.
        raise UnreachableError(refusal.message, refusal.remedy) from None
    unreachable = f" {described(snapshot, sorted(snapshot.unobserved))}." if snapshot.unobserved else ""
    raise KeelwrightError(f"No host that answers holds a cluster.{unreachable}", remedy, code=Code.NO_CLUSTER)


def step_report(step: Step, files: tuple[FileChange, ...] = ()) -> StepReport:
    return StepReport(step.action, step.host, step.subject, step.reason, step.outage, step.point_of_no_return, files)


async def describe(fleet: Fleet, snapshot: Snapshot, plan: Plan, replaced: Mapping[str, Sequence[str]]) -> PlanReport:
    """`replaced` has, by path, the hosts on which a new file takes the place of their own."""
    changes = await file_changes(fleet, snapshot, plan)
    for step in plan.steps:
        if isinstance(step, ApplyObjects) and snapshot.kube:
            changes[step.key] = tuple(object_changes(step, snapshot.kube))
        elif replaced:
            changes[step.key] = tuple(
                replace(file, change="change") if step.host in replaced.get(file.path, ()) else file
                for file in changes[step.key]
            )
    return PlanReport(
        tuple(step_report(step, changes[step.key]) for step in plan.steps),
        tuple(UnreachableHost(*each) for each in plan.unreachable),
        " ".join(plan.pause) if plan.pause else None,
        plan.warnings,
    )
