"""Steps that keep a spare ready, and those that act on a host that does not answer."""

from keelwright.model.steps import dead_hosts as steps
from keelwright.model.steps.spares import PrepareSpare
from keelwright.render.objects.node import out_of_service
from tests.simulation.failures import StepError, require
from tests.simulation.handlers.context import handles
from tests.simulation.handlers.objects import any_api_server


@handles(PrepareSpare)
def _prepare_spare(context, step):
    world = context.world
    for upload in step.lacking:
        if not world.answers(step.host):
            return
        require(not world[step.host].identity, f"{step.host} belongs to a cluster")
        world[step.host].artifacts |= {upload.artifact}
        yield
    if world.answers(step.host):
        machine = world[step.host]
        machine.artifacts -= set(step.outdated)
        if step.packages:
            machine.missing_binaries, machine.packages = frozenset(), machine.packages.union(step.packages.wanted)


@handles(steps.PowerCycle)
def _power_cycle(context, step):
    context.world[step.host].power_off()
    context.world.settle()
    context.world[step.host].power_on()


@handles(steps.RunFence)
def _run_fence(context, step):
    context.world.hooks += (("fence", step.host),)
    if step.host in context.world.machines:
        context.world[step.host].power_off()


@handles(steps.ReleasePods)
def _release_pods(context, step):
    world = context.world
    store = yield from any_api_server(context)
    is_on = step.host in world.machines and world[step.host].is_on
    if is_on and not step.is_fenced:
        raise StepError(f"{step.host} is no longer off", "not-dead")
    require(not is_on, f"the pods of {step.host} are released while it runs")
    if live := store.contents.nodes.get(step.host):
        store.put_node(step.host, out_of_service(live))
    world.busy -= {step.host}
