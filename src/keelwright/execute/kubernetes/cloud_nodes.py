"""Creating a Node again, for a machine with another provider ID."""

from keelwright.clients.kube import KubeClient
from keelwright.execute.context import Context
from keelwright.model.services import KUBELET
from keelwright.model.state.kube import KubeObject
from keelwright.model.steps import DesiredNode
from keelwright.render.objects import cloud_node
from keelwright.render.objects.node import RECREATED, was_made_by_us

# It names the Node's UID as the owner of its CSINode, and reads that UID only at its start.
_RESTART_KUBELET = f"if systemctl is-active --quiet {KUBELET}; then systemctl restart {KUBELET}; fi"


async def recreate_if_stale(context: Context, desired: DesiredNode) -> None:
    """Also finishes what a killed run began. The caller's next edit of the Node takes the mark off."""
    client = await context.any_api_server()
    node = await _with_own_id(client, desired)
    if node and RECREATED in node["metadata"].get("annotations", {}):
        await context.change(desired.name, _RESTART_KUBELET, "restart the kubelet")
        await client.delete(cloud_node.copy_path(desired.name))


async def _with_own_id(client: KubeClient, desired: DesiredNode) -> KubeObject | None:
    path, copy_path = f"/api/v1/nodes/{desired.name}", cloud_node.copy_path(desired.name)
    live = await client.find(path)
    if live and cloud_node.names_other_machine(live, desired):
        successor = cloud_node.successor(live, desired)
        await client.apply(copy_path, cloud_node.as_copy(successor))
    # The kubelet may have registered a bare Node since a run was killed.
    elif not (live and was_made_by_us(live)) and (copy := await client.find(copy_path)):
        successor = cloud_node.from_copy(copy, desired)
    else:
        return live
    await client.delete(path)
    await client.create("/api/v1/nodes", successor)
    return successor
