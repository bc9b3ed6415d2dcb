"""Checks whether a host that SSH cannot reach is still running, as seen from the rest of the cluster."""

import asyncio
import time
from dataclasses import replace

from keelwright.clients.kube import KubeClient
from keelwright.clients.waits import waiting
from keelwright.errors import KeelwrightError
from keelwright.fleet import Fleet, noted
from keelwright.model import ports
from keelwright.model.state.kube import KubeObject
from keelwright.model.state.record import Record
from keelwright.model.state.snapshot import Snapshot
from keelwright.plan.checks.refusals import RESTORE_SSH_OR_POWER_OFF, has_ready_node

_DIAL_SECONDS = 0.5
_VIP_ANSWERS = "the VIP answers, and no other host holds it"
_NODE_LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
# A kubelet renews its lease every 10 s, and may miss once.
_HEARTBEAT_SECONDS, _POLL_SECONDS = 22, 1


async def with_signs_of_life(fleet: Fleet, snapshot: Snapshot) -> Snapshot:
    """Marks the unreachable hosts whose components accept a connection from a control-plane node."""
    record = snapshot.record.record if snapshot.record else None
    control_plane = next((name for name in record.state_replicas if name in fleet.shells), None) if record else None
    if record is None or control_plane is None:
        return snapshot

    async def sign_of(name: str) -> str | None:
        probes = _probes(record, snapshot, name)
        answers = await asyncio.gather(
            *(fleet.shell(control_plane).dial(*each, _DIAL_SECONDS) for each in probes.values())
        )
        return next((sign for sign, answer in zip(probes, answers, strict=True) if answer == "accepted"), None)

    unreachable = [
        name for name in record.hosts if snapshot.is_unreachable(name) and not snapshot.unobserved[name].alive
    ]
    unobserved = dict(snapshot.unobserved)
    for name, sign in zip(unreachable, await asyncio.gather(*map(sign_of, unreachable)), strict=True):
        if sign:
            reason = f"{unobserved[name].reason}, but {sign}"
            remedy = unobserved[name].remedy or RESTORE_SSH_OR_POWER_OFF
            only_vip_answers = sign == _VIP_ANSWERS and not unobserved[name].remedy
            unobserved[name] = replace(
                unobserved[name], reason=reason, alive=True, remedy=remedy, only_vip_answers=only_vip_answers
            )
    return replace(snapshot, unobserved=unobserved)


def _probes(record: Record, snapshot: Snapshot, name: str) -> dict[str, tuple[str, int]]:
    address, spec = str(record.hosts[name].host.address), record.spec
    probes = {
        "its kubelet answers": (address, ports.KUBELET),
        "its etcd member answers": (address, ports.ETCD_PEER),
        "its API server answers": (address, spec.kubernetes.api_server.port),
    }
    unreachable_control_planes = [each for each in record.state_replicas if snapshot.is_unreachable(each)]
    if spec.vip and unreachable_control_planes == [name] and not snapshot.holders_of(spec.vip):
        probes[_VIP_ANSWERS] = spec.main_endpoint
    return probes


async def without_stale_readiness(fleet: Fleet, snapshot: Snapshot) -> Snapshot:
    """A Node stays Ready for most of a minute after its host's death. Its lease tells sooner."""
    if not (snapshot.kube and snapshot.record):
        return snapshot
    names = [name for name in snapshot.unobserved if snapshot.is_unreachable(name) and has_ready_node(snapshot, name)]
    try:
        client = await fleet.any_api_server(snapshot.record.record.state_replicas)
        beating = await asyncio.gather(*(_has_heartbeat(client, name, fleet.last_heartbeats) for name in names))
    except KeelwrightError as error:
        cause = f", and its lease could not be read ({noted(error).rstrip('.')})"
        known = snapshot.unobserved
        unknown = {name: replace(known[name], reason=known[name].reason + cause) for name in names}
        return replace(snapshot, unobserved={**known, **unknown})
    dead: dict[str, KubeObject] = {
        name: {**snapshot.kube.nodes[name], "status": {}}
        for name, beats in zip(names, beating, strict=True)
        if not beats
    }
    return replace(snapshot, kube=replace(snapshot.kube, nodes={**snapshot.kube.nodes, **dead}))


async def _has_heartbeat(client: KubeClient, node: str, last: dict[str, str]) -> bool:
    """Watches for a renewal, so that no clock need be trusted. `last` saves the next call the wait."""

    async def renewal() -> str:
        return str((await client.find(f"{_NODE_LEASES}/{node}") or {}).get("spec", {}).get("renewTime"))

    first, deadline = await renewal(), time.monotonic() + _HEARTBEAT_SECONDS
    with waiting(f"{node} is unreachable, and its Node is watched for a heartbeat"):
        while last.get(node) != first and time.monotonic() < deadline:
            await asyncio.sleep(_POLL_SECONDS)
            if await renewal() != first:
                return True
    last[node] = first
    return False
