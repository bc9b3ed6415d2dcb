"""Checks with real pods: one on each node, all calling the first through a Service."""

import random
import shlex
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from keelwright.errors import UnreachableError
from keelwright.kube import KubeClient
from keelwright.model.artifacts import PROBE_IMAGE
from keelwright.model.dual_stack import is_v6, with_port
from keelwright.model.kube_state import KubeObject
from keelwright.model.services import CONTROLLER_MANAGER, KUBELET, POD_NETWORK, PROXY, SCHEDULER
from keelwright.render.node_object import not_ready_because
from keelwright.verify.trial import NAMESPACE, RUN_LABEL, Trial, UnmetError, all_of

# A larger cluster is sampled, differently each time.
MOST_PODS = 8
_SERVER_LABEL = "keelwright.local/server"
_PORT = 8080
# As the first process, httpd would ignore SIGTERM and hold up a reboot that follows the check.
_SERVE = f"trap 'exit 0' TERM; httpd -f -p {_PORT} -h /tmp & wait $!"

# busybox's TLS client. Unlike wget, it can take the token without showing it in a command line.
_CALL_THE_API = """\
token=$(cat /var/run/secrets/kubernetes.io/serviceaccount/token)
case $KUBERNETES_SERVICE_HOST in *:*) host=[$KUBERNETES_SERVICE_HOST] ;; *) host=$KUBERNETES_SERVICE_HOST ;; esac
printf 'GET /api HTTP/1.0\\r\\nAuthorization: Bearer %s\\r\\n\\r\\n' "$token" |
  ssl_client "$host:443" | head -n 1"""


@dataclass(frozen=True)
class Call:
    """A command for each pod to run, what it must print, and what it proves or disproves."""

    name: str
    command: str
    expected: str
    proves: str
    failure: str
    suspect: str | None


class Workload:
    def __init__(self, trial: Trial, client: KubeClient) -> None:
        self._trial, self._client = trial, client
        nodes = trial.seen(trial.record.spec.nodes)
        self._nodes = nodes if len(nodes) <= MOST_PODS else random.sample(nodes, MOST_PODS)
        self._service_addresses: list[str] = []
        self._server_addresses: list[str] = []

    async def run_pods(self) -> str:
        trial, client = self._trial, self._client
        await trial.ensure(client, "serviceaccounts", {"metadata": trial.metadata()})
        selector = {RUN_LABEL: trial.name, _SERVER_LABEL: "true"}
        spec = {"selector": selector, "ports": [{"port": 80, "targetPort": _PORT}], "ipFamilyPolicy": "PreferDualStack"}
        service = await trial.ensure(client, "services", {"metadata": trial.metadata(), "spec": spec})
        self._service_addresses = service["spec"]["clusterIPs"]
        await trial.eventually(self._require_authority_is_published)
        await all_of(*(trial.ensure(client, "pods", self._pod(node)) for node in self._nodes))
        await trial.eventually(self._require_running)
        return f"scheduled and running on {', '.join(self._nodes)}"

    async def read_logs(self) -> str:
        async def read(node: str) -> None:
            if self._trial.name not in await self._client.text(f"{self._path(node)}/log"):
                raise UnmetError(f"the log of the pod on {node} lacks what the pod printed")

        await all_of(*(self._trial.eventually(partial(read, node)) for node in self._nodes))
        return f"read from {len(self._nodes)} kubelets"

    def calls(self) -> list[Call]:
        """Each needs the ones before it."""
        name, spec, server = self._trial.name, self._trial.record.spec, self._nodes[0]
        fqdn = f"{name}.kube-system.svc.{spec.network.dns_domain}"
        calls = [
            Call("exec", "cat /tmp/index.html", name, "a command ran in each pod", "runs no command", KUBELET),
            Call(
                "pod-network",
                _fetch_from_each(self._server_addresses, _PORT),
                name,
                f"each pod reached the pod on {server}",
                f"cannot reach the pod on {server}",
                POD_NETWORK,
            ),
        ]
        if not spec.kubernetes.proxy.enabled and spec.network.cni == "builtin":
            return calls
        calls.append(
            Call(
                "service",
                _fetch_from_each(self._service_addresses, 80),
                name,
                "each pod reached a new Service",
                "reaches other pods, but not a new Service",
                PROXY,
            )
        )
        proves, failure = (
            "each pod's token was accepted through the kubernetes Service",
            "is not let into the API",
        )
        calls.append(Call("token", _CALL_THE_API, " 200 ", proves, failure, None))
        if spec.network.dns.enabled:
            proves, failure = "each pod resolved the new Service", "gets no answer from CoreDNS"
            address = min(self._service_addresses, key=is_v6)
            calls.append(Call("dns", f"nslookup -type=a {fqdn}", address, proves, failure, None))
        return calls

    async def make_calls(self) -> dict[str, list[str]]:
        """By the name of a call, the complaints of the pods that got no further than that one."""
        calls = self.calls()
        stuck: dict[str, tuple[Call, str]] = {}

        async def attempt(node: str) -> None:
            pending = calls[calls.index(stuck[node][0]) :] if node in stuck else calls
            stuck[node] = pending[0], "no answer"
            try:
                output = (await self._client.execute(self._path(node), ("sh", "-c", _script(pending))))[1]
            except UnreachableError as error:
                output = f"0 {error.message}"
            position, _, said = output.strip().partition(" ")
            if position == "done":
                del stuck[node]
                return
            call = pending[int(position)] if position.isdigit() else pending[0]
            stuck[node] = call, " ".join(said.split())[:200] or "no answer"
            raise UnmetError(call.name)

        with suppress(UnmetError):
            await all_of(*(self._trial.eventually(partial(attempt, node)) for node in self._nodes))
        complaints: dict[str, list[str]] = {}
        for node, (call, said) in sorted(stuck.items()):
            hint = f": {self._trial.condition_of(call.suspect, [node])}" if call.suspect else ""
            complaints.setdefault(call.name, []).append(f"the pod on {node} {call.failure} ({said}){hint}")
        return complaints

    async def _require_authority_is_published(self) -> None:
        """A pod that starts before this exists waits out the kubelet's back-off."""
        if await self._client.find(f"{NAMESPACE}/configmaps/kube-root-ca.crt") is None:
            hint = self._trial.condition_of(CONTROLLER_MANAGER, self._trial.seen(self._trial.record.spec.masters))
            raise UnmetError(f"no controller has published the cluster's CA: {hint}")

    async def _require_running(self) -> None:
        trial = self._trial
        listed = await self._client.items(f"{NAMESPACE}/pods", labelSelector=f"{RUN_LABEL}={trial.name}")
        pods = {pod["metadata"]["name"]: pod for pod in listed}
        complaints = [self._not_running(node, pods.get(self._name(node), {})) for node in self._nodes]
        if any(complaints):
            raise UnmetError("; ".join(dict.fromkeys(filter(None, complaints))))
        self._server_addresses = [each["ip"] for each in pods[self._name(self._nodes[0])]["status"]["podIPs"]]

    def _not_running(self, node: str, pod: KubeObject) -> str | None:
        trial, status = self._trial, pod.get("status", {})
        if not pod:
            return f"the pod for {node} was deleted"
        if status.get("phase") == "Running" and status.get("podIP"):
            return None
        if not pod["spec"].get("nodeName"):
            for condition in status.get("conditions", []):
                return f"the scheduler finds no room on {node}: {condition.get('message')}"
            return (
                f"no scheduler placed the pods: {trial.condition_of(SCHEDULER, trial.seen(trial.record.spec.masters))}"
            )
        states = [state for each in status.get("containerStatuses", []) for state in each["state"].values()]
        doing = states[0].get("reason") if states else status.get("message", "not picked up")
        return f"the kubelet on {node} does not run its pod ({doing}): {trial.condition_of(KUBELET, [node])}"

    def _name(self, node: str) -> str:
        return f"{self._trial.name}-{self._nodes.index(node)}"

    def _path(self, node: str) -> str:
        return f"{NAMESPACE}/pods/{self._name(node)}"

    def _pod(self, node: str) -> KubeObject:
        name = self._trial.name
        metadata = self._trial.metadata(self._name(node).removeprefix(name))
        metadata["labels"][_SERVER_LABEL] = str(node == self._nodes[0]).lower()
        # Affinity and not nodeName, so that it takes a working scheduler.
        there = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
        container = {
            "name": "probe",
            "image": PROBE_IMAGE,
            "imagePullPolicy": "IfNotPresent",
            "command": ["sh", "-c", f"echo {name} | tee /tmp/index.html; {_SERVE}"],
            "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        }
        spec = {
            "containers": [container],
            "serviceAccountName": name,
            "affinity": {
                "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [there]}}
            },
            "tolerations": [{"operator": "Exists"}],
            "securityContext": {
                "runAsNonRoot": True,
                "runAsUser": 65534,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 0,
            # Should this run be killed, its pods end by themselves.
            "activeDeadlineSeconds": 900,
        }
        return {"metadata": metadata, "spec": spec}


def _fetch_from_each(addresses: list[str], port: int) -> str:
    """Only the last prints what it got, so that all must answer."""
    *others, last = (f"http://{with_port(address, port)}" for address in addresses)
    return "".join(f"wget -qO/dev/null '{url}' && " for url in others) + f"wget -qO- '{last}'"


def _script(calls: list[Call]) -> str:
    """Prints `done`, or the position of the first call that fails and what that printed."""
    lines = [
        f"said=$(timeout 2 sh -c {shlex.quote(call.command)} 2>&1)\n"
        f'case $said in *{shlex.quote(call.expected)}*) ;; *) echo "{position} $said"; exit ;; esac\n'
        for position, call in enumerate(calls)
    ]
    return "".join(lines) + "echo done"


async def nodes_are_ready(trial: Trial, client: KubeClient) -> str:
    wanted = trial.seen(trial.record.spec.nodes)

    async def attempt() -> str:
        causes = await unready_nodes(trial, client)
        if causes:
            raise UnmetError("; ".join(f"{name} is not ready: {cause}" for name, cause in causes.items()))
        return f"{len(wanted)} nodes are Ready"

    return await trial.eventually(attempt)


async def unready_nodes(trial: Trial, client: KubeClient) -> dict[str, str]:
    nodes = {node["metadata"]["name"]: node for node in await client.items("/api/v1/nodes")}
    causes = {
        name: not_ready_because(nodes[name]) if name in nodes else "it has no Node"
        for name in trial.seen(trial.record.spec.nodes)
    }
    return {name: cause for name, cause in causes.items() if cause}


async def _may_come_with_an_addon(trial: Trial, client: KubeClient) -> bool:
    """Nodes take a while to notice a network. Whichever it is, it begins with a pod on the host's own."""
    kube = trial.snapshot.kube
    if not (kube and any(entry.digest for entry in kube.addons.entries.values())):
        return False
    pods = await client.items("/api/v1/pods", fieldSelector="spec.hostNetwork=true")
    owners = (owner["kind"] for pod in pods for owner in pod["metadata"].get("ownerReferences", ()))
    return any(kind in ("DaemonSet", "ReplicaSet") for kind in owners)


async def awaits_a_pod_network(trial: Trial, client: KubeClient) -> bool:
    """With `cni: none`, whether all that the nodes lack is the network that the user is yet to install."""
    if trial.record.spec.network.cni != "none" or await _may_come_with_an_addon(trial, client):
        return False

    async def attempt() -> bool:
        causes = await unready_nodes(trial, client)
        if any("NetworkPluginNotReady" not in cause for cause in causes.values()):
            raise UnmetError(str(causes))
        return len(causes) == len(trial.seen(trial.record.spec.nodes))

    with suppress(UnmetError):
        return await trial.eventually(attempt)
    return False
