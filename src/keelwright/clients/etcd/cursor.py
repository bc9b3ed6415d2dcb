"""Which range to ask for next, on the way through many keys.

For each page etcd counts all the keys up to the range's end, so always asking for the whole rest takes quadratic time.
While many are left, the cursor asks only for those that begin like the last one, and learns how long a stem to take.
"""

from keelwright.clients.etcd.keyspace import Span

# Counting them costs etcd a fraction of what sending a page does.
_CHEAP_COUNT = 30_000


class Cursor:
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
