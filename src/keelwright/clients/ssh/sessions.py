"""The sessions on one host. Where its sshd allows too few on a connection, more connections make up for it."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass

from keelwright.clients.ssh.library import asyncssh
from keelwright.clients.ssh.script import naming_losses
from keelwright.errors import Code, UnreachableError

Login = Callable[[], Awaitable[asyncssh.SSHClientConnection]]

# By default sshd allows ten sessions on a connection, and frees one a little after we have seen it end.
SESSIONS = 7
_MOST_LINES = 2 * SESSIONS


@dataclass(eq=False)
class _Line:
    ssh: asyncssh.SSHClientConnection
    busy: int = 0
    room: int = SESSIONS


class Sessions:
    """Waiting for room would not do: the lock holds one session for a whole run, and some scripts wait for others."""

    def __init__(self, host: str, first: asyncssh.SSHClientConnection, log_in_again: Login | None) -> None:
        self._host, self._log_in_again = host, log_in_again
        self._lines = [_Line(first)]
        self._widening = asyncio.Lock()
        self._is_closed = False
        self.turn = asyncio.Semaphore(SESSIONS)

    @asynccontextmanager
    async def open(self, command: str, activity: str) -> AsyncIterator[asyncssh.SSHClientProcess[bytes]]:
        with naming_losses(self._host, activity):
            line, process = await self._start(command)
        try:
            yield process
        finally:
            line.busy -= 1
            process.close()

    def close(self) -> None:
        self._is_closed = True
        for line in self._lines:
            line.ssh.close()

    async def _start(self, command: str) -> tuple[_Line, asyncssh.SSHClientProcess[bytes]]:
        tried: set[_Line] = set()
        while True:
            is_new = False
            if (line := self._with_room(tried)) is None:
                async with self._widening:
                    if (line := self._with_room(tried)) is None:
                        line, is_new = await self._new_line(), True
            line.busy += 1
            try:
                return line, await line.ssh.create_process(command, encoding=None)
            except BaseException as error:
                line.busy -= 1
                if not isinstance(error, asyncssh.ChannelOpenError) or line.ssh.is_closed():
                    raise
            if is_new:
                raise self._no_session()
            line.room = max(1, min(line.room, line.busy))
            tried.add(line)

    def _with_room(self, tried: set[_Line]) -> _Line | None:
        # The first stays even if it is closed, so that the loss of the host is reported as that.
        self._lines[1:] = (line for line in self._lines[1:] if not line.ssh.is_closed())
        return next((line for line in self._lines if line not in tried and line.busy < line.room), None)

    async def _new_line(self) -> _Line:
        if not self._log_in_again or len(self._lines) >= _MOST_LINES:
            raise self._no_session()
        line = _Line(await self._log_in_again(), room=self._lines[0].room)
        self._lines.append(line)
        if self._is_closed:
            line.ssh.close()
        return line

    def _no_session(self) -> UnreachableError:
        return UnreachableError(f"{self._host}: its sshd opens no session: raise MaxSessions.", code=Code.LOGIN)
