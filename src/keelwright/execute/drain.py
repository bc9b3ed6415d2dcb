"""Moving the pods off a node."""

import asyncio
import time

from keelwright.errors import KeelwrightError
from keelwright.execute.context import Context
from keelwright.execute.objects import is_passing
from keelwright.kube import ApiError, KubeClient
from keelwright.model import steps
from keelwright.model.kube_state import KubeObject
from keelwright.model.services import KUBELET

POLL_SECONDS = 0.3


async def drain(context: Context, step: steps.Drain) -> None:
    """Without a timeout, its patience runs out only while no pod leaves."""
    # Without a kubelet nobody will ever confirm that an evicted pod has ended.
    awaits_ends = await context.fleet.is_ready(step.host, KUBELET)
    obstacles: dict[str, str] = {}
    # A pod that ignores the cordon is back as soon as it is evicted, so only those found at first count.
    found: set[str] | None = None
    deadline = time.monotonic() + (step.timeout or context.drain_patience)
    while True:
        try:
            client = await context.any_api_server()
            pods = await client.items("/api/v1/pods", fieldSelector=f"spec.nodeName={step.host}")
            found = {pod["metadata"]["uid"] for pod in pods} if found is None else found
            pods = [pod for pod in pods if pod["metadata"]["uid"] in found]
            pods = [pod for pod in pods if _must_move(pod) and (awaits_ends or not _is_ending(pod))]
            now = {_name(pod): await _evict(client, pod) for pod in pods}
        except KeelwrightError as error:
            if not is_passing(error) or time.monotonic() > deadline:
                raise
        else:
            if not now:
                return
            if obstacles.items() - now.items() and not step.timeout:
                grace = max(pod["metadata"].get("deletionGracePeriodSeconds", 0) for pod in pods)
                deadline = time.monotonic() + context.drain_patience + grace
            obstacles = now
            if time.monotonic() > deadline:
                raise KeelwrightError(
                    f"{step.host}: the drain has stalled. "
                    + "; ".join(f"pod {name}: {cause}" for name, cause in sorted(now.items())[:10])
                    + ".",
                    "The node stays cordoned. Make room or loosen the budget, and run this again.",
                    code="drain",
                )
        await asyncio.sleep(POLL_SECONDS)


def _must_move(pod: KubeObject) -> bool:
    metadata = pod["metadata"]
    belongs_to_node = any(owner["kind"] in ("DaemonSet", "Node") for owner in metadata.get("ownerReferences", ()))
    return not belongs_to_node and pod["status"].get("phase") not in ("Succeeded", "Failed")


def _is_ending(pod: KubeObject) -> bool:
    return "deletionTimestamp" in pod["metadata"]


def _name(pod: KubeObject) -> str:
    return "{namespace}/{name}".format_map(pod["metadata"])


async def _evict(client: KubeClient, pod: KubeObject) -> str:
    """Returns what keeps the pod on the node."""
    if _is_ending(pod):
        return "it was evicted and has not ended"
    metadata = pod["metadata"]
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": metadata["name"]},
        # A StatefulSet's next pod has the same name, on another node.
        "deleteOptions": {"preconditions": {"uid": metadata["uid"]}},
    }
    try:
        await client.create("/api/v1/namespaces/{namespace}/pods/{name}/eviction".format_map(metadata), eviction)
    except ApiError as error:
        if error.status not in (404, 409):
            return error.said.rstrip(".")
    return "it was evicted"
