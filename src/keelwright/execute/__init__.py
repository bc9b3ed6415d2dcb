"""Carries out steps. Each type of step has one function in this package that is marked with `@handler`."""

from collections.abc import Sequence
from importlib import import_module
from pkgutil import walk_packages

from keelwright.execute.addons.handlers import fetch_charts
from keelwright.execute.context import HANDLERS, Context
from keelwright.execute.endpoint.cloud import out_of_balancer
from keelwright.execute.host import uploads
from keelwright.execute.peers import leaderless_members, missing_peers
from keelwright.model import steps

__all__ = ["HANDLERS", "Context", "execute", "failed_precondition", "fetch_artifacts"]

# Importing a module registers its handlers.
for module in walk_packages(__path__, f"{__name__}."):
    import_module(module.name)


async def fetch_artifacts(context: Context, planned: Sequence[steps.Step]) -> None:
    await uploads.fetch_artifacts(context, planned)
    await fetch_charts(context, planned)


async def execute(context: Context, step: steps.Step) -> None:
    async with out_of_balancer(context, step):
        await HANDLERS[type(step)](context, step)


async def failed_precondition(context: Context, step: steps.Step) -> str | None:
    """Checks the step's guard on the live hosts. Returns why it does not hold, or None."""
    match step.guard:
        case steps.StillDown(component) if step.host and await context.fleet.is_ready(step.host, component):
            return f"{component} on {step.host} has become ready"
        case steps.NotHolding(address) if step.host and await context.fleet.holders([step.host], address):
            return f"{step.host} holds {address} now"
        case steps.PeersReady() as guard if (down := await missing_peers(context.fleet, guard)) is not None:
            return f"{guard.component} is not ready on {down}"
        case steps.MembersHaveLeader() as guard if (down := await leaderless_members(context.fleet, guard)) is not None:
            return f"etcd is down or has no leader on {down}"
    return None
