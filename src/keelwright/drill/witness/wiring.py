"""Running the witness against a cluster that a cluster file describes."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from functools import partial

from keelwright import pki
from keelwright.artifacts import default_cache_folder
from keelwright.clients.ssh import Connection
from keelwright.drill.witness.history import POD_ROUTE, History
from keelwright.drill.witness.pod_traffic import ClientNode
from keelwright.drill.witness.routes import Address, DirectRoute, Line, Route, connect
from keelwright.drill.witness.run import Action, witness
from keelwright.drill.witness.wire import TIMEOUT_SECONDS, Credentials
from keelwright.engine.facts import gather_facts, require_record
from keelwright.errors import InputError, KeelwrightError, UnreachableError
from keelwright.fleet import Fleet
from keelwright.model.certificates import ADMIN_GROUP, Leaf
from keelwright.model.dual_stack import with_port
from keelwright.model.reports.events import Emit, Note, ignore
from keelwright.model.spec.cluster import ClusterSpec, Host
from keelwright.model.state.record import Record, Trust
from keelwright.observe.kubeadm import read_inheritance
from keelwright.plan.recording import bootstrap_record
from keelwright.plan.request import Request
from keelwright.providers import load_provider
from keelwright.render.credentials import portable_kubeconfig

SERVICE_PORT = 443
# Not `system:masters`: that bypasses RBAC and fair queuing, and would miss the 403s and 429s that others get.
# The second group is for a cluster that is not taken over yet.
_CLIENT = Leaf("witness", Trust.KUBERNETES, "keelwright-witness", (ADMIN_GROUP, "kubeadm:cluster-admins"))
_CLIENT_LIFETIME = timedelta(days=2)


class NodeRoute:
    """The node's sshd dials each connection, so kube-proxy's rules apply to it."""

    def __init__(self, name: str, node: Connection, target: Address) -> None:
        self.name = name
        self._node, self._target = node, target

    async def dial(self) -> Line:
        # The tunnel's port is free for any program to take once the connection is gone.
        if not self._node.is_open:
            raise ConnectionError("the SSH connection is closed")
        try:
            port = await self._node.tunnel(*self._target)
        except KeelwrightError as error:
            raise ConnectionError(error.message) from error
        return Line(await connect(("127.0.0.1", port)), self._target[0])

    async def trouble(self, *, probe: bool) -> str | None:
        if not self._node.is_open:
            return f"The witness lost its SSH connection to {self._node.name}."
        if probe:
            try:
                await self._node.run("true", "get an answer", timeout=TIMEOUT_SECONDS)
            except UnreachableError:
                return f"The witness's SSH connection to {self._node.name} no longer answers."
        return None


async def witness_cluster(
    spec: ClusterSpec,
    action: Action,
    *,
    endpoints: Sequence[Address] = (),
    from_host: str | None = None,
    pod_traffic: bool = True,
    emit: Emit = ignore,
    trust_new_host_keys: bool = False,
) -> History:
    fleet = Fleet(load_provider(spec, default_cache_folder(), emit), trust_new_keys=trust_new_host_keys)
    try:
        record, is_ours = await _find_record(fleet, spec)
        enrolled = [each.host for name, each in record.hosts.items() if name not in record.journal.in_maintenance]
        node = await _first_to_answer(fleet, client_nodes(spec, enrolled, from_host))
        for other in fleet.shells.values():
            if other is not node:
                other.close()
        addresses = endpoints or [record.spec.main_endpoint]
        service = record.spec.network.service_address(1), SERVICE_PORT
        shown = ", ".join(with_port(*address) for address in addresses)
        route: Route = DirectRoute("endpoint", addresses)
        if not endpoints and (endpoint := record.spec.endpoint) and endpoint.mode == "local":
            route = NodeRoute("endpoint", node, ("127.0.0.1", endpoint.port))
            shown = f"localhost:{endpoint.port} on {node.name}"
        emit(Note(f"Witnessing {shown}, and the Service at {service[0]} from {node.name}."))
        routes = route, NodeRoute("service", node, service)
        vantage = ClientNode(node.name, partial(NodeRoute, POD_ROUTE, node))
        reason = why_no_pod_traffic(spec, is_ours=is_ours) if pod_traffic else "It was turned off."
        return await witness(routes, _credentials(record), action, pods=reason or vantage, emit=emit)
    finally:
        await fleet.close()


def why_no_pod_traffic(spec: ClusterSpec, *, is_ours: bool) -> str | None:
    if not is_ours:
        return "The nodes get the probe image only when the cluster is taken over."
    if len(spec.nodes) < 2:
        return "The file has one node, so a replica has nowhere to go."
    if spec.network.cni == "builtin" and not spec.kubernetes.proxy.serves_services:
        return "Without kube-proxy, the built-in network has no Services."
    return None


def parse_endpoint(written: str) -> Address:
    found = re.fullmatch(r"((?:[A-Za-z0-9-]{1,63}\.)*[A-Za-z0-9-]{1,63}|\[[0-9A-Fa-f:]+\]):([0-9]{1,5})", written)
    if not found or not 0 < int(found[2]) < 65536:
        raise InputError(f"--endpoint: {written!r} is not an address and a port.", "Write it like 10.0.0.10:6443.")
    return found[1].strip("[]"), int(found[2])


def client_nodes(spec: ClusterSpec, enrolled: Sequence[Host], wanted: str | None) -> list[Host]:
    """The nodes that can host the client, best first: those that stay in the file, and of those the workers."""
    kept = {host.name: host for host in spec.nodes}
    nodes = sorted(
        (host for host in enrolled if host.is_node),
        key=lambda host: (host.name not in kept, host.is_control_plane, host.name),
    )
    if wanted is not None and wanted not in (names := [host.name for host in nodes]):
        raise InputError(f"--from: {wanted!r} is not a node of the cluster.", f"Choose from {', '.join(names)}.")
    return [kept.get(host.name, host) for host in nodes if wanted in (None, host.name)]


async def _find_record(fleet: Fleet, spec: ClusterSpec) -> tuple[Record, bool]:
    """The record, and whether the cluster has been taken over and stores it."""
    # The file may be ahead of the cluster, and name none of the present control-plane nodes.
    snapshot = await gather_facts(fleet, spec)
    if inheritance := await read_inheritance(fleet, spec, snapshot):
        # The cluster is still kubeadm's, and its keys are those that the record will have.
        return bootstrap_record(Request(spec, "witness"), inheritance.keys), False
    return require_record(fleet, spec, snapshot, "Give the witness a file that names one of its hosts."), True


async def _first_to_answer(fleet: Fleet, nodes: Sequence[Host]) -> Connection:
    for node in nodes:
        await fleet.reach([node])
        if node.name in fleet.untrusted:
            raise fleet.untrusted[node.name]
        if node.name in fleet.shells:
            return fleet.shell(node.name)
    reasons = "".join(f" {node.name}: {fleet.unobserved[node.name].reason}." for node in nodes)
    raise UnreachableError(f"The witness has no node to reach the Service from.{reasons}")


def _credentials(record: Record) -> Credentials:
    pair = pki.issue_fresh(_CLIENT, record.keys, datetime.now(UTC), _CLIENT_LIFETIME)
    server = record.spec.server_url
    return Credentials.from_kubeconfig(portable_kubeconfig(record.spec.name, server, record.keys, _CLIENT.user, pair))
