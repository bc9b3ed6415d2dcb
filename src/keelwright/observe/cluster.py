"""All hosts, then etcd and Kubernetes through them."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime

from keelwright.clients.kube import LEASES
from keelwright.errors import KeelwrightError, RefusedError
from keelwright.fleet import Fleet, unobserved_after
from keelwright.model.services import API_SERVER, CONTROLLER_MANAGER, SCHEDULER
from keelwright.model.state.kube import KubeState, Lease
from keelwright.model.state.member_names import SLOTS, member_name_of
from keelwright.model.state.record import Record
from keelwright.model.state.snapshot import EtcdState, HostState, Member, MemberStatus, Snapshot
from keelwright.observe.addons import observe_addons
from keelwright.observe.host import look_at
from keelwright.observe.readiness import with_second_opinions
from keelwright.plan.election import newest_record
from keelwright.render.objects import dns_replicas
from keelwright.render.objects.cluster import ALL_PATHS


async def observe(fleet: Fleet, *, hosts_only: bool = False) -> Snapshot:
    """Look at the hosts that `fleet` has reached. One that fails to answer is unseen, never blank."""
    names = sorted(fleet.shells)
    states = await asyncio.gather(*(_host(fleet, name) for name in names))
    hosts = await with_second_opinions(fleet, {name: each for name, each in zip(names, states, strict=True) if each})
    record = newest_record({name: state.record for name, state in hosts.items() if state.record})
    etcd, kube = EtcdState(), None
    if record:
        fleet.adopt_record(record.record)
        if not hosts_only:
            etcd, kube = await asyncio.gather(
                _etcd(fleet, record.record, hosts),
                _kube(fleet, {name: each for name, each in hosts.items() if name not in record.record.fenced}),
            )
    return Snapshot(datetime.now(UTC), hosts, dict(fleet.unobserved), record, etcd, kube, dict(fleet.images))


async def _host(fleet: Fleet, name: str) -> HostState | None:
    try:
        return await look_at(fleet.shell(name), str(fleet.hosts[name].address))
    except RefusedError:
        raise
    except KeelwrightError as error:
        fleet.lose(name, unobserved_after(name, error))
        return None


async def _etcd(fleet: Fleet, record: Record, hosts: Mapping[str, HostState]) -> EtcdState:
    """Members of any other store than the record's are left out."""
    statuses: dict[str, MemberStatus] = {}
    lists: dict[str, tuple[Member, ...]] = {}
    external, control_planes = record.spec.etcd.external, [name for name in record.state_replicas if name in hosts]

    async def ask(name: str) -> None:
        with suppress(KeelwrightError):
            client = await (fleet.external_etcd(external, name, control_planes[0]) if external else fleet.etcd(name))
            statuses[name] = await client.status()
            lists[name] = await client.members()

    ours = (name for name, state in hosts.items() if state.is_of_store(record.etcd_token))
    member_names = [
        member_name_of(name, component) for name in ours for component in SLOTS if hosts[name].runs(component)
    ]
    await asyncio.gather(*map(ask, (external.endpoints if control_planes else ()) if external else member_names))
    # A follower's list may lag, and that of a member without a leader may be long out of date.
    best = min(
        lists,
        key=lambda name: (
            statuses[name].leader_id != statuses[name].member_id,
            not statuses[name].leader_id,
            name,
        ),
        default=None,
    )
    return EtcdState(lists[best] if best else None, statuses)


async def _kube(fleet: Fleet, hosts: Mapping[str, HostState]) -> KubeState | None:
    for name, state in hosts.items():
        if state.unit(API_SERVER).ready or API_SERVER in state.of_kubeadm:
            with suppress(KeelwrightError):
                return await _ask_api_server(fleet, name)
    return None


async def _ask_api_server(fleet: Fleet, name: str) -> KubeState:
    client = await fleet.kube(name)
    nodes = {node["metadata"]["name"]: node for node in await client.items("/api/v1/nodes")}
    objects = {path: found for path in ALL_PATHS if (found := await client.find(path))}
    leases = {}
    for lease in await client.items(LEASES):
        spec = lease["spec"]
        if lease["metadata"]["name"] in (CONTROLLER_MANAGER, SCHEDULER) and spec.get("holderIdentity"):
            renewed = datetime.fromisoformat(spec["renewTime"])
            leases[lease["metadata"]["name"]] = Lease(spec["holderIdentity"], renewed, spec["leaseDurationSeconds"])
    dns_pods = await client.items(dns_replicas.PODS, labelSelector=dns_replicas.SELECTOR)
    policies = await client.metadata("/apis/networking.k8s.io/v1/networkpolicies", "!keelwright.local/verify")
    names = tuple("{namespace}/{name}".format_map(each) for each in policies)
    return KubeState(nodes, objects, leases, await observe_addons(client), tuple(dns_pods), network_policies=names)
