"""Checks with real pods: one on each node, all calling the first through a Service."""

import asyncio
import hashlib
import shlex
from collections.abc import Awaitable, Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from keelwright import hostscripts
from keelwright.clients.kube import KubeClient
from keelwright.errors import KeelwrightError, UnreachableError
from keelwright.model.dual_stack import is_v6, with_port
from keelwright.model.services import CONTROLLER_MANAGER, KUBE_ROUTER, KUBELET, POD_NETWORK, PROXY, SCHEDULER
from keelwright.model.state.kube import KubeObject
from keelwright.render.objects.node import not_ready_because
from keelwright.verify.context import NAMESPACE, RUN_LABEL, CheckContext, UnmetError
from keelwright.verify.network_policy import NETWORKING, ONLY_DNS, OPEN, POLICIES, probe_policy
from keelwright.verify.probe_pod import NODE_LABEL, PORT, SERVED, probe_pod

MOST_PODS = 8


@dataclass(frozen=True)
class Call:
    """A command for each pod to run, what it must print, and what it proves or disproves."""

    name: str
    command: str
    expected: str
    proves: str
    failure: str
    suspect: str | None


def probed_nodes(context: CheckContext) -> list[str]:
    """A larger cluster is sampled: the same before and after one change, and otherwise differently each time."""
    nodes = context.seen(context.record.spec.nodes)
    ended = [run.id for run in context.record.journal.history if run.ended]
    seed = "".join(ended[-1:]) if context.under_lock else context.name
    nodes.sort(key=lambda node: hashlib.sha256(f"{seed} {node}".encode()).digest())
    # A node that comes back from a patch or a maintenance is what the check is about.
    return sorted(sorted(nodes, key=lambda node: not context.record.is_out_of_service(node))[:MOST_PODS])


class Workload:
    """Its checks return the errors by node, since one bad node must not hide what happens on the others."""

    def __init__(self, context: CheckContext, client: KubeClient) -> None:
        self._context, self._client = context, client
        self.nodes = probed_nodes(context)
        # The first of them serves the others.
        self.running: list[str] = []
        self._addresses: dict[str, list[str]] = {}
        self._service_addresses: list[str] = []

    async def run_pods(self) -> dict[str, str]:
        context, client = self._context, self._client
        try:
            await context.ensure(client, "serviceaccounts", {"metadata": context.metadata()})
            if context.record.spec.network.policy == "enforce":
                await context.ensure(client, "networkpolicies", probe_policy(context, OPEN), NETWORKING)
            service = await context.ensure(client, "services", self._service(0))
            self._service_addresses = service["spec"]["clusterIPs"]
            await context.eventually(self._require_ca_is_published)
            limit_ranges = await context.eventually(partial(client.items, f"{NAMESPACE}/limitranges"))

            async def run(node: str) -> None:
                await context.ensure(client, "pods", probe_pod(context, node, self.nodes.index(node), limit_ranges))
                await context.eventually(partial(self._require_running, node))

            errors = await _errors(self.nodes, run)
            running = [node for node in self.nodes if node not in errors]
            if running and (server := self.nodes.index(running[0])):
                await context.eventually(
                    partial(client.apply, f"{NAMESPACE}/services/{context.name}", self._service(server))
                )
        except KeelwrightError as error:
            return dict.fromkeys(self.nodes, error.message)
        self.running = running
        return errors

    async def read_logs(self) -> dict[str, str]:
        async def read(node: str) -> None:
            if self._context.name not in await self._client.text(f"{self._path(node)}/log"):
                raise UnmetError(f"the log of the pod on {node} lacks what the pod printed")

        return await self._on_each(self.running, read)

    async def _on_each(self, nodes: list[str], attempt: Callable[[str], Awaitable[None]]) -> dict[str, str]:
        return await _errors(nodes, lambda node: self._context.eventually(partial(attempt, node)))

    def _service(self, server: int) -> KubeObject:
        spec = {
            "selector": {RUN_LABEL: self._context.name, NODE_LABEL: str(server)},
            "ports": [{"port": 80, "targetPort": PORT}],
            "ipFamilyPolicy": "PreferDualStack",
        }
        return {"apiVersion": "v1", "kind": "Service", "metadata": self._context.metadata(), "spec": spec}

    def calls(self) -> list[Call]:
        """Each call depends on the ones before it."""
        name, spec, server = self._context.name, self._context.record.spec, self.running[0]
        fqdn = f"{name}.kube-system.svc.{spec.network.dns_domain}"
        run = f"cat {SERVED}/index.html"
        calls = [Call("exec", run, name, "a command ran in each pod", "runs no command", KUBELET)]
        run = _fetch_from_each(self._addresses[server], PORT)
        proves, failure = f"each pod reached the pod on {server}", f"cannot reach the pod on {server}"
        calls.append(Call("pod-network", run, name, proves, failure, POD_NETWORK))
        if not spec.kubernetes.proxy.serves_services and spec.network.cni == "builtin":
            return calls
        proves, failure = "each pod reached a new Service", "reaches other pods, but not a new Service"
        calls.append(Call("service", _fetch_from_each(self._service_addresses, 80), name, proves, failure, PROXY))
        proves, failure = "each pod's token was accepted through the kubernetes Service", "is rejected by the API"
        calls.append(Call("token", hostscripts.call("observe/call-api.sh"), " 200 ", proves, failure, None))
        if spec.network.dns.enabled:
            proves, failure = "each pod resolved the new Service", "gets no answer from CoreDNS"
            address = min(self._service_addresses, key=is_v6)
            calls.append(Call("dns", f"nslookup -type=a {fqdn}", address, proves, failure, None))
        return calls

    async def make_calls(self) -> dict[str, dict[str, str]]:
        """Return, for each call, the errors of the pods that failed at it."""
        calls = self.calls()
        stuck: dict[str, tuple[Call, str]] = {}

        async def attempt(node: str) -> None:
            pending = calls[calls.index(stuck[node][0]) :] if node in stuck else calls
            stuck[node] = pending[0], "no answer"
            try:
                output = (await self._client.execute(self._path(node), ("sh", "-c", _script(pending))))[1]
            except UnreachableError as error:
                output = f"0 {error.message}"
            position, _, text = output.strip().partition(" ")
            if position == "done":
                del stuck[node]
                return
            call = pending[int(position)] if position.isdigit() else pending[0]
            stuck[node] = call, " ".join(text.split())[:200] or "no answer"
            # A new message counts as progress, so this one leaves out the output, which may differ each time.
            raise UnmetError(f"the pod on {node} {call.failure}")

        await self._on_each(self.running, attempt)
        errors: dict[str, dict[str, str]] = {}
        for node, (call, text) in sorted(stuck.items()):
            hint = f": {self._context.condition_of(call.suspect, [node])}" if call.suspect else ""
            errors.setdefault(call.name, {})[node] = f"the pod on {node} {call.failure} ({text}){hint}"
        return errors

    async def obey_a_policy(self, nodes: list[str], without_dns: Collection[str]) -> dict[str, str]:
        """The pods on `nodes` have made the calls. Allowed only DNS, each must keep that and lose another."""
        context, calls = self._context, {call.name: call for call in self.calls()}
        denied = calls.get("token", calls["pod-network"])

        async def attempt(node: str) -> None:
            allowed = calls["dns" if "dns" in calls and node not in without_dns else "exec"]
            output = (await self._client.execute(self._path(node), ("sh", "-c", _script([allowed, denied]))))[1]
            position = output.strip().partition(" ")[0]
            if position != "1":
                fault = "can do what a policy denies" if position == "done" else "cannot do what a policy allows"
                raise UnmetError(f"the pod on {node} {fault}: {context.condition_of(KUBE_ROUTER, [node])}")

        try:
            await context.eventually(
                partial(self._client.apply, f"{POLICIES}/{context.name}", probe_policy(context, ONLY_DNS))
            )
        except KeelwrightError as error:
            return dict.fromkeys(nodes, error.message)
        return await self._on_each(nodes, attempt)

    def can_be_denied(self, nodes: list[str]) -> list[str]:
        """Without Services the only call to deny is that to the server, and a pod's call to itself passes no filter."""
        has_services = any(call.name == "token" for call in self.calls())
        return [node for node in nodes if has_services or node != self.running[0]]

    async def _require_ca_is_published(self) -> None:
        """A pod that starts before this exists waits out the kubelet's back-off."""
        if await self._client.find(f"{NAMESPACE}/configmaps/kube-root-ca.crt") is None:
            hint = self._context.condition_of(CONTROLLER_MANAGER, self._context.control_planes)
            raise UnmetError(f"no controller has published the cluster's CA: {hint}")

    async def _require_running(self, node: str) -> None:
        pod = await self._client.find(self._path(node)) or {}
        if error_text := self._not_running(node, pod):
            raise UnmetError(error_text)
        self._addresses[node] = [each["ip"] for each in pod["status"]["podIPs"]]

    def _not_running(self, node: str, pod: KubeObject) -> str | None:
        context, status = self._context, pod.get("status", {})
        if not pod:
            return f"the pod for {node} was deleted"
        if status.get("phase") == "Running" and status.get("podIP"):
            return None
        if not pod["spec"].get("nodeName"):
            for condition in status.get("conditions", []):
                return f"the scheduler finds no room on {node}: {condition.get('message')}"
            return f"no scheduler placed the pods: {context.condition_of(SCHEDULER, context.control_planes)}"
        states = [state for each in status.get("containerStatuses", []) for state in each["state"].values()]
        doing = states[0].get("reason") if states else status.get("message", "not picked up")
        return f"the kubelet on {node} does not run its pod ({doing}): {context.condition_of(KUBELET, [node])}"

    def _path(self, node: str) -> str:
        return f"{NAMESPACE}/pods/{self._context.name}-{self.nodes.index(node)}"


async def _errors(nodes: Iterable[str], check: Callable[[str], Awaitable[None]]) -> dict[str, str]:
    errors = dict.fromkeys(nodes, "")

    async def attempt(node: str) -> None:
        try:
            await check(node)
        except KeelwrightError as error:
            errors[node] = error.message.rstrip(".")

    await asyncio.gather(*map(attempt, errors))
    return {node: text for node, text in errors.items() if text}


def _fetch_from_each(addresses: list[str], port: int) -> str:
    """Only the last prints what it got, so that all must answer."""
    *others, last = (f"http://{with_port(address, port)}" for address in addresses)
    return "".join(f"wget -qO/dev/null '{url}' && " for url in others) + f"wget -qO- '{last}'"


def _script(calls: list[Call]) -> str:
    """Prints `done`, or the position of the first call that fails and what that printed."""
    lines = [
        f"output=$(timeout 2 sh -c {shlex.quote(call.command)} 2>&1)\n"
        f'case $output in *{shlex.quote(call.expected)}*) ;; *) echo "{position} $output"; exit ;; esac\n'
        for position, call in enumerate(calls)
    ]
    return "".join(lines) + "echo done"


async def nodes_are_ready(context: CheckContext, client: KubeClient) -> str:
    wanted = context.seen(context.record.spec.nodes)

    async def attempt() -> str:
        causes = await unready_nodes(context, client)
        if causes:
            raise UnmetError("; ".join(f"{name} is not ready: {cause}" for name, cause in causes.items()))
        return f"{len(wanted)} nodes are Ready"

    return await context.eventually(attempt)


async def unready_nodes(context: CheckContext, client: KubeClient) -> dict[str, str]:
    nodes = {node["metadata"]["name"]: node for node in await client.items("/api/v1/nodes")}
    causes = {
        name: not_ready_because(nodes[name]) if name in nodes else "it has no Node"
        for name in context.seen(context.record.spec.nodes)
    }
    return {name: cause for name, cause in causes.items() if cause}


async def _may_come_with_an_addon(context: CheckContext, client: KubeClient) -> bool:
    """Nodes take a while to notice a network. Whichever it is, it starts with a pod on the host network."""
    kube = context.snapshot.kube
    if not (kube and any(entry.digest for entry in kube.addons.entries.values())):
        return False
    pods = await client.items("/api/v1/pods", fieldSelector="spec.hostNetwork=true")
    owners = (owner["kind"] for pod in pods for owner in pod["metadata"].get("ownerReferences", ()))
    return any(kind in ("DaemonSet", "ReplicaSet") for kind in owners)


async def awaits_a_pod_network(context: CheckContext, client: KubeClient) -> bool:
    """With `cni: none`, whether all that the nodes lack is the network that the user is yet to install."""
    if context.record.spec.network.cni != "none" or await _may_come_with_an_addon(context, client):
        return False
    # Nodes that have lost their network look like nodes that never had one, but for the pods that it gave addresses.
    if await client.items("/api/v1/pods", fieldSelector="spec.hostNetwork=false,status.phase=Running"):
        return False

    async def attempt() -> bool:
        causes = await unready_nodes(context, client)
        if any("NetworkPluginNotReady" not in cause for cause in causes.values()):
            raise UnmetError(str(causes))
        return len(causes) == len(context.seen(context.record.spec.nodes))

    with suppress(UnmetError):
        return await context.eventually(attempt)
    return False
