"""Whether an etcd holds what was written to it."""

from keelwright.clients.etcd.client import EtcdClient
from keelwright.clients.etcd.keyspace import Entry, leases_of, shown
from keelwright.clients.etcd.leases import living
from keelwright.errors import Code, KeelwrightError


class MismatchError(KeelwrightError):
    default_code = Code.COPY_DIFFERS

    def __init__(self, host: str, key: bytes, difference: str) -> None:
        super().__init__(
            f"{host}: the copy is wrong: {shown(key)} {difference}.",
            "Stop whatever else writes to this etcd, and start over.",
        )
        self.key = key


def absent_from(host: str, found: list[Entry], expected: list[Entry]) -> list[Entry]:
    """Any other difference is an error."""
    wanted = {entry.key: entry for entry in expected}
    for entry in found:
        original = wanted.pop(entry.key, None)
        if original is None:
            raise MismatchError(host, entry.key, "does not belong there")
        if entry.value != original.value:
            raise MismatchError(host, entry.key, "has another value")
        if entry.lease != original.lease:
            raise MismatchError(host, entry.key, "has another lease")
        if entry.revision < original.revision:
            raise MismatchError(host, entry.key, "has a lower revision")
    return list(wanted.values())


async def require_equal(client: EtcdClient, found: list[Entry], expected: list[Entry]) -> None:
    """But for the keys whose lease has ended there."""
    absent = absent_from(client.host, found, expected)
    alive = await living(client, leases_of(absent))
    for entry in absent:
        if not entry.lease or entry.lease in alive:
            raise MismatchError(client.host, entry.key, "is missing")
