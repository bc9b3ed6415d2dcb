"""The two ways in which a cloud says "later"."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

import stamina

from keelwright.errors import Code, KeelwrightError, UnreachableError

T = TypeVar("T")

SECONDS_TO_SETTLE = 600
_TRIES_OF_A_CALL = 8


class HiccupError(UnreachableError):
    """Throttled, failed on the cloud's side or not answered. The same request may be sent again."""

    def __init__(self, message: str) -> None:
        super().__init__(message, "Run the command again when the cloud's API answers.")


class NotYetError(KeelwrightError):
    """Something is still being made, freed or shown. The caller must look again before it acts."""

    default_code = Code.CLOUD_TIMEOUT

    def __init__(self, message: str, remedy: str = "Look at it in the cloud's console, and run this again.") -> None:
        super().__init__(message, remedy)


async def resending(call: Callable[[], Awaitable[T]]) -> T:
    return await _repeat(call, HiccupError, attempts=_TRIES_OF_A_CALL, timeout=None, wait_max=15)


async def settled(attempt: Callable[[], Awaitable[T]], seconds: float = SECONDS_TO_SETTLE) -> T:
    """When time is up, the last `NotYetError` says what was waited for."""
    return await _repeat(attempt, NotYetError, attempts=None, timeout=seconds, wait_max=5)


async def _repeat(
    call: Callable[[], Awaitable[T]], on: type[Exception], attempts: int | None, timeout: float | None, wait_max: float
) -> T:
    tries = stamina.retry_context(on, attempts, timeout, wait_initial=0.3, wait_max=wait_max, wait_jitter=0.3)
    async for each in tries:
        with each:
            return await call()
    raise AssertionError("the last attempt raises")
