"""The objects behind the pod route: a Service of two replicas, and the pod that calls it."""

import json
import shlex
import time
from collections.abc import Awaitable, Callable
from urllib.parse import urlencode

from keelwright import hostscripts
from keelwright.drill import workloads
from keelwright.drill.witness.keys import LABEL
from keelwright.drill.witness.wire import TIMEOUT_SECONDS, Answer, Call
from keelwright.model.dual_stack import with_port
from keelwright.model.state.kube import KubeObject

# Asked for this path, the client pod calls the Service and passes on the answer.
FORWARDED = "/cgi-bin/call"
# A budget must not outlive a witness that is killed, nor come back for good with a backup that was taken meanwhile.
LEASE_SECONDS = 180
_ROLE = f"{LABEL}-role"
_JOBS, _PODS = (workloads.collection(*kind, "default") for kind in (("Job", "batch/v1"), ("Pod", "v1")))
# Controllers come before what they would make again.
_MADE = (
    ("PodDisruptionBudget", "policy/v1"),
    *((kind, "apps/v1") for kind in ("DaemonSet", "Deployment", "ReplicaSet")),
    ("Service", "v1"),
    ("Pod", "v1"),
)
# Sends a call until it is accepted, and names its purpose if that never happens.
Send = Callable[[Call, str], Awaitable[Answer]]


class WitnessPods:
    def __init__(self, send: Send, run: str) -> None:
        self._send, self._run = send, run
        self.name = f"keelwright-witness-{run}"
        self._began: float | None = None

    async def nodes_with_room(self) -> list[str]:
        nodes = (await self._ask(Call("GET", "/api/v1/nodes?limit=500"), "list the nodes"))["items"]
        return [node["metadata"]["name"] for node in nodes if workloads.is_ready(node) and _takes_replicas(node)]

    async def create(self, node: str) -> None:
        metadata: KubeObject = {"name": self.name, "labels": {LABEL: self._run}}
        # Only a dry run shows why a policy rejects the pods, since their controllers would just retry.
        sample = workloads.pod_template({}, "true") | {"metadata": metadata}
        await self._ask(Call("POST", f"{_PODS}?dryRun=All", json.dumps(sample).encode()), "create a pod")
        self._began = time.monotonic()
        owner = await self._create(self._lease(metadata))
        reference = {"apiVersion": "batch/v1", "kind": "Job", "name": self.name, "uid": owner["metadata"]["uid"]}
        metadata = metadata | {"ownerReferences": [reference]}
        served = workloads.replicated_service(metadata, self._as("server"), self.name, apart_from=metadata["labels"])
        service = await self._create(served[0])
        client = client_template(self._as("client"), node, with_port(service["spec"]["clusterIP"], 80))
        # A drain leaves a DaemonSet's pod where it is.
        for each in (workloads.controller("DaemonSet", metadata, client), *served[1:]):
            await self._create(each)

    async def pods(self, role: str) -> list[KubeObject]:
        selector = urlencode({"labelSelector": f"{LABEL}={self._run},{_ROLE}={role}"})
        return list((await self._ask(Call("GET", f"{_PODS}?{selector}"), "list its pods"))["items"])

    async def renew(self) -> None:
        deadline = round(time.monotonic() - (self._began or 0)) + LEASE_SECONDS
        patch = json.dumps({"spec": {"activeDeadlineSeconds": deadline}}).encode()
        await self._send(Call("PATCH", f"{_JOBS}/{self.name}", patch, "application/merge-patch+json"), "keep its pods")

    async def delete(self) -> None:
        """The Job goes last, so that it takes along what an interruption leaves."""
        if self._began is None:
            return
        query = {"labelSelector": f"{LABEL}={self._run}", "gracePeriodSeconds": 0, "propagationPolicy": "Background"}
        for path in (*(workloads.collection(*kind, "default") for kind in _MADE), _JOBS):
            await self._send(Call("DELETE", f"{path}?{urlencode(query)}"), "remove its pods")

    def _lease(self, metadata: KubeObject) -> KubeObject:
        """A Job that runs no pod. At its deadline the cluster deletes it, and with it all that it owns."""
        spec = {
            "parallelism": 0,
            "activeDeadlineSeconds": LEASE_SECONDS,
            "ttlSecondsAfterFinished": 0,
            "template": workloads.pod_template({}, "true", restartPolicy="Never"),
        }
        return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}

    def _as(self, role: str) -> dict[str, str]:
        return {LABEL: self._run, _ROLE: role}

    async def _create(self, body: KubeObject) -> KubeObject:
        path, purpose = workloads.collection(body["kind"], body["apiVersion"], "default"), f"create a {body['kind']}"
        made = await self._ask(Call("POST", path, json.dumps(body).encode()), purpose)
        # A try that got no answer may have created it.
        return made if made["kind"] == body["kind"] else await self._ask(Call("GET", f"{path}/{self.name}"), purpose)

    async def _ask(self, call: Call, purpose: str) -> KubeObject:
        answer: KubeObject = json.loads((await self._send(call, purpose)).body)
        return answer


def client_template(labels: workloads.Labels, node: str, service: str) -> KubeObject:
    """It calls only when asked, so the witness keeps the clock. Debian's busybox has CGI, but no proxy."""
    call = hostscripts.template("provision/witness-call.sh", SECONDS=TIMEOUT_SECONDS + 1, SERVICE=service)
    files = f"echo up >index.html; mkdir -p cgi-bin; printf %s {shlex.quote(call)} >.{FORWARDED}"
    there = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    return workloads.pod_template(
        labels,
        f"cd /tmp; {files}; chmod +x .{FORWARDED}",
        affinity={"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [there]}}},
        tolerations=[{"operator": "Exists"}],
    )


def _takes_replicas(node: KubeObject) -> bool:
    taints = (each for each in node["spec"].get("taints", ()) if each["effect"] != "PreferNoSchedule")
    is_tolerated = all(each["key"] == workloads.CONTROL_PLANE_TAINT for each in taints)
    return is_tolerated and not node["spec"].get("unschedulable")
