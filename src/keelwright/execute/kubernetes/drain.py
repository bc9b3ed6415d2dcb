"""Evicts the pods of a node."""

import asyncio
import time

from keelwright.clients.kube import ApiError, KubeClient
from keelwright.clients.log import tolerating
from keelwright.clients.waits import report_wait
from keelwright.errors import Code, KeelwrightError, PausedError
from keelwright.execute.context import Context, handler
from keelwright.execute.kubernetes.objects import is_transient
from keelwright.model import steps
from keelwright.model.services import KUBELET
from keelwright.model.state.kube import KubeObject, is_dns
from keelwright.plan.checks.evictions import is_ending, must_move, name_of
from keelwright.render.objects.dns_replicas import PODS, SELECTOR

POLL_SECONDS = 0.3
_SECONDS_FOR_DNS = 10
_MOST_NAMED = 2
_EVICTED = "it was evicted"


@handler
async def drain(context: Context, step: steps.Drain) -> None:
    """Unless the step has a timeout, it fails only when no pod has left for a while. A stop ends it at once."""
    # Without a kubelet nobody will ever confirm that an evicted pod has ended.
    awaits_ends = await context.fleet.is_ready(step.host, KUBELET)
    obstacles: dict[str, str] = {}
    # A pod that ignores the cordon is back as soon as it is evicted, so only those found at first count.
    found: set[str] | None = None
    deadline = time.monotonic() + (step.timeout or context.drain_patience)

    def is_awaited(pod: KubeObject) -> bool:
        return awaits_ends and (step.awaits_dns or not is_dns(pod))

    while not context.stop.is_set():
        try:
            client = await context.any_api_server()
            pods = await client.items("/api/v1/pods", fieldSelector=_on(step.host))
            found = {pod["metadata"]["uid"] for pod in pods} if found is None else found
            pods = [pod for pod in pods if pod["metadata"]["uid"] in found]
            pods = [pod for pod in pods if must_move(pod) and (is_awaited(pod) or not is_ending(pod))]
            now = {name_of(pod): await _evict(client, pod) for pod in pods}
        except KeelwrightError as error:
            if not is_transient(error) or time.monotonic() > deadline:
                raise
            report_wait(error.message)
        else:
            if not now:
                return
            if obstacles.items() - now.items() and not step.timeout:
                deadline = time.monotonic() + context.drain_patience
            obstacles = now
            causes = "; ".join(f"pod {name}: {cause}" for name, cause in sorted(now.items())[:10])
            if time.monotonic() > deadline:
                limit = "upgrade.drainTimeoutSeconds" if step.timeout else "--drain-patience"
                raise KeelwrightError(
                    f"{step.host}: the drain has stalled. {causes}.",
                    f"The node stays cordoned. Make room, loosen the budget or raise {limit}, and run this again.",
                    code=Code.DRAIN,
                )
            report_wait(_holders(now))
        await asyncio.sleep(POLL_SECONDS)
    raise PausedError(f"{step.host}: the drain was stopped.", code=Code.STOPPED)


async def await_evicted_dns(context: Context, node: str) -> None:
    """Comes before a drained node's containers are killed. Until CoreDNS ends, some kube-proxy may still use it."""
    if not await context.fleet.is_ready(node, KUBELET):
        return
    with tolerating(KeelwrightError, TimeoutError):
        async with asyncio.timeout(_SECONDS_FOR_DNS):
            client = await context.any_api_server()
            while any(map(is_ending, await client.items(PODS, labelSelector=SELECTOR, fieldSelector=_on(node)))):
                report_wait("its CoreDNS has not ended yet")
                await asyncio.sleep(POLL_SECONDS)


def _on(node: str) -> str:
    return f"spec.nodeName={node}"


def _holders(obstacles: dict[str, str]) -> str:
    """Pods whose eviction is refused come first, since the others leave by themselves."""
    ordered = sorted(obstacles.items(), key=lambda each: (each[1].startswith(_EVICTED), each[0]))
    named = [f"pod {name}: {cause}" for name, cause in ordered[:_MOST_NAMED]]
    rest = len(ordered) - len(named)
    return "; ".join([*named, f"and {rest} more"] if rest else named)


async def _evict(client: KubeClient, pod: KubeObject) -> str:
    """Returns what keeps the pod on the node."""
    if is_ending(pod):
        grace = pod["metadata"].get("deletionGracePeriodSeconds", 0)
        return f"{_EVICTED} and has not ended, with a grace period of {grace} s"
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
            return error.output.rstrip(".")
    return _EVICTED
