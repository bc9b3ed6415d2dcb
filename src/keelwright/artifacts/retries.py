"""Retrying a download with exponential backoff, until it has made no progress for `artifacts.deadline`."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

import stamina

from keelwright.errors import Code, KeelwrightError, UnreachableError

T = TypeVar("T")


class TransientError(KeelwrightError):
    """A failure that is worth a retry. `retry_after` is the server's Retry-After, in seconds."""

    def __init__(self, message: str, remedy: str = "", retry_after: float = 0) -> None:
        remedy = remedy or "Check the workstation's network and proxy variables, or set `artifacts.mirror`."
        super().__init__(message, remedy, code=Code.FETCH_FAILED)
        self.retry_after = retry_after


@dataclass(frozen=True)
class RetryPolicy:
    """In seconds. `read_timeout` ends one attempt. `deadline` counts from the last progress, and ends them all."""

    deadline: float
    report: Callable[[str], None]
    read_timeout: float = 30
    first_wait: float = 0.5
    longest_wait: float = 60
    report_interval: float = 10

    async def run(self, attempt: Callable[[], Awaitable[T]], progress: Callable[[], int] = lambda: 0) -> T:
        """Only a new maximum of `progress` counts, since a server may always break off at the same byte."""

        def backoff(error: BaseException) -> bool | float:
            if not isinstance(error, TransientError):
                return False
            self.report(f"{error.message} Trying again")
            return progress() <= best and (min(error.retry_after, self.deadline) or True)

        retry = stamina.AsyncRetryingCaller(None, self.deadline, self.first_wait, self.longest_wait, self.first_wait)
        # Progress leaves stamina's loop, so that the deadline and the backoff start anew.
        while True:
            best = progress()
            try:
                return await retry(backoff, attempt)
            except TransientError as error:
                if progress() <= best:
                    message = f"{error.message} There was no progress for {self.deadline:g} s."
                    remedy = f"{error.remedy} To wait longer, raise `artifacts.deadline`."
                    raise UnreachableError(message, remedy, code=error.code) from None
            await asyncio.sleep(self.first_wait)
