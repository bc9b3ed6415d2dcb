"""The steps of an upgrade other than restarting components."""

import asyncio
import shlex
import time

from keelwright.clients.waits import report_wait, retry_as_wait
from keelwright.errors import Code, KeelwrightError, RefusedError
from keelwright.execute.context import Context, handler
from keelwright.execute.kubernetes.objects import is_transient, retrying
from keelwright.execute.scripts import step_script
from keelwright.model import paths, steps
from keelwright.model.catalog.artifacts import images_in
from keelwright.model.catalog.version_rules import removed_apis_in_use
from keelwright.model.catalog.versions import series_name
from keelwright.model.kubelet.quantities import quantity
from keelwright.model.reports.events import Note
from keelwright.model.state.kube import KubeObject
from keelwright.model.state.upgrades import minor_of_containerd
from keelwright.plan.checks.evictions import name_of
from keelwright.render.addons.manifests import has_condition
from keelwright.render.components.containerd import CTR, PINNED
from keelwright.render.objects.node import not_ready_because

SECONDS_TO_BE_READY = 180


@handler
@retrying
async def check_removed_apis(context: Context, step: steps.CheckRemovedApis) -> None:
    clients = [await context.fleet.kube(name) for name in step.control_planes]
    metrics = await asyncio.gather(*(client.text("/metrics") for client in clients))
    if in_use := removed_apis_in_use("\n".join(metrics), step.target):
        listed = "; ".join(f"{api}, removed in {series_name(api.release)}" for api in in_use)
        raise RefusedError(
            f"Clients have used APIs that Kubernetes {step.target} no longer serves: {listed}.",
            "The audit log marks their requests with `k8s.io/deprecated`. An API server remembers them until it "
            "restarts, so once they are fixed pass --allow-removed-apis.",
            code=Code.REMOVED_APIS,
        )


@handler
async def check_v2_store(context: Context, step: steps.CheckV2Store) -> None:
    script = f"{paths.current('etcd')}/etcdutl check v2store --data-dir {paths.ETCD_DATA} 2>&1 || echo failed"
    output = await context.fleet.shell(step.host).run(script, "check for data of etcd's v2 API")
    if "detected custom content" in output:
        raise RefusedError(
            f"{step.host}: etcd holds data of the v2 API, on which the next minor does not start.",
            "Move that data to the v3 API or delete it, and drop `enable-v2`.",
            code=Code.PREFLIGHT,
        )
    if output.endswith("failed\n"):
        context.emit(Note(f"{step.host}: `etcdutl check v2store` gave no result: {output.splitlines()[0][:200]}"))


def _is_not_yet(error: BaseException) -> bool:
    return is_transient(error) or (isinstance(error, KeelwrightError) and error.code == Code.NOT_READY)


@handler
@retry_as_wait(_is_not_yet, timeout=SECONDS_TO_BE_READY, wait_max=0.3, wait_jitter=0.05)
async def await_node(context: Context, step: steps.AwaitNode) -> None:
    node = await (await context.any_api_server()).get(f"/api/v1/nodes/{step.host}")
    info = node["status"].get("nodeInfo", {})
    kubelet, runtime = info.get("kubeletVersion", ""), info.get("containerRuntimeVersion", "")
    cause = not_ready_because(node)
    if kubelet.removeprefix("v").replace("+", "-").partition("-")[0] != step.version:
        cause = f"it still reports the kubelet {kubelet}"
    elif step.containerd not in (None, minor_of_containerd(runtime)):
        cause = f"it still reports the runtime {runtime}"
    elif step.boot_id not in (None, info.get("bootID")):
        cause = "it has not reported since the host booted"
    for resource, most in step.at_most:
        if (quantity(reported := node["status"].get("allocatable", {}).get(resource)) or 0) > most:
            cause = f"it still reports {reported} of {resource} as allocatable"
    if cause:
        raise KeelwrightError(
            f"{step.host}: its Node is not ready: {cause}.",
            f"See `keelwright logs {step.host} kubelet`.",
            code=Code.NOT_READY,
        )


@handler
async def restart_pods(context: Context, step: steps.RestartPods) -> None:
    deadline = time.monotonic() + step.timeout
    were_ready = {name_of(pod) for pod in await _live_pods(context, step.host) if has_condition(pod, "Ready")}
    while obstacle := await _restart_obstacle(context, step.host, were_ready):
        if time.monotonic() > deadline:
            raise KeelwrightError(
                f"{step.host}: {obstacle}.",
                f"The node stays cordoned. See `keelwright logs {step.host} kubelet`, and run this again.",
                code=Code.DRAIN,
            )
        report_wait(obstacle)
        await asyncio.sleep(1)


async def _restart_obstacle(context: Context, host: str, were_ready: set[str]) -> str | None:
    script = step_script("end-old-shims.sh", CURRENT=paths.current("containerd"))
    if sandboxes := (await context.change(host, script, "restart the pods of the old containerd")).split():
        return f"these sandboxes still run on the old shim: {', '.join(each[:13] for each in sandboxes[:10])}"
    pods = await _live_pods(context, host)
    unready = sorted(were_ready & {name_of(pod) for pod in pods if not has_condition(pod, "Ready")})
    return f"these pods are not ready again on the new containerd: {', '.join(unready[:10])}" if unready else None


@retrying
async def _live_pods(context: Context, host: str) -> list[KubeObject]:
    client = await context.any_api_server()
    pods = await client.items("/api/v1/pods", fieldSelector=f"spec.nodeName={host}")
    return [pod for pod in pods if pod["status"].get("phase") not in ("Succeeded", "Failed")]


@handler
async def prune_binaries(context: Context, step: steps.PruneBinaries) -> None:
    folders = shlex.join(map(paths.unpacked, step.artifacts))
    images = shlex.join(image for artifact in step.artifacts for image in images_in(artifact))
    # Once it is no longer pinned, the kubelet collects an image under all of its names.
    unpin = f"for image in {images}; do {CTR} -n k8s.io images label $image {PINNED}= || true; done"
    await context.change(step.host, f"{unpin}\nrm -rf {folders}", "delete old binaries")
