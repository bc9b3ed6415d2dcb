"""Trying again, ever more slowly, for as long as the operator allows a download to stand still."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

from keelwright.errors import Code, KeelwrightError, UnreachableError

T = TypeVar("T")


class PassingError(KeelwrightError):
    """A failure that may be over in a moment. `pause` is how long the server asked to be left alone."""

    def __init__(self, message: str, pause: float = 0) -> None:
        super().__init__(message, code=Code.FETCH_FAILED)
        self.pause = pause


@dataclass(frozen=True)
class Patience:
    """In seconds. `silence` ends one attempt; `deadline`, which counts from the last progress, ends them all."""

    deadline: float
    report: Callable[[str], None]
    silence: float = 30
    first_pause: float = 0.5
    longest_pause: float = 60
    between_reports: float = 10

    async def persist(self, attempt: Callable[[], Awaitable[T]], progress: Callable[[], int] = lambda: 0) -> T:
        """Only a new best of `progress` counts: a server that always breaks off at one place gets nowhere."""
        best, since, pause = progress(), time.monotonic(), self.first_pause
        while True:
            try:
                return await attempt()
            except PassingError as error:
                if progress() > best:
                    best, since, pause = progress(), time.monotonic(), self.first_pause
                left = since + self.deadline - time.monotonic()
                if left <= 0:
                    raise UnreachableError(
                        f"{error.message} There was no progress for {self.deadline:g} s.",
                        "Check the workstation's network and proxy variables, or set `artifacts.mirror`. "
                        "To wait longer, raise `artifacts.deadline`. The next run keeps what has arrived.",
                        code=Code.FETCH_FAILED,
                    ) from None
                wait = min(left, max(error.pause, pause * random.uniform(0.7, 1)))
                self.report(f"{error.message} Trying again in {wait:.1f} s")
                await asyncio.sleep(wait)
                pause = min(2 * pause, self.longest_pause)
