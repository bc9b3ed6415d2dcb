"""What is left of a lease."""

from collections.abc import Iterable

from keelwright.clients.etcd.client import EtcdClient
from keelwright.clients.etcd.tasks import for_each


async def seconds_left(client: EtcdClient, lease: int) -> int | None:
    """Rounded down. None: it has expired or was revoked."""
    seconds = int((await client.call("lease/timetolive", {"ID": str(lease)})).get("TTL", 0))
    return seconds if seconds >= 0 else None


async def living(client: EtcdClient, leases: Iterable[int]) -> dict[int, int]:
    """The seconds left of those that have not ended."""
    found: dict[int, int] = {}

    async def ask(lease: int) -> None:
        if (seconds := await seconds_left(client, lease)) is not None:
            found[lease] = seconds

    await for_each(leases, ask)
    return found
