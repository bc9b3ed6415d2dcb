"""From hosts to a snapshot. Nothing here changes anything."""

from keelwright.fleet import Fleet
from keelwright.model.state.snapshot import Snapshot
from keelwright.observe import cluster
from keelwright.observe.cluster_etcd import with_evidence

__all__ = ["observe"]


async def observe(fleet: Fleet, *, hosts_only: bool = False) -> Snapshot:
    snapshot = await cluster.observe(fleet, hosts_only=hosts_only)
    return snapshot if hosts_only else await with_evidence(fleet, snapshot)
