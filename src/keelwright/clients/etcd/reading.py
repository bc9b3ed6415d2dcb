"""Reading many keys in pages of bounded size.

etcd limits a page by its number of keys and tells no value's size beforehand. So each page's number comes from the
sizes in the last one, and an answer that turns out too long is cut off.
"""

import math
from binascii import a2b_base64
from collections.abc import AsyncIterator, Iterable, Sequence
from typing import NamedTuple

from keelwright.clients.etcd.client import COMPACTED, OWN_PREFIX, EtcdClient, EtcdError, Json, OversizeError, encoded
from keelwright.clients.etcd.keyspace import Entry, Span, after
from keelwright.clients.etcd.tasks import for_each

PAGE_BYTES = 2 << 20
PAGE_KEYS = 1000
# etcd's default for --max-txn-ops.
TRANSACTION_KEYS = 128
_ANSWER_BYTES = 8 << 20
_FIRST_PAGE_KEYS = 8
_GROWTH = 4
# More than Kubernetes has kinds of objects. With a folder for every few keys, starting small would never end.
_SMALL_STARTS = 200
# etcd assembles a whole page before it sends the first byte.
_TIMEOUT = 60
# Counting this many keys costs etcd a fraction of what sending a page does.
_CHEAP_COUNT = 30_000


class Page(NamedTuple):
    """All that `span` held at `revision`."""

    span: Span
    entries: list[Entry]
    revision: int


class Cursor:
    """Chooses the next range to read.

    For each page etcd counts all keys up to the range's end, so always asking for the whole rest takes quadratic time.
    While many are left, the cursor asks only for those that begin like the last one, and adapts the stem's length.
    """

    def __init__(self, whole: Span) -> None:
        self._start, self._end = whole
        self._bound = whole.end
        self._stem_bits = 8 * len(whole.start)
        self._just_narrowed = False

    def ahead(self) -> Span | None:
        return Span(self._start, self._bound) if self._start < self._end else None

    def advance(self, start: bytes, count: int) -> None:
        """All before `start` is read. `count` is how many keys the last request's range held."""
        self._start = start
        just_narrowed, self._just_narrowed = self._just_narrowed, False
        if start >= self._bound:
            if just_narrowed:
                self._stem_bits = max(8, self._stem_bits - 2)
            self._bound = self._end
        elif count > _CHEAP_COUNT:
            if just_narrowed or self._bound < self._end:
                self._stem_bits += 8
            self._stem_bits = min(self._stem_bits, 8 * len(start) - 1)
            self._bound = min(self._end, _end_of_stem(start, self._stem_bits))
            self._just_narrowed = True


def _end_of_stem(key: bytes, bits: int) -> bytes:
    length, spare_bits = divmod(bits, 8)
    return Span.under(key[:length] + bytes([key[length] | 0xFF >> spare_bits])).end


async def current_revision(client: EtcdClient) -> int:
    """The cluster's. A member's status may lag behind it."""
    answer = await client.call("kv/range", {"key": encoded(OWN_PREFIX), "count_only": True})
    return int(answer["header"]["revision"])


async def first_key(client: EtcdClient, prefix: bytes) -> bytes | None:
    async for page in listing(client, Span.under(prefix), 1):
        if page.entries:
            return page.entries[0].key
    return None


async def contents(client: EtcdClient, prefix: bytes, revision: int, *, move_on: bool = False) -> AsyncIterator[Page]:
    """With `move_on`, the rest is read at a newer revision once `revision` is compacted."""
    whole = Span.under(prefix)
    cursor, end_of_kind, limit, small_starts = Cursor(whole), whole.end, _FIRST_PAGE_KEYS, _SMALL_STARTS
    while span := cursor.ahead():
        page, count = await _page(
            client, Span(span.start, min(span.end, end_of_kind)), limit, revision, move_on=move_on
        )
        yield page
        start, revision = page.span.end, page.revision
        cursor.advance(start, count)
        if page.entries:
            fitting = min(_keys_per_page(page.entries), _keys_per_page(page.entries[-_FIRST_PAGE_KEYS:]))
            limit = max(1, min(fitting, limit * _GROWTH, PAGE_KEYS))
        # Sizes are alike within one kind of object, and say nothing about the next kind.
        if start == end_of_kind:
            end_of_kind, limit, small_starts = whole.end, _FIRST_PAGE_KEYS, small_starts - 1
        elif small_starts and (slash := start.find(b"/", len(prefix))) >= 0:
            end_of_kind = Span.under(start[: slash + 1]).end


async def listing(client: EtcdClient, whole: Span, limit: int, revision: int = 0) -> AsyncIterator[Page]:
    """Without the values, and from etcd 3.7 without the leases. It moves on from a compacted revision."""
    cursor = Cursor(whole)
    while span := cursor.ahead():
        page, count = await _page(client, span, limit, revision, move_on=True, keys_only=True)
        yield page
        cursor.advance(page.span.end, count)
        revision = revision and page.revision


async def read_back(client: EtcdClient, span: Span, expected: int) -> list[Entry]:
    """What the span holds now. It stops soon after `expected` keys, since one more already proves a difference."""
    entries: list[Entry] = []
    while span.start < span.end and len(entries) <= expected:
        page, _ = await _page(client, span, expected + 1 - len(entries), 0)
        entries += page.entries
        span = Span(page.span.end, span.end)
    return entries


async def fetch(client: EtcdClient, keys: Sequence[bytes]) -> AsyncIterator[tuple[Sequence[bytes], list[Entry], int]]:
    """Part by part: the keys asked for, those of them that exist now, and the revision."""
    limit = TRANSACTION_KEYS
    while keys:
        asked = keys[:limit]
        request = {"success": [{"request_range": {"key": encoded(key)}} for key in asked]}
        try:
            answer = await client.call("kv/txn", request, _TIMEOUT, most_bytes=_most_bytes(len(asked)))
        except (OversizeError, EtcdError) as error:
            if len(asked) == 1 or not is_too_much(error):
                raise
            limit = max(1, len(asked) // _GROWTH)
            continue
        found = _entries(pair for each in answer["responses"] for pair in each["response_range"].get("kvs", ()))
        yield asked, found, int(answer["header"]["revision"])
        keys = keys[limit:]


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


def is_too_much(error: OversizeError | EtcdError) -> bool:
    """Whether a smaller request may pass."""
    signs = ("too many operations", "request is too large", "message larger than max")
    return isinstance(error, OversizeError) or any(sign in error.output for sign in signs)


def entry_from(pair: Json) -> Entry:
    value = a2b_base64(pair.get("value", ""))
    return Entry(a2b_base64(pair["key"]), value, int(pair.get("lease", 0)), int(pair["mod_revision"]))


async def _page(
    client: EtcdClient, span: Span, limit: int, revision: int, *, move_on: bool = False, keys_only: bool = False
) -> tuple[Page, int]:
    """Also returns how many keys the whole span holds, or 0 if the answer was cut off."""
    request = {"key": encoded(span.start), "range_end": encoded(span.end), "keys_only": keys_only}
    while True:
        try:
            answer = await client.call(
                "kv/range", {**request, "limit": limit, "revision": revision}, _TIMEOUT, most_bytes=_most_bytes(limit)
            )
        except OversizeError as error:
            if whole_pairs := error.beginning.get("kvs", [])[:-1]:
                answer = {**error.beginning, "kvs": whole_pairs, "more": True}
                break
            limit = 1
        except EtcdError as error:
            if not (move_on and revision and COMPACTED in error.output):
                raise
            revision = 0
        else:
            break
    pairs = answer.get("kvs", ())
    end = after(a2b_base64(pairs[-1]["key"])) if answer.get("more") else span.end
    page = Page(Span(span.start, end), _entries(pairs), revision or int(answer["header"]["revision"]))
    return page, int(answer.get("count", 0))


def _keys_per_page(like: list[Entry]) -> int:
    return PAGE_BYTES * len(like) // sum(entry.size for entry in like)


def _entries(pairs: Iterable[Json]) -> list[Entry]:
    return [entry for entry in map(entry_from, pairs) if not entry.key.startswith(OWN_PREFIX)]


def _most_bytes(keys: int) -> float:
    return _ANSWER_BYTES if keys > 1 else math.inf
