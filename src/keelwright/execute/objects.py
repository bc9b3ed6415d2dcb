"""Steps that go through the Kubernetes API."""

import stamina

from keelwright.errors import UnreachableError
from keelwright.execute.context import Context
from keelwright.kube import ApiError
from keelwright.model import steps
from keelwright.render.node_object import new_node, reconciled


def is_passing(error: BaseException) -> bool:
    """A conflict, or a server that is busy or starting. Each handler here looks before it writes again."""
    if isinstance(error, ApiError):
        return error.status in (409, 429) or error.status >= 500
    return isinstance(error, UnreachableError)


_patiently = stamina.retry(on=is_passing, attempts=None, timeout=45, wait_max=1, wait_jitter=0.1)


@_patiently
async def apply_objects(context: Context, step: steps.ApplyObjects) -> None:
    client = await context.any_api_server()
    for path, body in step.apply:
        await client.apply(path, body)
    for path in step.delete:
        await client.delete(path)


@_patiently
async def configure_node(context: Context, step: steps.ConfigureNode) -> None:
    client = await context.any_api_server()
    path = f"/api/v1/nodes/{step.host}"
    live = await client.find(path)
    if live is None:
        await client.create("/api/v1/nodes", new_node(step.wish))
    elif (wanted := reconciled(live, step.wish)) != live:
        await client.replace(path, wanted)
