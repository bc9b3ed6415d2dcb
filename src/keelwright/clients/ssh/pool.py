"""A bound on open connections. A connection that it closes logs in again on its next use."""

import asyncio
import resource
from collections.abc import Callable
from contextlib import suppress

# With the logins that are under way, they fit the 256 files that macOS allows a process at first.
MOST_BUSY = MOST_IDLE = 64


class Pool:
    """A connection that carries a dialogue or a tunnel does not count: others may be waiting for it to go on."""

    def __init__(self) -> None:
        self.turn = asyncio.Semaphore(MOST_BUSY)
        # How to close each, the longest idle first.
        self._idle: dict[object, Callable[[], None]] = {}

    def take(self, connection: object) -> None:
        self._idle.pop(connection, None)

    def give(self, connection: object, close: Callable[[], None]) -> None:
        self._idle[connection] = close
        if len(self._idle) > MOST_IDLE:
            self._idle.pop(next(iter(self._idle)))()


def allow_connections(count: int) -> None:
    """The lock holds one to every host. The usual limit of 1,024 files is only a default, and may be raised."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = count + 1024 if hard == resource.RLIM_INFINITY else min(count + 1024, hard)
    if count > MOST_IDLE and soft != resource.RLIM_INFINITY and soft < wanted:
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
