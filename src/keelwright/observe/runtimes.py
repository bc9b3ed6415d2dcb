"""The binaries and the data root that the nodes' containerd settings name, and the cluster's RuntimeClasses."""

import asyncio
import math
from collections.abc import Collection, Iterable
from dataclasses import replace

from keelwright import hostscripts
from keelwright.clients.log import tolerating
from keelwright.errors import KeelwrightError
from keelwright.fleet import Fleet, unobserved_because
from keelwright.model.services import API_SERVER
from keelwright.model.spec.cluster import ClusterSpec, Host
from keelwright.model.spec.containerd import DEFAULT_DATA_ROOT, RUNC
from keelwright.model.state.kube import KubeObject
from keelwright.model.state.runtimes import DataRoot, RuntimeFacts
from keelwright.model.state.snapshot import Snapshot
from keelwright.observe.host import by_tag
from keelwright.render.components.containerd import CTR, SEARCH_PATH
from keelwright.render.objects import runtime_classes
from keelwright.render.objects.owned import MANAGED_BY


async def with_runtime_facts(fleet: Fleet, spec: ClusterSpec, snapshot: Snapshot) -> Snapshot:
    """A node whose settings name nothing of its own is not asked."""
    record = snapshot.record.record if snapshot.record else None
    # Only `apply` goes by the file. Other commands go by the record, and a rollback by the file before that.
    recorded = [each for each in (record.spec, record.journal.previous) if each] if record else []

    async def facts_of(host: Host) -> RuntimeFacts:
        own, *earlier = (each.settings_for(host).containerd for each in (spec, *recorded))
        binaries = {name for each in (own, *earlier) for one in each.handlers.values() for name in one.binaries}
        is_moved = any(each.root != DEFAULT_DATA_ROOT for each in (own, *earlier))
        facts = RuntimeFacts()
        if binaries or is_moved:
            try:
                script = facts_script(binaries, own.root if is_moved else "")
                facts = parse(await fleet.shell(host.name).run(script, "check what containerd needs", timeout=30))
            except KeelwrightError as error:
                return RuntimeFacts(failure=unobserved_because(host.name, error.message).reason)
        dropped = earlier[0].handlers.keys() - {RUNC, *own.handlers} if earlier else set()
        return replace(facts, stranded_pods=await _pods(fleet, snapshot, host, dropped)) if dropped else facts

    nodes = [host for host in spec.nodes if host.name in snapshot.hosts]
    found = await asyncio.gather(*map(facts_of, nodes))
    return replace(snapshot, runtimes={host.name: facts for host, facts in zip(nodes, found, strict=True)})


def facts_script(binaries: Collection[str], root: str) -> str:
    return hostscripts.call(
        "observe/runtimes.sh", WANTED=" ".join(sorted(binaries)), ROOT=root, CTR=CTR, SEARCH_PATH=SEARCH_PATH
    )


def parse(output: str) -> RuntimeFacts:
    tagged = by_tag(output)
    unmounted, foreign = (next(iter(tagged[tag]), None) for tag in ("unmounted", "foreign"))
    root = DataRoot("".join(tagged["root"]), unmounted=unmounted, foreign=foreign)
    if tagged["free"]:
        file_system, _, options = tagged["mount"][0].partition(" ")
        free = math.prod(map(int, tagged["free"][0].split()))
        root = replace(root, file_system=file_system, is_read_only="ro" in options.strip().split(","), free_bytes=free)
    return RuntimeFacts(
        missing_binaries=frozenset(tagged["missing"]), data_root=root, busy_namespaces=tuple(tagged["namespace"])
    )


def classes_by_path(listed: Iterable[KubeObject]) -> dict[str, KubeObject]:
    """All of them, to tell ours from those of others. A copy of ours has our label too, but is not ours to delete."""
    found = {}
    for each in listed:
        metadata = each["metadata"]
        if not any(entry["manager"] == "keelwright" for entry in metadata.get("managedFields", ())):
            metadata = metadata | {"labels": {k: v for k, v in metadata.get("labels", {}).items() if k != MANAGED_BY}}
        # The items of a list do not say what they are.
        kind = {"apiVersion": runtime_classes.API_VERSION, "kind": runtime_classes.KIND}
        found[f"{runtime_classes.PATH}/{metadata['name']}"] = kind | each | {"metadata": metadata}
    return found


async def _pods(fleet: Fleet, snapshot: Snapshot, host: Host, handlers: Collection[str]) -> tuple[str, ...]:
    """They only feed a warning, so an API that does not answer holds nothing up."""
    for name in (name for name, state in snapshot.hosts.items() if state.unit(API_SERVER).ready):
        with tolerating(KeelwrightError):
            selector = f"spec.nodeName={host.name},status.phase!=Succeeded,status.phase!=Failed"
            pods = await (await fleet.kube(name)).items("/api/v1/pods", fieldSelector=selector)
            using = (pod for pod in pods if pod["spec"].get("runtimeClassName") in handlers)
            return tuple("{namespace}/{name}".format_map(pod["metadata"]) for pod in using)
    return ()
