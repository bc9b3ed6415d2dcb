"""An operator's command on a host: as root, in root's usual environment, and ended if nobody waits for it any more."""

import math
import shlex
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager

from keelwright import hostscripts
from keelwright.clients.log import tolerating
from keelwright.clients.ssh.connection import Connection
from keelwright.clients.ssh.streams import Streams
from keelwright.clients.ssh.terminal import Terminal
from keelwright.clients.tasks import uninterrupted
from keelwright.errors import InputError, KeelwrightError

_SECONDS_TO_STOP = 10


def shell_command(words: str | Sequence[str]) -> str:
    """One word is a shell command. Several are a program and its arguments, in which nothing is expanded."""
    command = words if isinstance(words, str) else words[0] if len(words) == 1 else shlex.join(words)
    if not command.strip():
        raise InputError("There is no command to run.", "Write it after --, as in `-- uptime`.")
    if "\0" in command:
        raise InputError("A command cannot hold a NUL character.")
    return command


@asynccontextmanager
async def started(connection: Connection, command: str, *, timeout: float | None = None) -> AsyncIterator[Streams]:
    """The caller enforces `timeout`. The host does so a little later, in case the caller has been killed."""
    limit = math.ceil(timeout) + _SECONDS_TO_STOP if timeout else 0
    script = hostscripts.call("access/environment.sh", "access/run.sh", COMMAND=command, LIMIT=limit)
    async with connection.converse(script, "start the command") as running:
        group, streams = await running.read_line(), await running.streams()
        try:
            # The command waits for this line, so it never runs before we know how to stop it.
            await streams.send(b"\n")
            yield streams
        finally:
            if not streams.has_ended:
                with tolerating(KeelwrightError):
                    stop = hostscripts.call("access/stop.sh", GROUP=group)
                    await uninterrupted(connection.run(stop, "stop the command", timeout=_SECONDS_TO_STOP))


def on_terminal(
    connection: Connection, command: str | None, terminal: Terminal
) -> AbstractAsyncContextManager[Streams]:
    """Without a command, root's login shell."""
    script = hostscripts.call("access/environment.sh", "access/login.sh", COMMAND=command or "")
    return connection.terminal(script, terminal)
