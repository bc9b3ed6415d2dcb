"""Changes a CoreDNS that is serving. The replicas never see a Corefile that the canary has not passed."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from keelwright.clients.kube import ApiError, KubeClient
from keelwright.clients.log import tolerating
from keelwright.clients.waits import report_wait
from keelwright.errors import Code, KeelwrightError
from keelwright.execute.context import Context, handler
from keelwright.execute.kubernetes.objects import apply_objects, delete_object, is_transient, retrying, to_apply
from keelwright.model import steps
from keelwright.model.reports.events import Note
from keelwright.model.reports.terminal import last_line
from keelwright.model.state.kube import KubeObject
from keelwright.render.addons.manifests import has_condition
from keelwright.render.objects import dns, dns_canary
from keelwright.render.objects.dns_replicas import PODS, SELECTOR, unready_replicas
from keelwright.render.objects.node import not_ready_because

T = TypeVar("T")

POLL_SECONDS = 0.3
# For a pod to start, and for a rollout to make any progress. A CoreDNS that exits is noticed at once.
SECONDS_TO_START = 120
# For a canary that runs, to resolve a name.
SECONDS_TO_ANSWER = 30
# The loop plugin ends CoreDNS only after its start.
STEADY_SECONDS = 2
# A new replica finds no node until the old one there has ended, and the scheduler has tried again.
SECONDS_TO_BE_PLACED = 15
_REMEDY = "Correct `network.dns`, or what was edited by hand in CoreDNS's ConfigMap or Deployment."


@handler
async def roll_out_dns(context: Context, step: steps.RollOutDns) -> None:
    if any(has_condition(pod, "Ready") for pod in await _canaries(context)):
        # A killed run has left it, and it may be all that serves. The change at hand may be what fixes the replicas.
        with tolerating(KeelwrightError):
            await _await_replicas(context, step)
    if step.apply and (node := await _canary_node(context, step)):
        try:
            await _try_canary(context, step, node)
        except KeelwrightError:
            with tolerating(KeelwrightError):
                await _clean_up(context)
            raise
        await apply_objects(context, step)
        await _await_replicas(context, step)
    else:
        await apply_objects(context, step)
    await _clean_up(context)


@retrying
async def _call(context: Context, request: Callable[[KubeClient], Awaitable[T]]) -> T:
    return await request(await context.any_api_server())


async def _canaries(context: Context) -> list[KubeObject]:
    return await _call(context, lambda client: client.items(PODS, labelSelector=dns.CANARY_LABEL))


async def _clean_up(context: Context) -> None:
    for pod in await _canaries(context):
        await delete_object(context, f"{PODS}/{pod['metadata']['name']}")
    await delete_object(context, dns.CANARY_CONFIG)


async def _nodes_and_replicas(client: KubeClient) -> tuple[dict[str, KubeObject], list[KubeObject]]:
    nodes = {node["metadata"]["name"]: node for node in await client.items("/api/v1/nodes")}
    return nodes, await client.items(PODS, labelSelector=SELECTOR)


async def _canary_node(context: Context, step: steps.RollOutDns) -> str | None:
    """Preferably one on which CoreDNS is known to work. None: no pod can run yet, so there is nothing to protect."""
    nodes, replicas = await _call(context, _nodes_and_replicas)
    hosting = {pod["spec"].get("nodeName") for pod in replicas}
    serving = {pod["spec"].get("nodeName") for pod in replicas if has_condition(pod, "Ready")}
    ready = {name for name, node in nodes.items() if not not_ready_because(node)}
    able = (name for name in step.nodes if name in hosting | ready)
    return min(able, key=lambda name: (name not in ready, name not in serving, name not in hosting), default=None)


async def _try_canary(context: Context, step: steps.RollOutDns, node: str) -> None:
    """Returns once it is in the Service."""

    async def outcome(client: KubeClient, path: str) -> KubeObject:
        """The object as this step would leave it."""
        wanted = dict(step.apply).get(path)
        body = wanted and await to_apply(client, step, path, wanted)
        return await (client.apply(path, body, dry_run=True) if body else client.get(path))

    async def create(client: KubeClient) -> KubeObject:
        config, deployment = await outcome(client, dns.CONFIG), await outcome(client, dns.DEPLOYMENT)
        copy = await client.apply(dns.CANARY_CONFIG, dns_canary.config_map(config.get("data", {})))
        template = deployment["spec"]["template"]
        return await client.create(PODS, dns_canary.pod(context.record.spec, template, node, copy["metadata"]["uid"]))

    try:
        name = (await _call(context, create))["metadata"]["name"]
    except ApiError as error:
        if is_transient(error):
            raise
        remedy = "If an admission policy rejects it, give it the labels or annotations that it needs in `verify.pod`."
        message = f"The API rejects the change of CoreDNS, or its canary pod: {error.output}"
        raise KeelwrightError(message, remedy, code=Code.NOT_READY) from None
    await _await_canary(context, name, node, "ContainersReady", STEADY_SECONDS)
    await _call(context, lambda client: client.apply(f"{PODS}/{name}/status", dns_canary.passed(name)))
    await _await_canary(context, name, node, "Ready", 0)


async def _await_canary(context: Context, name: str, node: str, condition: str, steady_seconds: float) -> None:
    deadline, unmet_at = time.monotonic() + SECONDS_TO_START, time.monotonic()
    while True:
        pod = await _call(context, lambda client: client.find(f"{PODS}/{name}")) or {}
        status, now = pod.get("status", {}), time.monotonic()
        states = {each["name"]: each["state"] for each in status.get("containerStatuses", ())}
        if ended := states.get(dns.CONTAINER, {}).get("terminated"):
            words = dns_canary.last_words(ended.get("message", "")) or ended.get("reason", "nothing")
            raise KeelwrightError(
                f"CoreDNS rejects the new configuration, which no serving pod was given. It said: {words}",
                _REMEDY,
                code=Code.NOT_READY,
            )
        if not has_condition(pod, condition):
            unmet_at = now
        elif now - unmet_at >= steady_seconds:
            return
        if is_running := bool(states) and all("running" in state for state in states.values()):
            deadline = min(deadline, now + SECONDS_TO_ANSWER)
        if not pod or status.get("phase") == "Failed" or (now > deadline and unmet_at == now):
            raise await _silence(context, name, node) if is_running else _failed_start(node, pod)
        report_wait(f"CoreDNS's canary pod on {node} {'is being tested' if is_running else 'has not started yet'}")
        await asyncio.sleep(POLL_SECONDS)


def _failed_start(node: str, pod: KubeObject) -> KeelwrightError:
    status = pod.get("status", {})
    waiting = (each["state"].get("waiting", {}) for each in status.get("containerStatuses", ()))
    causes = (status.get("message"), *(each.get("message") or each.get("reason") for each in waiting))
    cause = next(filter(None, causes), "its kubelet has not picked it up" if pod else "it was deleted")
    return KeelwrightError(
        f"{node}: CoreDNS's canary pod does not start: {last_line(cause)}.",
        f"See `keelwright logs {node} kubelet`.",
        code=Code.NOT_READY,
    )


async def _silence(context: Context, name: str, node: str) -> KeelwrightError:
    words = ""
    with tolerating(KeelwrightError):
        client = await context.any_api_server()
        words = dns_canary.last_words(await client.text(f"{PODS}/{name}/log?container={dns.CONTAINER}&tailLines=20"))
    return KeelwrightError(
        f"With the new configuration, which no serving pod was given, CoreDNS runs on {node} but does not resolve "
        f"{dns_canary.known_name(context.record.spec)}. It said: {words or 'nothing'}",
        _REMEDY,
        code=Code.NOT_READY,
    )


async def _await_replicas(context: Context, step: steps.RollOutDns) -> None:
    """A replica that has no node, or one that is down, does not fail the change as long as another serves."""
    seen: set[object] = set()
    since = time.monotonic()
    while True:
        deployment = await _call(context, lambda client: client.get(dns.DEPLOYMENT))
        status, wanted = deployment.get("status", {}), deployment["spec"]["replicas"]
        counts = tuple(status.get(key, 0) for key in ("replicas", "updatedReplicas", "readyReplicas"))
        is_noticed = status.get("observedGeneration", 0) >= deployment["metadata"]["generation"]
        if is_noticed and counts == (wanted,) * 3:
            return
        nodes, pods = await _call(context, _nodes_and_replicas)
        unready = list(unready_replicas(pods, nodes, step.nodes))
        if (progress := (counts, frozenset((each.pod, each.state) for each in unready))) not in seen:
            seen.add(progress)
            since = time.monotonic()
        current = deployment["spec"]["template"]["metadata"].get("annotations", {}).items()
        new = {pod["metadata"]["name"] for pod in pods if current <= pod["metadata"].get("annotations", {}).items()}
        failing = [each for each in unready if each.state == "failing" and each.pod in new]
        waited, causes = time.monotonic() - since, "; ".join(map(str, failing or unready))
        is_stuck = is_noticed and waited > SECONDS_TO_BE_PLACED and all(each.state == "unplaced" for each in unready)
        if is_stuck and counts[2] and not has_condition(deployment, "ReplicaFailure"):
            cause = causes or "a node is down"
            context.emit(Note(f"Warning: {counts[2]} of {wanted} CoreDNS replicas are ready, since {cause}."))
            return
        if failing or is_stuck or waited > SECONDS_TO_START:
            refusals = (each["message"] for each in status.get("conditions", ()) if each["type"] == "ReplicaFailure")
            raise KeelwrightError(
                f"The new CoreDNS replicas do not become ready: {causes or next(refusals, 'none was created')}.",
                "See `kubectl -n kube-system describe pods -l k8s-app=kube-dns`.",
                code=Code.NOT_READY,
            )
        report_wait(causes or f"{counts[1]} of {wanted} CoreDNS replicas are new, and {counts[2]} are ready")
        await asyncio.sleep(POLL_SECONDS)
