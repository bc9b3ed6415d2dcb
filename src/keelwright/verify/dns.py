"""A Service hides a replica that is not ready, so a lookup that works says nothing of the others."""

from keelwright.clients.kube import KubeClient
from keelwright.render.objects.cluster import DNS_DEPLOYMENT
from keelwright.render.objects.dns_replicas import PODS, SELECTOR, unready_replicas
from keelwright.verify.context import CheckContext, UnmetError


async def replicas_are_ready(context: CheckContext, client: KubeClient) -> None:
    """It waits out a rollout. A replica for which no node has room is no fault of the cluster's."""

    async def attempt() -> None:
        pods = await client.items(PODS, labelSelector=SELECTOR)
        nodes = {node["metadata"]["name"]: node for node in await client.items("/api/v1/nodes")}
        unready = unready_replicas(pods, nodes, context.seen(context.record.spec.nodes))
        if faults := [str(replica) for replica in unready if replica.state != "unplaced"]:
            raise UnmetError("; ".join(faults))

    await context.eventually(attempt)


async def replicas_are_admitted(context: CheckContext, client: KubeClient) -> None:
    """A replica that a policy rejects leaves no pod to look at."""

    async def attempt() -> None:
        deployment = await client.find(DNS_DEPLOYMENT) or {}
        for condition in deployment.get("status", {}).get("conditions", ()):
            if (condition["type"], condition["status"]) == ("ReplicaFailure", "True"):
                cause = condition.get("message", "")
                hint = ": set `network.dns.hostPath: false`" if "hostpath" in cause.lower() else ""
                raise UnmetError(f"a replica of CoreDNS cannot be made ({cause}){hint}")

    await context.eventually(attempt)
