"""What `status` says of the cluster's DNS."""

from collections.abc import Iterator
from datetime import timedelta

from keelwright.model.kube_state import KubeState
from keelwright.model.reports import Finding
from keelwright.model.snapshot import Snapshot
from keelwright.render.dns_replicas import unready_replicas

# A drain or a rollout makes new replicas, and one that has only just been made is no fault.
_TIME_TO_START = timedelta(seconds=60)


def dns_findings(snapshot: Snapshot, kube: KubeState) -> Iterator[Finding]:
    for replica in unready_replicas(kube.dns_pods, kube.nodes, snapshot.hosts):
        offset = snapshot.hosts[replica.node].facts.clock_offset if replica.node else 0
        age = snapshot.taken + timedelta(seconds=offset) - replica.created
        if replica.state == "failing" or age > _TIME_TO_START:
            remedy = f"kubectl -n kube-system describe pod {replica.pod}"
            yield Finding("error" if replica.node else "warning", "dns", replica.node, str(replica), remedy)
    known = [state.facts.dns_upstreams for state in snapshot.hosts.values() if state.facts.dns_upstreams is not None]
    if known and not any(known):
        message = "no node has a DNS server that pods can reach, so only the cluster's own names resolve"
        remedy = "if pods need other names, give the hosts a DNS server that is not on loopback"
        yield Finding("warning", "dns-upstream", None, message, remedy)
