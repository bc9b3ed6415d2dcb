"""The source's leases in the destination, for one pass over the keys."""

import time

from keelwright.clients.etcd.client import EtcdClient
from keelwright.clients.etcd.keyspace import Entry, leases_of
from keelwright.clients.etcd.leases import living, seconds_left
from keelwright.clients.etcd.tasks import for_each
from keelwright.clients.etcd.writing import Writer

# Rounding, and etcd's shortest lease, make a copy outlast its original by a little.
_SECONDS_TO_SPARE = 3


class LeaseMirror:
    def __init__(self, source: EtcdClient, destination: EtcdClient, writer: Writer, prefix: bytes) -> None:
        self._source, self._destination, self._writer, self._prefix = source, destination, writer, prefix
        self._seen: set[int] = set()
        # By the monotonic clock, the earliest end in the destination of each lease that was alive in the source.
        self._ends: dict[int, float] = {}

    async def provide_for(self, entries: list[Entry]) -> list[Entry]:
        """Returns those whose lease is not over.

        etcd cannot change what is left of a lease. One that has drifted is made anew, and its keys go with the old one.
        So the destination is to be read after this.
        """
        new = leases_of(entries) - self._seen
        self._seen |= new
        await for_each(new, self._align)
        return [entry for entry in entries if not entry.lease or entry.lease in self._ends]

    async def ended_early(self) -> list[int]:
        """Those that the source has renewed during this pass, and that have run out in the destination."""
        now = time.monotonic()
        due = {lease for lease, end in self._ends.items() if end <= now}
        ended = due - (await living(self._destination, due)).keys()
        return [lease for lease, seconds in (await living(self._source, ended)).items() if seconds]

    async def _align(self, lease: int) -> None:
        asked = time.monotonic()
        copy = await seconds_left(self._destination, lease)
        original = await seconds_left(self._source, lease)
        if original is None:
            return
        fits = copy is not None and original <= copy <= original + _SECONDS_TO_SPARE
        if not fits and not await self._writer.grant(lease, original):
            await self._writer.revoke(lease, self._prefix)
            await self._writer.grant(lease, original)
        self._ends[lease] = asked + min(original, original if copy is None else copy)
