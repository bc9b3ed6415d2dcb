"""Observes the spares, over connections of their own, so that no other part of a run waits for one."""

import asyncio
import time
from collections.abc import Sequence

from keelwright.errors import KeelwrightError
from keelwright.fleet import Fleet, unobserved_after
from keelwright.hoststate.lock import Lock
from keelwright.model.spec.cluster import Host
from keelwright.model.state.snapshot import HostState, Unobserved
from keelwright.observe.host import observe_host

# A run observes after every round, and a spare that is down must not cost each of them a login's timeout.
_SECONDS_TO_NEXT_DIAL = 60


async def reach_spares(fleet: Fleet, spares: Sequence[Host]) -> None:
    own, now = fleet.spares, time.monotonic()
    due = [spare for spare in spares if now >= fleet.next_dials.get(spare.name, now)]
    await own.reach(due)
    for name in (spare.name for spare in due if spare.name in own.unobserved):
        if not own.unobserved[name].absent:
            fleet.next_dials[name] = time.monotonic() + _SECONDS_TO_NEXT_DIAL


async def observe_spares(fleet: Fleet, spares: Sequence[Host], lock: Lock | None) -> dict[str, HostState | Unobserved]:
    own = fleet.spares
    for name in own.hosts.keys() - {spare.name for spare in spares}:
        own.forget(name)
        fleet.next_dials.pop(name, None)
    await reach_spares(fleet, spares)

    async def state_of(spare: Host) -> HostState | Unobserved:
        if spare.name in own.unobserved:
            return own.unobserved[spare.name]
        try:
            state = await observe_host(shell := own.shell(spare.name), str(spare.address))
            # A machine that belongs to a cluster is left alone, and its lock is that cluster's.
            if lock and not state.identity:
                for error in (await lock.cover([shell], least_token=time.time_ns() // 1_000_000)).values():
                    return unobserved_after(spare.name, error)
        except KeelwrightError as error:
            return unobserved_after(spare.name, error)
        return state

    return dict(zip((spare.name for spare in spares), await asyncio.gather(*map(state_of, spares)), strict=True))
