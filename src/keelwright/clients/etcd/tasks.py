"""Overlapping calls to etcd, so that a copy does not wait out one round trip after another."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from typing import TypeVar

T = TypeVar("T")
CALLS_AT_ONCE = 12


async def for_each(items: Iterable[T], work: Callable[[T], Awaitable[object]]) -> None:
    """The first error ends the rest, and is raised as it is."""
    waiting = iter(items)

    async def worker() -> None:
        for item in waiting:
            await work(item)

    workers = [asyncio.create_task(worker()) for _ in range(CALLS_AT_ONCE)]
    try:
        await asyncio.gather(*workers)
    finally:
        for task in workers:
            task.cancel()
        await asyncio.gather(*workers, return_exceptions=True)


@asynccontextmanager
async def read_ahead(items: AsyncIterator[T]) -> AsyncIterator[AsyncIterator[T]]:
    """The next item is fetched while the caller works on this one."""

    async def fetch() -> T | None:
        return await anext(items, None)

    coming = asyncio.create_task(fetch())

    async def one_ahead() -> AsyncIterator[T]:
        nonlocal coming
        while (item := await coming) is not None:
            coming = asyncio.create_task(fetch())
            yield item

    try:
        yield one_ahead()
    finally:
        coming.cancel()
        await asyncio.gather(coming, return_exceptions=True)
