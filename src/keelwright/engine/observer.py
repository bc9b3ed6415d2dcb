"""The observer of real hosts."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace

from keelwright.clients.log import tolerating
from keelwright.clients.waits import waiting
from keelwright.engine.review import review
from keelwright.errors import Code, KeelwrightError, RefusedError
from keelwright.fleet import Fleet, unobserved_because
from keelwright.hoststate.lock import Lock
from keelwright.model.listing import abridged
from keelwright.model.machines import Cloud
from keelwright.model.reports.plans import PlanReport
from keelwright.model.spec.cluster import ClusterSpec, Host
from keelwright.model.state.cloud_inventory import CloudInventory
from keelwright.model.state.record import Enrolled, Record
from keelwright.model.state.snapshot import HostState, Snapshot, Unobserved
from keelwright.model.steps import Plan
from keelwright.observe import observe
from keelwright.observe.host import observe_host
from keelwright.observe.inspection import with_inspections
from keelwright.observe.kubeadm import read_inheritance
from keelwright.observe.kubelet import with_loads
from keelwright.observe.liveness import with_signs_of_life, without_stale_readiness
from keelwright.observe.moves import with_move_facts
from keelwright.observe.peers import with_liveness
from keelwright.observe.runtimes import with_runtime_facts
from keelwright.observe.spares import observe_spares, reach_spares
from keelwright.plan.checks.losses import Loss
from keelwright.plan.request import Request
from keelwright.plan.substitutions import replaced_hosts

Hook = Callable[[], Awaitable[None]]

# It outlasts a VPN that comes up again, or an sshd that restarts.
SECONDS_TO_RECONNECT = 60


class FleetObserver:
    """With a `lock`, it locks each host before it observes it."""

    def __init__(self, fleet: Fleet, lock: Lock | None = None, before_observing: Hook | None = None) -> None:
        self._fleet, self._lock, self._before_observing = fleet, lock, before_observing

    @property
    def hosts(self) -> Mapping[str, Host]:
        return self._fleet.hosts

    def forget(self, name: str) -> None:
        self._fleet.forget(name)

    async def observe(self, hosts: Sequence[Host]) -> Snapshot:
        await self._fleet.reach(hosts)
        if self._fleet.untrusted and self._fleet.shells:
            await self._reach_by_former_keys()
        if self._before_observing:
            await self._before_observing()
        if self._lock:
            # The hosts forget their lock tokens when they reboot. The clock keeps the next one higher all the same.
            with waiting("the lock is being taken"):
                failed = await self._lock.cover(self._fleet.shells.values(), least_token=time.time_ns() // 1_000_000)
            for name, error in failed.items():
                self._fleet.lose(name, unobserved_because(name, error.message))
        snapshot = await observe(self._fleet)
        if self._lock:
            require_trusted(self._fleet, snapshot)
        if changes := self._fleet.stand_ins.update(hosts, snapshot):
            self._fleet.relabel(changes)
            snapshot = await observe(self._fleet)
        return self._fleet.stand_ins.noted_in(snapshot)

    async def _reach_by_former_keys(self) -> None:
        """The key of a host that has moved is known under its old address, which only the record has."""
        fleet = self._fleet
        sealed = (await observe(fleet, hosts_only=True)).record
        recorded = {name: each.host.address for name, each in sealed.record.hosts.items()} if sealed else {}
        untrusted = [fleet.hosts[name] for name in fleet.untrusted]
        await fleet.reach([host for host in untrusted if recorded.get(host.name, host.address) != host.address])

    async def reconnect(self) -> list[str]:
        fleet, deadline = self._fleet, time.monotonic() + SECONDS_TO_RECONNECT
        if not (names := fleet.dropped):
            return []
        with waiting(f"the connection to {abridged(names, 5)} was lost"):
            while left := fleet.dropped:
                await fleet.reach([fleet.hosts[name] for name in left])
                is_hopeless = time.monotonic() > deadline or fleet.untrusted.keys() & left
                if (left := fleet.dropped) and (is_hopeless or any(await asyncio.gather(*map(self._is_down, left)))):
                    fleet.stop_reconnecting()
                    return []
                await asyncio.sleep(1 if left else 0)
        return names

    async def _is_down(self, name: str) -> bool:
        """As a neighbour sees it. Then it is not our link that has failed, and waiting would only hold up the run."""
        fleet = self._fleet
        via = next((shell for shell in fleet.shells.values() if shell.is_open), None)
        if via is None:
            return False
        host = fleet.hosts[name]
        port = (fleet.record.spec.ssh_for(host).port if fleet.record else host.ssh.port) or 22
        return await via.dial(str(host.address), port, timeout=1) == "silent" and via.is_open

    async def reach_spares(self, spares: Sequence[Host]) -> None:
        await reach_spares(self._fleet, spares)

    async def observe_spares(self, spares: Sequence[Host]) -> dict[str, HostState | Unobserved]:
        return await observe_spares(self._fleet, spares, self._lock)

    async def provider_hosts(self, spec: ClusterSpec) -> list[Host]:
        return await self._fleet.provider.others(spec.hosts)

    async def has_returned(self, gone: Enrolled, record: Record) -> bool:
        fleet, host = self._fleet, gone.host
        # Most are dead for good, and must not cost every command the time that a login takes to fail.
        via = next((fleet.shells[name] for name in record.state_replicas if name in fleet.shells), None)
        port = record.spec.ssh_for(host).port or 22
        if via is None or await via.dial(str(host.address), port, timeout=0.3) == "silent":
            return False
        with tolerating(KeelwrightError):
            await fleet.reach([host])
            if (await observe_host(fleet.shell(host.name), str(host.address))).uid == gone.uid:
                return True
        # The address now belongs to an unrelated machine.
        fleet.forget(host.name)
        return False

    async def is_endpoint_taken(self, spec: ClusterSpec) -> bool:
        shells = [self._fleet.shells[host.name] for host in spec.control_planes if host.name in self._fleet.shells]
        # The VIP is on the control-plane nodes' own subnet, where its holder answers at once.
        return bool(spec.vip and shells) and await shells[0].dial(*spec.main_endpoint, timeout=0.25) != "silent"

    async def cloud_inventory(self) -> CloudInventory | None:
        return await self._fleet.provider.inventory() if isinstance(self._fleet.provider, Cloud) else None

    async def inspect(self, spec: ClusterSpec, snapshot: Snapshot) -> Snapshot:
        snapshot = replace(snapshot, inheritance=await read_inheritance(self._fleet, spec, snapshot))
        snapshot = await with_liveness(self._fleet, await with_signs_of_life(self._fleet, snapshot))
        snapshot = await with_runtime_facts(self._fleet, spec, snapshot)
        snapshot = await with_move_facts(self._fleet, spec, snapshot)
        snapshot = await with_loads(self._fleet, spec, snapshot)
        return await with_inspections(self._fleet, spec, snapshot, may_listen=self._lock is not None)

    async def review(self, request: Request, snapshot: Snapshot, plan: Plan) -> tuple[list[Loss], PlanReport]:
        return await review(self._fleet, request, snapshot, plan, is_preview=self._lock is None)


async def plan_for(fleet: Fleet, snapshot: Snapshot, planner: Callable[[Snapshot], Plan]) -> Plan:
    """In a thread, since the lock's heartbeats must go on while thousands of hosts are planned."""
    try:
        return await asyncio.to_thread(planner, snapshot)
    except RefusedError as refusal:
        if refusal.code != Code.NODE_READY:
            raise
    # Finding out takes time, so it is done only when the plan depends on it.
    return await asyncio.to_thread(planner, await without_stale_readiness(fleet, snapshot))


def require_trusted(fleet: Fleet, snapshot: Snapshot | None = None) -> None:
    """A host in maintenance may be running a rescue system, which has a key of its own. So may a dead one."""
    record = snapshot.record.record if snapshot and snapshot.record else None
    excused = {*(record.journal.in_maintenance if record else ()), *replaced_hosts(record)}
    if refusals := [fleet.untrusted[name] for name in sorted(fleet.untrusted) if name not in excused]:
        remedy = " ".join(dict.fromkeys(each.remedy for each in refusals))
        raise RefusedError("\n".join(each.message for each in refusals), remedy, code=refusals[0].code)
