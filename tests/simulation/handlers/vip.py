"""Steps that move the VIP."""

from keelwright.model import services as named
from keelwright.model import steps
from tests.simulation.failures import StepError, require
from tests.simulation.handlers.context import handles
from tests.simulation.handlers.units import bounce


@handles(steps.HandOverVip)
def _hand_over_vip(context, step):
    world, machine = context.world, context.machine(step)
    able = [name for name in world.machines if name != step.host and world.can_hold_vip(name)]
    if not set(able) & set(step.successors):
        raise StepError(f"{step.host}: no successor took the VIP, so it was given back")
    machine.stop(named.KEEPALIVED)
    machine.handover = frozenset()
    if world.holder == step.host:
        # keepalived chooses, and knows nothing of the plan.
        world.holder = context.random.choice(able)
        require(world.failed or world.holder in step.successors, f"the VIP went to {world.holder}, which is not ready")


@handles(steps.DrainConnections)
def _recycle(context, step):
    world, machine = context.world, context.machine(step)
    if world.reach(step.old_holder).handover is not None:
        yield from bounce(world, machine, named.API_SERVER)
        world.reach(step.old_holder).handover |= {step.host}


@handles(steps.EndHandover)
def _end_handover(context, step):
    context.machine(step).handover = None
