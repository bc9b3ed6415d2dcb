"""A kubelet's settings as its host has them, and the load of the pods on its node."""

import asyncio
import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace

import stamina

from keelwright.clients.kube import ApiError, KubeClient
from keelwright.clients.log import tolerating
from keelwright.errors import KeelwrightError
from keelwright.fleet import Fleet
from keelwright.model.kubelet.load import NodeLoad, PodLoad, requests_of
from keelwright.model.kubelet.resources import InstalledKubelet, resources_of
from keelwright.model.services import API_SERVER
from keelwright.model.spec.cluster import ClusterSpec
from keelwright.model.state.snapshot import Snapshot
from keelwright.model.steps import PodsFit
from keelwright.plan.checks.evictions import must_move
from keelwright.plan.kubelet_changes import nodes_that_may_shrink
from keelwright.render.kubelet_settings import CONFIG
from keelwright.render.pod import MARK

_NODES_AT_ONCE = 16


def installed_kubelet(config: str, unit_lines: Iterable[str], policies: Mapping[str, str]) -> InstalledKubelet | None:
    """None if its files are missing or damaged. The unit has one word of the command on each line."""
    words = (line.removesuffix("\\").strip().strip('"').replace("%%", "%") for line in unit_lines)
    flags = [word for word in words if word.startswith("--")]
    with suppress(ValueError):
        if isinstance(settings := json.loads(config), dict) and flags:
            return InstalledKubelet(resources_of(settings, flags, CONFIG), policies)
    return None


async def with_loads(fleet: Fleet, spec: ClusterSpec, snapshot: Snapshot) -> Snapshot:
    """Listing pods costs too much for every run, so only the nodes that may have less for them are asked about."""
    names = sorted(await asyncio.to_thread(nodes_that_may_shrink, spec, snapshot)) if snapshot.kube else []
    if not names:
        return snapshot
    servers = [name for name, state in snapshot.hosts.items() if state.unit(API_SERVER).ready]
    turn, loads = asyncio.Semaphore(_NODES_AT_ONCE), dict[str, NodeLoad]()

    async def ask(client: KubeClient, name: str) -> None:
        async with turn:
            with tolerating(KeelwrightError):
                loads[name] = await load_of(client, name)

    with tolerating(KeelwrightError):
        client = await fleet.any_api_server(servers)
        await asyncio.gather(*(ask(client, name) for name in names))
    return replace(snapshot, loads=loads)


async def load_of(client: KubeClient, node: str) -> NodeLoad:
    selector = f"spec.nodeName={node},status.phase!=Succeeded,status.phase!=Failed"
    pods = tuple(
        PodLoad(requests_of(pod), stays=not must_move(pod), is_ours=MARK in pod["metadata"].get("labels", {}))
        for pod in await client.items("/api/v1/pods", fieldSelector=selector)
    )
    try:
        return NodeLoad(pods, await _memory_in_use(client, node) if pods else 0)
    except KeelwrightError:
        return NodeLoad(pods, None)


async def excess_now(client: KubeClient, node: str, guard: PodsFit) -> str | None:
    load = await load_of(client, node)
    return (load if guard.counts_ours else load.without_ours()).excess(dict(guard.allocatable))


# A kubelet that has just started has no statistics yet.
@stamina.retry(on=ApiError, attempts=3, wait_initial=1, wait_max=1, wait_jitter=0.1)
async def _memory_in_use(client: KubeClient, node: str) -> int:
    """The figure that the kubelet's own evictions go by, and where it lacks that the sum of its pods'."""
    summary = await client.get(f"/api/v1/nodes/{node}/proxy/stats/summary")
    together = [each for each in summary["node"].get("systemContainers", ()) if each["name"] == "pods"]
    return sum(each.get("memory", {}).get("workingSetBytes", 0) for each in together or summary.get("pods") or ())
