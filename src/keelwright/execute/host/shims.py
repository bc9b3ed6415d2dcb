"""Restarts the pods that a drain has left on the shim of an earlier containerd."""

import asyncio
import time

from keelwright.errors import Code, KeelwrightError
from keelwright.execute.context import Context, handler
from keelwright.execute.kubernetes.objects import retrying
from keelwright.execute.scripts import step_script
from keelwright.model import paths, steps
from keelwright.model.state.kube import KubeObject

POLL_SECONDS = 1


@handler
async def restart_pods(context: Context, step: steps.RestartPods) -> None:
    deadline = time.monotonic() + step.timeout
    were_ready = {_name(pod) for pod in await _pods(context, step.host) if _is_ready(pod)}
    while obstacle := await _obstacle(context, step.host, were_ready):
        if time.monotonic() > deadline:
            raise KeelwrightError(
                f"{step.host}: {obstacle}.",
                "The node stays cordoned. See `journalctl -u kubelet` on it, and run this again.",
                code=Code.DRAIN,
            )
        await asyncio.sleep(POLL_SECONDS)


async def _obstacle(context: Context, host: str, were_ready: set[str]) -> str | None:
    script = step_script("end-old-shims.sh", CURRENT=paths.current("containerd"))
    if sandboxes := (await context.change(host, script, "restart the pods of the old containerd")).split():
        return f"these sandboxes still run on the old shim: {', '.join(each[:13] for each in sandboxes[:10])}"
    unready = sorted(were_ready & {_name(pod) for pod in await _pods(context, host) if not _is_ready(pod)})
    return f"these pods are not ready again on the new containerd: {', '.join(unready[:10])}" if unready else None


@retrying
async def _pods(context: Context, host: str) -> list[KubeObject]:
    client = await context.any_api_server()
    pods = await client.items("/api/v1/pods", fieldSelector=f"spec.nodeName={host}")
    return [pod for pod in pods if pod["status"].get("phase") not in ("Succeeded", "Failed")]


def _name(pod: KubeObject) -> str:
    return "{namespace}/{name}".format_map(pod["metadata"])


def _is_ready(pod: KubeObject) -> bool:
    return any((each["type"], each["status"]) == ("Ready", "True") for each in pod["status"].get("conditions", ()))
