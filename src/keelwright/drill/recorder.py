"""The history while it is being made."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from keelwright.drill.history import Delivery, Listing, Outcome, Protocol, Request, Span, State, Trouble, Verb
from keelwright.drill.keys import MALFORMED, complaint_in
from keelwright.drill.wire import TIMEOUT_SECONDS, Answer, NoAnswerError, RefusedStreamError


class UnwelcomeAnswerError(NoAnswerError):
    def __init__(self, answer: Answer) -> None:
        super().__init__(f"HTTP {answer.status}", complaint_in(answer))
        self.is_deferral = answer.status in (429, 503) and answer.has_retry_after


def accepted(answer: Answer) -> Answer:
    if not 200 <= answer.status < 300:
        raise UnwelcomeAnswerError(answer)
    return answer


@dataclass
class Attempt:
    """What the sender of a request adds to its record."""

    key: int | None = None
    value: int | None = None
    answer: State | None = None


class Recorder:
    def __init__(self) -> None:
        self._origin = time.monotonic()
        self.requests: list[Request] = []
        self.watched: list[Delivery | Listing] = []
        self.troubles: list[Trouble] = []
        self.longest_stall = Span(0, 0)
        # The latest request of each client: by route, protocol and verb.
        self.latest: dict[tuple[str, Protocol, Verb], Request] = {}
        self.last_written: State | None = None
        self.newest_version = 0

    def now(self) -> float:
        return round(time.monotonic() - self._origin, 6)

    def note_stall(self, due: float) -> None:
        if (late := self.now() - due) > self.longest_stall.seconds:
            self.longest_stall = Span(due, late)

    def last_success_on(self, route: str) -> float:
        successes = (each for each in reversed(self.requests) if each.route == route and each.outcome == Outcome.OK)
        return next((each.ended for each in successes), 0)

    @asynccontextmanager
    async def request(self, route: str, protocol: Protocol, verb: Verb) -> AsyncIterator[Attempt]:
        """Times the block as one request. If that fails, the failure is recorded and not raised."""
        attempt, began = Attempt(), self.now()
        outcome, cause, detail = Outcome.OK, "", ""
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                yield attempt
        except TimeoutError:
            outcome, cause = Outcome.FAILED, "timeout"
        except NoAnswerError as error:
            outcome, cause, detail = _outcome_of(error), error.cause, error.detail
        except MALFORMED as error:
            outcome, cause, detail = Outcome.FAILED, "malformed answer", repr(error)[:200]
        about = attempt.key, attempt.value, attempt.answer
        request = Request(route, protocol, verb, began, self.now(), outcome, cause, detail, *about)
        self.requests.append(request)
        self.latest[route, protocol, verb] = request
        if verb == "write" and request.answer:
            self.last_written = request.answer
            self.newest_version = max(self.newest_version, request.answer.version)


def _outcome_of(error: NoAnswerError) -> Outcome:
    if isinstance(error, RefusedStreamError):
        return Outcome.REFUSED
    return Outcome.DEFERRED if isinstance(error, UnwelcomeAnswerError) and error.is_deferral else Outcome.FAILED
