"""Steps that go through the Kubernetes API."""

from collections.abc import Callable

import stamina

from keelwright.clients.kube import ApiError
from keelwright.errors import UnreachableError
from keelwright.execute.context import Context
from keelwright.model import steps
from keelwright.model.state.kube import KubeObject
from keelwright.plan.checks.hand_edits import name_at, without_edited_fields
from keelwright.render.objects.node import cordoned, new_node, reconciled, uncordoned


def is_passing(error: BaseException) -> bool:
    """A conflict, or a server that is busy or starting. Each handler here looks before it writes again."""
    if isinstance(error, ApiError):
        return error.status in (409, 429) or error.status >= 500
    return isinstance(error, UnreachableError)


retrying = stamina.retry(on=is_passing, attempts=None, timeout=45, wait_max=1, wait_jitter=0.1)


@retrying
async def apply_objects(context: Context, step: steps.ApplyObjects) -> None:
    client = await context.any_api_server()
    for path, wanted in step.apply:
        # The plan may have been made while no API server could show the object.
        body = (
            wanted
            if name_at(path, wanted) in step.overwrite
            else without_edited_fields(await client.find(path), wanted)
        )
        if body:
            await client.apply(path, body)
    for path in step.delete:
        await client.delete(path)


async def configure_node(context: Context, step: steps.ConfigureNode) -> None:
    await _edit_node(context, step.host, lambda live: reconciled(live, step.desired), new_node(step.desired))


async def cordon(context: Context, step: steps.Cordon) -> None:
    await _edit_node(context, step.host, lambda live: cordoned(live, step.shim_minor), None)


async def uncordon(context: Context, name: str) -> None:
    await _edit_node(context, name, uncordoned, None)


@retrying
async def delete_node(context: Context, step: steps.DeleteNode) -> None:
    client = await context.any_api_server()
    # Kubernetes does this by itself a minute later. Until then a StatefulSet's or DNS's pod would have no successor.
    for pod in await client.items("/api/v1/pods", fieldSelector=f"spec.nodeName={step.host}"):
        await client.delete(
            "/api/v1/namespaces/{namespace}/pods/{name}".format_map(pod["metadata"]), gracePeriodSeconds="0"
        )
    await client.delete(f"/api/v1/nodes/{step.host}")


@retrying
async def _edit_node(
    context: Context, name: str, edit: Callable[[KubeObject], KubeObject], if_missing: KubeObject | None
) -> None:
    client = await context.any_api_server()
    live = await client.find(f"/api/v1/nodes/{name}")
    if live is None and if_missing:
        await client.create("/api/v1/nodes", if_missing)
    elif live and (wanted := edit(live)) != live:
        await client.replace(f"/api/v1/nodes/{name}", wanted)
