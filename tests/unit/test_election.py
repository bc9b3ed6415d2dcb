"""Which copy of the record counts. A history is written as the lock tokens of the runs that extended it."""

from itertools import permutations

import pytest

from keelwright.errors import RefusedError
from keelwright.model.state.record import REMEMBERED_ANCESTORS, Stage, seal
from keelwright.plan.election import newest_record
from keelwright.plan.recording import at_stage
from tests.unit.samples import founded

ROOT = founded(token=1)
MANY = REMEMBERED_ANCESTORS + 3


def history(*tokens, start=ROOT, stage=Stage.SETTLED):
    for token in tokens:
        start = seal(at_stage(start.record, stage), start, token)
    return start


def on_hosts_in_every_order(copies):
    return [{f"cp{number}": copy for number, copy in enumerate(order, 1)} for order in permutations(copies)]


def test_without_copies_there_is_no_record():
    assert newest_record({}) is None


WINNER_FIRST = {
    "a single copy": [ROOT],
    "equal copies": [history(2), history(2), history(2)],
    "one copy lags": [history(2, 3), history(2, 3), history(2)],
    "the newest is on one host only": [history(2, 2), history(2), ROOT],
    "a copy lags by more than is remembered": [history(*range(2, MANY)), ROOT],
    "one run wrote more than is remembered": [history(*[2] * MANY), history(2)],
    "a killed run's write meets its successor": [history(3), history(2), ROOT],
    "a killed run's write was overtaken long ago": [history(3, 4, 5), history(2)],
    "two killed runs each left a write": [history(4), history(3), history(2)],
    "a killed bootstrap was done again": [history(2, start=founded(token=2)), ROOT],
}


@pytest.mark.parametrize("copies", WINNER_FIRST.values(), ids=WINNER_FIRST)
def test_the_newest_wins_whichever_host_holds_it(copies):
    for placed in on_hosts_in_every_order(copies):
        assert newest_record(placed).checksum == copies[0].checksum


FORKS = {
    "both sides went on": [history(2, 3), history(4, 5)],
    "the shorter side was written later": [history(2, 3, 4), history(5)],
    "the shorter side is more than one write long": [history(4, 5, 6), history(2, 3)],
    "one token wrote two successors": [history(2), history(2, stage=Stage.CHANGING)],
    "a host restored from long ago was written to": [history(*range(2, MANY)), history(MANY + 1)],
}


@pytest.mark.parametrize("copies", FORKS.values(), ids=FORKS)
def test_a_fork_is_refused_and_both_hosts_are_named(copies):
    for placed in on_hosts_in_every_order(copies):
        with pytest.raises(RefusedError) as raised:
            newest_record(placed)
        assert (raised.value.code, raised.value.exit_code) == ("record-fork", 3)
        assert all(name in raised.value.message for name in placed)


@pytest.mark.parametrize("stranger", [founded("two"), history(7, 8, 9, start=founded("two"))], ids=["older", "newer"])
def test_a_host_of_another_cluster_is_refused_even_when_outnumbered(stranger):
    with pytest.raises(RefusedError, match="cp3") as raised:
        newest_record({"cp1": history(2), "cp2": history(2), "cp3": stranger})
    assert raised.value.code == "two-clusters"
