"""A run that loses an SSH connection logs in again and plans again, as the next run would."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from keelwright.engine.interfaces import Observer
from keelwright.errors import KeelwrightError, PausedError
from keelwright.model.listing import abridged
from keelwright.model.reports.events import Emit, Note

# Without a round that ends in between. A link that is this bad gets no change through.
MOST_IN_A_ROW = 3
_MOST_NAMED = 5


class ReconnectedError(Exception):
    """Work was cut off, and nobody knows how far it got. The hosts answer again."""


class Reconnection:
    def __init__(self, observer: Observer, emit: Emit) -> None:
        self._observer, self._emit = observer, emit
        self._turn = asyncio.Lock()
        self._in_a_row = 0
        # Steps that run beside the first to fail notice later, when the connections are already back.
        self._has_reconnected = False

    def begin_observation(self) -> None:
        self._has_reconnected = False

    def end_round(self) -> None:
        if not self._has_reconnected:
            self._in_a_row = 0

    @asynccontextmanager
    async def on_failure(self) -> AsyncIterator[None]:
        """Any error may be due to a lost connection, since etcd and the API are called through its tunnels."""
        try:
            yield
        except KeelwrightError as error:
            if not isinstance(error, PausedError):
                await self.check()
            raise

    async def check(self) -> None:
        """Raises ReconnectedError if a connection has dropped since the observation began, and is back."""
        async with self._turn:
            if self._in_a_row < MOST_IN_A_ROW and (names := await self._observer.reconnect()):
                self._in_a_row, self._has_reconnected = self._in_a_row + 1, True
                self._emit(
                    Note(f"The connection to {abridged(names, _MOST_NAMED)} was lost and is back. Planning again.")
                )
        if self._has_reconnected:
            raise ReconnectedError
