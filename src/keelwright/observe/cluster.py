"""Observes all hosts, and then etcd and Kubernetes through them."""

import asyncio
from collections.abc import Mapping, Set
from dataclasses import replace
from datetime import UTC, datetime

from keelwright.clients.kube import LEASES, KubeClient
from keelwright.errors import KeelwrightError, RefusedError
from keelwright.fleet import Fleet, noted, unobserved_after
from keelwright.model.services import API_BALANCER, API_SERVER, COMPONENTS, CONTROLLER_MANAGER, SCHEDULER
from keelwright.model.state.kube import KubeObject, KubeState, Lease
from keelwright.model.state.member_names import SLOTS, member_name_of
from keelwright.model.state.record import Record
from keelwright.model.state.snapshot import EtcdState, HostState, Member, MemberStatus, Snapshot
from keelwright.observe.addons import observe_addons
from keelwright.observe.cluster_etcd import with_evidence
from keelwright.observe.host import observe_host
from keelwright.observe.runtimes import classes_by_path
from keelwright.plan.election import newest_record
from keelwright.render.objects import dns_replicas, runtime_classes
from keelwright.render.objects.cluster import ALL_PATHS

# A balancer that was starved has marked its servers down, and uses one again only after its next check.
_SECONDS_FOR_A_BALANCER = 3


async def observe(fleet: Fleet, *, hosts_only: bool = False) -> Snapshot:
    """Observe the hosts that `fleet` has reached. One that fails to answer is unreachable, never blank."""
    names = sorted(fleet.shells)
    states = await asyncio.gather(*(_host(fleet, name) for name in names))
    hosts = await _with_fresh_readiness(fleet, {name: each for name, each in zip(names, states, strict=True) if each})
    record = newest_record({name: state.record for name, state in hosts.items() if state.record})
    etcd, kube, api_errors = EtcdState(), None, dict[str, str]()
    if record:
        fleet.adopt_record(record.record)
        if not hosts_only:
            etcd, (kube, api_errors) = await asyncio.gather(
                _etcd(fleet, record.record, hosts),
                _kube(fleet, {name: each for name, each in hosts.items() if name not in record.record.fenced}),
            )
    unobserved, images = dict(fleet.unobserved), dict(fleet.images)
    snapshot = Snapshot(datetime.now(UTC), hosts, unobserved, record, etcd, kube, images, api_errors=api_errors)
    return snapshot if hosts_only else await with_evidence(fleet, snapshot)


async def _host(fleet: Fleet, name: str) -> HostState | None:
    try:
        return await observe_host(fleet.shell(name), str(fleet.hosts[name].address))
    except RefusedError:
        raise
    except KeelwrightError as error:
        fleet.lose(name, unobserved_after(name, error))
        return None


async def _etcd(fleet: Fleet, record: Record, hosts: Mapping[str, HostState]) -> EtcdState:
    """Members of any other etcd cluster than the record's are left out."""
    statuses: dict[str, MemberStatus] = {}
    lists: dict[str, tuple[Member, ...]] = {}
    errors: dict[str, str] = {}
    external, control_planes = record.spec.etcd.external, [name for name in record.state_replicas if name in hosts]

    async def ask(name: str) -> None:
        try:
            client = await (fleet.external_etcd(external, name, control_planes[0]) if external else fleet.etcd(name))
            statuses[name] = await client.status()
            lists[name] = await client.members()
        except KeelwrightError as error:
            # A learner does not serve the member list.
            if not (name in statuses and statuses[name].learner):
                errors[name] = noted(error)

    ours = (name for name, state in hosts.items() if state.is_of_etcd_cluster(record.etcd_token))
    member_names = [
        member_name_of(name, component) for name in ours for component in SLOTS if hosts[name].runs(component)
    ]
    await asyncio.gather(*map(ask, (external.endpoints if control_planes else ()) if external else member_names))
    # A follower's list may lag, and that of a member without a leader may be long out of date.
    leader_of = {name: status.leader_id for name, status in statuses.items()}
    best = min(
        lists, key=lambda name: (leader_of[name] != statuses[name].member_id, not leader_of[name], name), default=None
    )
    return EtcdState(lists[best] if best else None, statuses, errors=errors)


async def _kube(fleet: Fleet, hosts: Mapping[str, HostState]) -> tuple[KubeState | None, dict[str, str]]:
    """Return what the first API server that works reports, and the errors of those that were tried before it."""
    errors: dict[str, str] = {}
    for name, state in hosts.items():
        if state.unit(API_SERVER).ready or API_SERVER in state.of_kubeadm:
            try:
                return await _ask_api_server(fleet, name), errors
            except KeelwrightError as error:
                errors[name] = noted(error)
    return None, errors


async def _ask_api_server(fleet: Fleet, name: str) -> KubeState:
    client = await fleet.kube(name)
    # A new connection costs a TLS handshake, so there are only three.
    state, objects, addons = await asyncio.gather(_lists(client), _objects(client), observe_addons(client))
    return replace(state, objects=objects | dict(state.objects), addons=addons)


async def _lists(client: KubeClient) -> KubeState:
    nodes = {node["metadata"]["name"]: node for node in await client.items("/api/v1/nodes")}
    classes, leases = classes_by_path(await client.items(runtime_classes.PATH)), await _leases(client)
    dns_pods = await client.items(dns_replicas.PODS, labelSelector=dns_replicas.SELECTOR)
    policies = await client.metadata("/apis/networking.k8s.io/v1/networkpolicies", "!keelwright.local/verify")
    names = tuple("{namespace}/{name}".format_map(each) for each in policies)
    return KubeState(nodes, classes, leases, dns_pods=tuple(dns_pods), network_policies=names)


async def _objects(client: KubeClient) -> dict[str, KubeObject]:
    return {path: found for path in ALL_PATHS if (found := await client.find(path))}


async def _leases(client: KubeClient) -> dict[str, Lease]:
    leases = {}
    for lease in await client.items(LEASES):
        spec = lease["spec"]
        if lease["metadata"]["name"] in (CONTROLLER_MANAGER, SCHEDULER) and spec.get("holderIdentity"):
            renewed = datetime.fromisoformat(spec["renewTime"])
            leases[lease["metadata"]["name"]] = Lease(spec["holderIdentity"], renewed, spec["leaseDurationSeconds"])
    return leases


async def _with_fresh_readiness(fleet: Fleet, hosts: Mapping[str, HostState]) -> dict[str, HostState]:
    """Probe again the components that run but were not ready. Call it once all hosts have been observed.

    Observing is a burst of work on all hosts at once. Where they share processors, it starves its own probes.
    """
    states = await _probed_again(fleet, hosts, set(COMPONENTS) - {API_BALANCER}, seconds=0)
    has_servers = any(state.unit(API_SERVER).ready for state in states.values())
    return await _probed_again(fleet, states, {API_BALANCER}, seconds=_SECONDS_FOR_A_BALANCER if has_servers else 0)


async def _probed_again(
    fleet: Fleet, hosts: Mapping[str, HostState], components: Set[str], seconds: int
) -> dict[str, HostState]:
    async def ask(name: str, state: HostState) -> HostState:
        units = dict(state.units)
        # In turn, so that they do not starve each other again.
        for component, unit in state.units.items():
            is_unready = component in components and unit.running and not unit.ready
            if is_unready and await fleet.is_ready(name, component, within=seconds):
                units[component] = replace(unit, ready=True, probe_output="")
        return replace(state, units=units)

    return dict(zip(hosts, await asyncio.gather(*map(ask, hosts, hosts.values())), strict=True))
