"""Steps that write Nodes and Keelwright's own objects."""

from collections.abc import Callable
from functools import partial

from keelwright.clients.kube import ApiError, KubeClient
from keelwright.clients.waits import retry_as_wait
from keelwright.errors import UnreachableError
from keelwright.execute.context import Context, handler
from keelwright.execute.kubernetes.cloud_nodes import recreate_if_stale
from keelwright.model import steps
from keelwright.model.state.kube import KubeObject
from keelwright.plan.checks.hand_edits import name_at, without_edited_fields
from keelwright.render.objects import dns_replicas
from keelwright.render.objects.node import cordoned, new_node, reconciled, uncordoned


def is_transient(error: BaseException) -> bool:
    """A conflict, or a server that is busy or starting. Each handler reads before it writes again."""
    if isinstance(error, ApiError):
        return error.status in (409, 429) or error.status >= 500
    return isinstance(error, UnreachableError)


retrying = retry_as_wait(is_transient, timeout=45, wait_max=1, wait_jitter=0.1)


@handler
@retrying
async def apply_objects(context: Context, step: steps.ApplyObjects) -> None:
    client = await context.any_api_server()
    for path, wanted in step.apply:
        if body := await to_apply(client, step, path, wanted):
            await client.apply(path, body)
    for path in step.delete:
        await client.delete(path)


async def to_apply(client: KubeClient, step: steps.ApplyObjects, path: str, wanted: KubeObject) -> KubeObject | None:
    """Hand edits are looked for again, since the plan may have been made while no API server could show the object."""
    return wanted if name_at(path, wanted) in step.overwrite else without_edited_fields(await client.find(path), wanted)


@handler
async def configure_node(context: Context, step: steps.ConfigureNode) -> None:
    if step.desired.provider_id:
        await retrying(recreate_if_stale)(context, step.desired)
    await edit_node(context, step.host, lambda live: reconciled(live, step.desired), new_node(step.desired))


@handler
async def cordon(context: Context, step: steps.Cordon) -> None:
    edit = partial(cordoned, shim_minor=step.shim_minor, is_for_change=step.is_for_change)
    await edit_node(context, step.host, edit, None)


@handler
async def move_dns(context: Context, step: steps.MoveDns) -> None:
    # Their Nodes can still be Ready, and would get the new pods.
    for name in step.away_from:
        await edit_node(context, name, cordoned, None)
    for name in step.away_from:
        await _delete_pods(context, name, dns_replicas.PODS, labelSelector=dns_replicas.SELECTOR)


async def uncordon(context: Context, name: str) -> None:
    await edit_node(context, name, uncordoned, None)


@handler
async def delete_node(context: Context, step: steps.DeleteNode) -> None:
    # Kubernetes does this by itself a minute later. Until then a StatefulSet or DNS pod would not be replaced.
    await _delete_pods(context, step.host, "/api/v1/pods")
    await delete_object(context, f"/api/v1/nodes/{step.host}")


@retrying
async def delete_object(context: Context, path: str) -> None:
    await (await context.any_api_server()).delete(path)


@retrying
async def _delete_pods(context: Context, node: str, collection: str, **selectors: str) -> None:
    """At once, since the node has no kubelet that could confirm their end."""
    client = await context.any_api_server()
    for pod in await client.items(collection, fieldSelector=f"spec.nodeName={node}", **selectors):
        path = "/api/v1/namespaces/{namespace}/pods/{name}".format_map(pod["metadata"])
        await client.delete(path, gracePeriodSeconds="0")


@retrying
async def edit_node(
    context: Context, name: str, edit: Callable[[KubeObject], KubeObject], if_missing: KubeObject | None
) -> None:
    client = await context.any_api_server()
    live = await client.find(f"/api/v1/nodes/{name}")
    if live is None and if_missing:
        await client.create("/api/v1/nodes", if_missing)
    elif live and (wanted := edit(live)) != live:
        await client.replace(f"/api/v1/nodes/{name}", wanted)
