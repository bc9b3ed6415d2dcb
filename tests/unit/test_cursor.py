"""The way through many keys, against a model of etcd's ranges."""

import random
from bisect import bisect_left

import pytest

from keelwright.clients.etcd.keyspace import Span, after
from keelwright.clients.etcd.reading import Cursor

KEYS, PAGE = 300_000, 1000
NAMES = {
    "numbered": lambda number, _: b"/registry/pods/default/pod-%08d" % number,
    "in namespaces": lambda number, _: b"/registry/configmaps/namespace-%d/object-%d" % (number % 200, number),
    "binary": lambda _, draw: b"/registry/" + draw.randbytes(8),
}


@pytest.mark.parametrize("naming", NAMES)
def test_every_key_is_met_once_and_etcd_counts_far_fewer_than_for_the_whole_rest(naming):
    draw = random.Random(0)
    keys = sorted(NAMES[naming](number, draw) for number in range(KEYS))
    cursor, met, counts = Cursor(Span.under(b"/registry/")), [], []
    while span := cursor.ahead():
        first, end = bisect_left(keys, span.start), bisect_left(keys, span.end)
        met += keys[first : min(end, first + PAGE)]
        counts.append(end - first)
        cursor.advance(after(met[-1]) if end - first > PAGE else span.end, end - first)
    assert met == keys
    assert sum(counts) < KEYS * (KEYS / PAGE) / 2 / 3
    assert len(counts) < 1.5 * KEYS / PAGE
