"""Sharing work among coroutines, and moving it off the event loop, in ways that survive cancellation."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Hashable
from dataclasses import dataclass
from typing import Any, Generic, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


async def in_thread(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Like `asyncio.to_thread`, but a cancelled caller waits for the thread to end.

    Otherwise the caller would remove its scratch folder and drop its lock while the thread still writes.
    """
    return await uninterrupted(asyncio.get_running_loop().run_in_executor(None, lambda: function(*args, **kwargs)))


async def uninterrupted(awaitable: Awaitable[T]) -> T:
    """A cancellation takes effect only when the work has ended, so the work must have a limit of its own."""
    work = asyncio.ensure_future(awaitable)
    try:
        return await asyncio.shield(work)
    finally:
        await _wait_uncancelled(work)


async def _wait_uncancelled(work: asyncio.Future[T]) -> None:
    """Wait for `work` on the way out of a cancelled call, however often that is cancelled again."""
    while not work.done():
        try:
            await asyncio.wait([work])
        except asyncio.CancelledError:
            continue
    if not work.cancelled():
        work.exception()  # Otherwise asyncio logs an exception that was never retrieved.


@dataclass
class _Run(Generic[T]):
    task: asyncio.Task[T]
    waiters: int = 0


class SharedWork(Generic[T]):
    """Callers who ask for one key at the same time share one run, which ends when the last one leaves."""

    def __init__(self) -> None:
        self._runs: dict[Hashable, _Run[T]] = {}

    async def join(self, key: Hashable, start: Callable[[], Coroutine[Any, Any, T]]) -> T:
        if key not in self._runs:
            self._runs[key] = _Run(asyncio.create_task(start()))
        run = self._runs[key]
        run.waiters += 1
        try:
            return await asyncio.shield(run.task)
        finally:
            run.waiters -= 1
            if not run.waiters:
                del self._runs[key]
                run.task.cancel()
                await _wait_uncancelled(run.task)
