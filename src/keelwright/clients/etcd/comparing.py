"""Checks that a copy is complete, and that nobody else has written under its prefix."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from keelwright.clients.etcd.client import OWN_PREFIX, EtcdClient, Json, encoded
from keelwright.clients.etcd.keyspace import Entry, leases_of, shown
from keelwright.clients.etcd.reading import current_revision, entry_from, living, seconds_left
from keelwright.clients.etcd.writing import Writer
from keelwright.errors import Code, KeelwrightError, UnreachableError


class MismatchError(KeelwrightError):
    default_code = Code.COPY_DIFFERS

    def __init__(self, host: str, key: bytes, difference: str) -> None:
        super().__init__(
            f"{host}: the copy is wrong: {shown(key)} {difference}.",
            "Stop whatever else writes to this etcd, and start over.",
        )
        self.key = key


def absent_from(host: str, found: list[Entry], expected: list[Entry]) -> list[Entry]:
    """Return the expected entries that were not found. Any other difference is an error."""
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
    """Keys whose lease has ended there may be absent."""
    absent = absent_from(client.host, found, expected)
    alive = await living(client, leases_of(absent))
    for entry in absent:
        if not entry.lease or entry.lease in alive:
            raise MismatchError(client.host, entry.key, "is missing")


class StillWrittenError(KeelwrightError):
    default_code = Code.STILL_WRITTEN

    def __init__(self, host: str, sign: str) -> None:
        super().__init__(f"{host}: this etcd is still being written to: {sign}.", "Stop the writer, and start over.")


async def require_only_expiry(
    client: EtcdClient, prefix: bytes, since: int, writer: Writer | None = None
) -> tuple[list[Entry], int]:
    """Returns the keys that went with their lease, and the revision up to which that is all that happened.

    What `writer` did does not count.
    """
    ours, granted_at = (writer.revisions, writer.granted_at) if writer else (set(), {})
    now = await current_revision(client)
    theirs = [revision for revision in range(since + 1, now + 1) if revision not in ours]
    if not theirs:
        return [], now
    expired: list[Entry] = []
    ended: set[int] = set()
    async with aclosing(_events(client, theirs[0], theirs[-1])) as events:
        async for event in events:
            key, _, _, revision = entry_from(event["kv"])
            if revision in ours or not key.startswith(prefix) or key.startswith(OWN_PREFIX):
                continue
            if event.get("type") != "DELETE":
                raise StillWrittenError(client.host, f"{shown(key)} was put at revision {revision}")
            lease = int(event.get("prev_kv", {}).get("lease", 0))
            if revision <= granted_at.get(lease, 0):
                continue  # The lease ran out, and lives again only because the writer made it anew.
            if not lease or (lease not in ended and await seconds_left(client, lease) is not None):
                raise StillWrittenError(client.host, f"{shown(key)} was deleted at revision {revision}")
            ended.add(lease)
            expired.append(Entry(key, b"", lease))
    return expired, now


async def _events(client: EtcdClient, first: int, last: int) -> AsyncGenerator[Json, None]:
    # Of all keys: each revision then has an event, so the one at `last` shows that none is still to come.
    everything = {"key": encoded(b"\0"), "range_end": encoded(b"\0")}
    request = {"create_request": {**everything, "start_revision": first, "prev_kv": True, "fragment": True}}
    async with aclosing(client.stream("watch", request)) as messages:
        async for message in messages:
            if "compact_revision" in message:
                raise StillWrittenError(client.host, f"it was compacted at revision {message['compact_revision']}")
            revision = 0
            for event in message.get("events", ()):
                if (revision := int(event["kv"]["mod_revision"])) > last:
                    return
                yield event
            if revision == last and not message.get("fragment"):
                return
    raise UnreachableError(f"{client.host}: etcd ended a watch early.")
