"""Endpoints of earlier files, which are served until their clients have left."""

from keelwright.model.state.record import ApiEndpoint, Record
from keelwright.model.state.snapshot import Snapshot
from keelwright.plan.recording import with_journal
from keelwright.plan.request import Request


def _clients_at(snapshot: Snapshot, endpoint: ApiEndpoint) -> int:
    return sum(state.clients.get(str(endpoint), 0) for state in snapshot.hosts.values())


def without_idle_endpoints(record: Record, request: Request, snapshot: Snapshot) -> Record:
    """The clients of somebody else's balancer cannot be seen, so its name is kept until told otherwise."""
    in_use = tuple(
        endpoint
        for endpoint in record.journal.former_endpoints
        if not request.drop_old_endpoint and (not endpoint.is_vip or _clients_at(snapshot, endpoint))
    )
    return with_journal(record, former_endpoints=in_use)


def old_endpoint_advice(record: Record, snapshot: Snapshot) -> tuple[str, str] | None:
    for endpoint in record.journal.former_endpoints:
        if clients := _clients_at(snapshot, endpoint):
            return (
                f"The old endpoint {endpoint} still has {clients} connections, and is kept for them.",
                "Give its clients a new `keelwright kubeconfig` and apply again, or pass --drop-old-endpoint.",
            )
    return None
