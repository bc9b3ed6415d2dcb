"""Steps that act on a host that does not answer."""

from keelwright.errors import Code, KeelwrightError
from keelwright.execute.context import Context, handler
from keelwright.execute.kubernetes.objects import edit_node
from keelwright.model.machines import PowerControl
from keelwright.model.steps import dead_hosts as steps
from keelwright.render.objects.node import out_of_service


@handler
async def power_cycle(context: Context, step: steps.PowerCycle) -> None:
    provider = context.fleet.provider
    assert isinstance(provider, PowerControl)
    await provider.power_cycle(step.machine)


@handler
async def release_pods(context: Context, step: steps.ReleasePods) -> None:
    provider = context.fleet.provider
    if not (step.is_fenced or (isinstance(provider, PowerControl) and await provider.is_off(step.machine))):
        raise KeelwrightError(f"{step.host}: it is no longer off, so it keeps its pods.", code=Code.NOT_DEAD)
    await edit_node(context, step.host, out_of_service, None)
