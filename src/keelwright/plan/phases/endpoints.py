"""Endpoints of earlier files, which are served until their clients have left."""

from keelwright.model.state.record import Door, Record
from keelwright.model.state.snapshot import Snapshot
from keelwright.plan.recording import with_journal
from keelwright.plan.request import Request


def _clients_at(snapshot: Snapshot, door: Door) -> int:
    return sum(state.clients.get(str(door), 0) for state in snapshot.hosts.values())


def without_idle_doors(record: Record, request: Request, snapshot: Snapshot) -> Record:
    """The clients of somebody else's balancer cannot be seen, so its name is kept until told otherwise."""
    in_use = tuple(
        door
        for door in record.journal.former_doors
        if not request.drop_old_endpoint and (not door.is_vip or _clients_at(snapshot, door))
    )
    return with_journal(record, former_doors=in_use)


def old_endpoint_advice(record: Record, snapshot: Snapshot) -> tuple[str, str] | None:
    for door in record.journal.former_doors:
        if clients := _clients_at(snapshot, door):
            return (
                f"The old endpoint {door} still has {clients} connections, and is kept for them.",
                "Give its clients a new `keelwright kubeconfig` and apply again, or pass --drop-old-endpoint.",
            )
    return None
