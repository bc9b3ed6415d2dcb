"""Copies a prefix into another etcd cluster: the bulk while the source takes writes, the rest once they stop."""

import time
from collections import Counter

from keelwright.clients.etcd.client import EtcdClient
from keelwright.clients.etcd.comparing import MismatchError, StillWrittenError, require_equal, require_only_expiry
from keelwright.clients.etcd.keyspace import Entry, Span, as_folder, leases_of, shown
from keelwright.clients.etcd.reading import (
    Page,
    contents,
    current_revision,
    fetch,
    first_key,
    listing,
    living,
    read_back,
    seconds_left,
)
from keelwright.clients.etcd.tasks import for_each, read_ahead
from keelwright.clients.etcd.writing import Writer, is_marked, mark_as_ours
from keelwright.errors import Code, RefusedError
from keelwright.model.reports.events import Emit, activity
from keelwright.model.reports.results import Tally

__all__ = ["Mirror", "mark_as_ours", "require_room"]

# A few minutes of writes, at some hundreds a second.
MOST_REVISIONS_TO_RAISE = 100_000
# A watch resumes one above the last revision that it saw, and is refused only below the compacted one.
_LEAD = 2
_LISTING_KEYS = 5000
# etcd loads the values even for a listing without them.
_LISTING_BYTES = 64 << 20
_FINAL_PASSES = 3
# Rounding, and etcd's shortest lease, make a lease's copy outlast its original by a little.
_SECONDS_TO_SPARE = 3


async def require_room(source: EtcdClient, destination: EtcdClient, prefix: bytes, owner: str) -> None:
    prefix = as_folder(prefix)
    here, there = await source.status(), await destination.status()
    if here.cluster_id == there.cluster_id:
        raise RefusedError(
            f"{destination.host}: the destination is the same etcd cluster as the source, {here.cluster_id}.",
            "Name a separate cluster.",
            code=Code.SAME_ETCD,
        )
    if there.alarms:
        raise RefusedError(
            f"{destination.host}: the destination has the alarm {there.alarms[0]}.",
            "Remove its cause, and run `etcdctl alarm disarm`.",
            code=Code.ETCD_ALARM,
        )
    if (key := await first_key(destination, prefix)) and not await is_marked(destination, prefix, owner):
        raise RefusedError(
            f"{destination.host}: the destination has keys under {shown(prefix)} that are not this cluster's, "
            f"such as {shown(key)}.",
            "Name an empty etcd, or delete them if nothing needs them.",
            code=Code.NOT_EMPTY,
        )
    if (gap := here.revision - there.revision) > MOST_REVISIONS_TO_RAISE:
        raise RefusedError(
            f"{destination.host}: the destination's revision is {gap} below the source's, and writes can make up "
            f"only {MOST_REVISIONS_TO_RAISE} in a few minutes.",
            "Restore its members from a snapshot of an empty etcd, with "
            f"`etcdutl snapshot restore --bump-revision {here.revision + 1_000_000_000} --mark-compacted`.",
            code=Code.REVISION_GAP,
        )


class LeaseMirror:
    """Recreates the source's leases in the destination, for one pass over the keys."""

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


class Mirror:
    """After an error, or in a new process, start over with `copy`. The source is only ever read."""

    def __init__(self, source: EtcdClient, destination: EtcdClient, prefix: bytes, owner: str, emit: Emit) -> None:
        self._source, self._destination, self._owner, self._emit = source, destination, owner, emit
        self._prefix = as_folder(prefix)
        self._writer = Writer(destination)
        # For each revision that we made and read back, the source's revision that its values are from. With it, two
        # listings prove a value equal, and no value need be remembered.
        self._origins: dict[int, int] = {}
        # Each of the source's keys that had a lease when its value was last read. From etcd 3.7, a listing names none.
        self._leased: dict[bytes, Entry] = {}
        # The destination has everything that the source took up to this revision.
        self._caught_up_to = 0
        self._keys_copied = self._bytes_copied = 0

    async def copy(self) -> None:
        await require_room(self._source, self._destination, self._prefix, self._owner)
        await mark_as_ours(self._destination, self._prefix, self._owner)
        self._caught_up_to = self._keys_copied = self._bytes_copied = 0
        self._origins.clear()
        self._leased.clear()
        if await first_key(self._destination, self._prefix):
            with activity(self._emit, "Delete the earlier keys in the destination"):
                await self._empty_destination()
        with activity(self._emit, "Raise the destination's revision"):
            await self._writer.raise_revision_to(await current_revision(self._source) + _LEAD)
        with activity(self._emit, f"Copy {shown(self._prefix)} and read it back"):
            await self._copy_everything()
        with activity(self._emit, "Copy what changed meanwhile"):
            await self._catch_up(self._lease_mirror())

    async def finish(self) -> Tally:
        assert self._caught_up_to, "`copy` comes first"
        with activity(self._emit, "Copy the last changes and compare both sides"):
            for _ in range(_FINAL_PASSES):
                leases, since = self._lease_mirror(), await current_revision(self._destination)
                keys_by_lease = await self._catch_up(leases)
                expired, revision = await require_only_expiry(self._source, self._prefix, self._caught_up_to)
                if not (lost := await leases.ended_early()):
                    break
            else:
                raise StillWrittenError(self._source.host, f"the lease {lost[0]:x} keeps being renewed")
            await self._writer.delete(entry.key for entry in expired)
            await self._writer.raise_revision_to(revision + _LEAD)
            _, newest = await require_only_expiry(self._destination, self._prefix, since, self._writer)
            await self._destination.compact(newest, physical=False)
        for entry in expired:
            del keys_by_lease[entry.lease]
        return Tally(keys_by_lease.total(), self._bytes_copied, len(keys_by_lease.keys() - {0}), revision)

    async def require_source_unchanged(self) -> None:
        """Since `finish`. That is over too soon to be sure of meeting a writer that seldom writes."""
        await require_only_expiry(self._source, self._prefix, self._caught_up_to)

    def _lease_mirror(self) -> LeaseMirror:
        return LeaseMirror(self._source, self._destination, self._writer, self._prefix)

    async def _empty_destination(self) -> None:
        # Page by page, since one request for all of them could outlast etcd's own time limit.
        async for page in listing(self._destination, Span.under(self._prefix), 500):
            await self._writer.delete(entry.key for entry in page.entries)
        # Or the old keys would count against the quota beside the new ones.
        await self._destination.compact(await current_revision(self._destination))

    async def _copy_everything(self) -> None:
        leases, revision = self._lease_mirror(), await current_revision(self._source)
        async with read_ahead(contents(self._source, self._prefix, revision, move_on=True)) as pages:
            async for page in pages:
                self._note_leases(page.entries)
                entries = await leases.provide_for(page.entries)
                made = await self._put(entries)
                found = await read_back(self._destination, page.span, len(entries))
                await require_equal(self._destination, found, entries)
                self._origins |= dict.fromkeys(made, page.revision)
        self._caught_up_to = revision

    async def _catch_up(self, leases: LeaseMirror) -> Counter[int]:
        """Returns how many keys each lease has."""
        revision = await current_revision(self._source)
        await self._writer.raise_revision_to(revision + _LEAD)
        keys_by_lease: Counter[int] = Counter()
        limit = max(1, min(_LISTING_KEYS, _LISTING_BYTES * (self._keys_copied + 1) // (self._bytes_copied + 1)))
        async with read_ahead(listing(self._source, Span.under(self._prefix), limit, revision)) as pages:
            async for page in pages:
                entries = await leases.provide_for(list(map(self._with_lease, page.entries)))
                await self._copy_keys(await self._stale_keys(page._replace(entries=entries), limit), leases)
                copied = await leases.provide_for(list(map(self._with_lease, entries)))
                keys_by_lease.update(entry.lease for entry in copied)
        self._caught_up_to = revision
        return keys_by_lease

    def _note_leases(self, entries: list[Entry]) -> None:
        self._leased |= {entry.key: entry._replace(value=b"") for entry in entries if entry.lease}

    def _with_lease(self, listed: Entry) -> Entry:
        """Only a write changes a key's lease. One that was written since it was read has none until it is copied."""
        known = self._leased.get(listed.key)
        return known if known and known.revision == listed.revision else listed._replace(lease=0)

    async def _stale_keys(self, page: Page, limit: int) -> list[bytes]:
        """Those that have changed, appeared or vanished in the source since they were copied."""
        originals = {entry.key: entry for entry in page.entries}
        stale = []
        async for copies in listing(self._destination, page.span, limit):
            for copy in copies.entries:
                if (origin := self._origins.get(copy.revision)) is None:
                    raise MismatchError(self._destination.host, copy.key, "was written by someone else")
                original = originals.pop(copy.key, None)
                if not original or original.revision > origin:
                    stale.append(copy.key)
        for original in originals.values():
            if not original.lease and original.revision <= self._caught_up_to:
                raise MismatchError(self._destination.host, original.key, "is missing")
        return [*stale, *originals]

    async def _copy_keys(self, keys: list[bytes], leases: LeaseMirror) -> None:
        async for asked, existing, revision in fetch(self._source, keys):
            self._note_leases(existing)
            entries = await leases.provide_for(existing)
            await self._writer.delete(set(asked) - {entry.key for entry in entries})
            made = await self._put(entries)
            found = [entry async for _, part, _ in fetch(self._destination, asked) for entry in part]
            await require_equal(self._destination, found, entries)
            self._origins |= dict.fromkeys(made, revision)

    async def _put(self, entries: list[Entry]) -> list[int]:
        await self._writer.raise_revision_to(max((entry.revision for entry in entries), default=0))
        self._keys_copied += len(entries)
        self._bytes_copied += sum(entry.size for entry in entries)
        return await self._writer.put(entries)
