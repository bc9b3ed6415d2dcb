"""Which requests are sent again, after what pause, and what is recorded of them."""

import asyncio

import pytest

from keelwright.drill.witness.history import Protocol
from keelwright.drill.witness.recorder import DEFERRED_TOO_LONG, Recorder, accepted
from keelwright.drill.witness.wire import Answer, NoAnswerError, RefusedStreamError

FINE, REFUSED = Answer(200, None), RefusedStreamError("GOAWAY")


def recorded(answers, timeout=600):
    recorder, left = Recorder(timeout), list(answers)

    async def send(_):
        answer = left.pop(0)
        if isinstance(answer, Exception):
            raise answer
        accepted(answer)

    asyncio.run(recorder.request("endpoint", Protocol.HTTP2, "write", send))
    assert not left
    return recorder.requests


@pytest.mark.parametrize(
    ("answers", "outcomes", "pauses"),
    [
        ([Answer(429, 5), FINE], ["deferred", "ok"], [5]),
        ([Answer(504, 1), Answer(503, 2), Answer(503, None)], ["deferred", "deferred", "failed"], [1, 2]),
        ([Answer(503, 0)] * 11, ["deferred"] * 10 + ["failed"], [0] * 10),
        ([REFUSED] * 3 + [FINE], ["refused"] * 3 + ["ok"], [0, 1, 2]),
        ([Answer(409, 1)], ["failed"], []),
        ([NoAnswerError("connection lost")], ["failed"], []),
    ],
)
def test_a_request_is_repeated_as_client_go_does(monkeypatch, answers, outcomes, pauses):
    slept = []

    async def sleep(seconds):
        slept.append(seconds)

    monkeypatch.setattr(asyncio, "sleep", sleep)
    requests = recorded(answers)
    assert ([each.outcome for each in requests], slept) == (outcomes, pauses)
    assert requests[-1].began <= requests[0].began


def test_a_request_that_is_told_to_wait_past_the_timeout_fails():
    deferral, end = recorded([Answer(503, 3600)], timeout=0.01)
    assert (deferral.outcome, end.outcome, end.cause, end.detail) == (
        "deferred",
        "failed",
        DEFERRED_TOO_LONG,
        "HTTP 503",
    )
