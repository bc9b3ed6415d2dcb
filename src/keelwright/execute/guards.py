"""A step's guard, checked on the live hosts just before the step acts."""

import asyncio

from keelwright.execute.context import Context
from keelwright.model import steps


async def failed_precondition(context: Context, step: steps.Step) -> str | None:
    """Why the step must not act now, if there is a reason."""
    match step.guard:
        case steps.StillDown(component) if step.host and await context.fleet.is_ready(step.host, component):
            return f"{component} on {step.host} has become ready"
        case steps.NotHolding(address) if step.host and await context.fleet.holders([step.host], address):
            return f"{step.host} holds {address} now"
        case steps.PeersReady(component, peers, needed):
            ready = await asyncio.gather(*(context.fleet.is_ready(peer, component) for peer in peers))
            if sum(ready) < needed:
                down = ", ".join(peer for peer, is_ready in zip(peers, ready, strict=True) if not is_ready)
                return f"{component} is not ready on {down}"
    return None
