"""Restarting the pods that a drain has left on the shim of an earlier containerd."""

import asyncio
import time

from keelwright.errors import Code, KeelwrightError
from keelwright.execute.context import Context
from keelwright.execute.kubernetes.objects import retrying
from keelwright.model import paths
from keelwright.model.state.kube import KubeObject
from keelwright.model.steps.upgrade import RestartPods

POLL_SECONDS = 1
_SHIM = "containerd-shim-runc-v2"


def script(current: str = paths.current("containerd")) -> str:
    """Ends the sandbox of each pod on another shim than that in `current`, and prints the ids of those pods.

    The kubelet then stops the pod's containers gracefully and makes a new sandbox. That serves a static pod too, which
    the API cannot restart. A shim without children has no container left, whether or not it exits.
    """
    return f"""\
wanted=$(readlink -f {current})
for pid in $(grep -lsxF {_SHIM[:15]} /proc/[0-9]*/comm | cut -d / -f 3); do
  case $(readlink /proc/$pid/exe || true) in
    "$wanted"/*) continue ;;
    "${{wanted%/*}}"/*) ;;
    *) continue ;;
  esac
  words=$(tr '\\0' ' ' </proc/$pid/cmdline) || continue
  case $words in *" -namespace k8s.io "*) ;; *) continue ;; esac
  grep -qsx "PPid:.$pid" /proc/[0-9]*/status || continue
  id=${{words##* -id }}; id=${{id%% *}}
  timeout 10 {current}/ctr -n k8s.io tasks kill --signal SIGKILL "$id" >/dev/null 2>&1 || true
  echo "$id"
done
"""


async def restart_pods(context: Context, step: RestartPods) -> None:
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
    if sandboxes := (await context.change(host, script(), "restart the pods of the old containerd")).split():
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
