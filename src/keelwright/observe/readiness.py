"""A second opinion on components that run, but were not ready during the look.

A look is a burst of work on all hosts at once. Where they share processors it starves its own probes, and every look
would find other components to wait for.
"""

import asyncio
from collections.abc import Mapping, Set
from dataclasses import replace

from keelwright.fleet import Fleet
from keelwright.model.services import API_BALANCER, API_SERVER, COMPONENTS
from keelwright.model.state.snapshot import HostState

# A balancer that was starved has given up its servers, and takes one back only after its next check of it.
_SECONDS_FOR_A_BALANCER = 3


async def with_second_opinions(fleet: Fleet, hosts: Mapping[str, HostState]) -> dict[str, HostState]:
    """To be called when all looks have ended."""
    states = await _asked_again(fleet, hosts, set(COMPONENTS) - {API_BALANCER}, seconds=0)
    has_servers = any(state.unit(API_SERVER).ready for state in states.values())
    return await _asked_again(fleet, states, {API_BALANCER}, seconds=_SECONDS_FOR_A_BALANCER if has_servers else 0)


async def _asked_again(
    fleet: Fleet, hosts: Mapping[str, HostState], components: Set[str], seconds: int
) -> dict[str, HostState]:
    async def ask(name: str, state: HostState) -> HostState:
        units = dict(state.units)
        # In turn, so that they do not starve each other again.
        for component, unit in state.units.items():
            is_doubtful = component in components and unit.running and not unit.ready
            if is_doubtful and await fleet.is_ready(name, component, within=seconds):
                units[component] = replace(unit, ready=True, probe_output="")
        return replace(state, units=units)

    return dict(zip(hosts, await asyncio.gather(*map(ask, hosts, hosts.values())), strict=True))
