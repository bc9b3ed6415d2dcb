"""The history while it is being made."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from keelwright.drill.witness.history import Delivery, Listing, Outcome, Protocol, Request, Span, State, Trouble, Verb
from keelwright.drill.witness.keys import MALFORMED, error_in
from keelwright.drill.witness.wire import TIMEOUT_SECONDS, Answer, NoAnswerError, RefusedStreamError

# client-go's default. It then returns the last answer as an error.
MOST_REPEATS = 10
DEFERRED_TOO_LONG = "deferred until the timeout"


class StatusError(NoAnswerError):
    def __init__(self, answer: Answer) -> None:
        super().__init__(f"HTTP {answer.status}", error_in(answer))
        self.retry_after = answer.retry_after if answer.status == 429 or answer.status >= 500 else None


def accepted(answer: Answer) -> Answer:
    if not 200 <= answer.status < 300:
        raise StatusError(answer)
    return answer


@dataclass
class Attempt:
    """What the sender of a request adds to its record."""

    key: int | None = None
    value: int | None = None
    answer: State | None = None


class Recorder:
    def __init__(self, timeout: float = TIMEOUT_SECONDS) -> None:
        self._timeout = timeout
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

    async def request(
        self, route: str, protocol: Protocol, verb: Verb, send: Callable[[Attempt], Awaitable[None]]
    ) -> None:
        """Calls `send` again where client-go would, all within one timeout. A failure is recorded and not raised."""

        def record(since: float, outcome: Outcome, cause: str = "", detail: str = "") -> None:
            about = attempt.key, attempt.value, attempt.answer
            self.add(Request(route, protocol, verb, since, self.now(), outcome, cause, detail, *about))

        attempt, began = Attempt(), self.now()
        repeats: Counter[Outcome] = Counter()
        at_the_timeout = "timeout", ""
        try:
            async with asyncio.timeout(self._timeout):
                while True:
                    attempt, tried = Attempt(), self.now()
                    try:
                        await send(attempt)
                        break
                    except NoAnswerError as error:
                        outcome = outcome_of(error)
                        if outcome == Outcome.FAILED or repeats[outcome] == MOST_REPEATS:
                            raise
                        record(tried, outcome, error.cause, error.detail)
                        if outcome == Outcome.DEFERRED:
                            at_the_timeout = DEFERRED_TOO_LONG, str(error)
                        await asyncio.sleep(_pause_after(error, repeats[outcome]))
                        repeats[outcome] += 1
        except TimeoutError:
            record(began, Outcome.FAILED, *at_the_timeout)
        except NoAnswerError as error:
            record(began, Outcome.FAILED, error.cause, error.detail)
        except MALFORMED as error:
            record(began, Outcome.FAILED, "malformed answer", repr(error)[:200])
        else:
            record(began, Outcome.OK)

    def add(self, request: Request) -> None:
        self.requests.append(request)
        self.latest[request.route, request.protocol, request.verb] = request
        if request.verb == "write" and request.answer:
            self.last_written = request.answer
            self.newest_version = max(self.newest_version, request.answer.version)


def outcome_of(error: NoAnswerError) -> Outcome:
    if isinstance(error, RefusedStreamError):
        return Outcome.REFUSED
    is_deferral = isinstance(error, StatusError) and error.retry_after is not None
    return Outcome.DEFERRED if is_deferral else Outcome.FAILED


def _pause_after(error: NoAnswerError, repeats: int) -> int:
    if isinstance(error, StatusError):
        return error.retry_after or 0
    # Go's transport sends a refused stream again at once, and then after 1, 2, 4 s and so on.
    return (1 << repeats) // 2
