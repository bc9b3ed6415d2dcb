"""Scripts and tunnels on one host."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, nullcontext
from typing import Literal

from keelwright.clients.log import LOG, logged
from keelwright.clients.ssh.library import asyncssh
from keelwright.clients.ssh.obstacles import ShellRefusedError, forwarding_is_forbidden, is_prohibition
from keelwright.clients.ssh.pool import Pool
from keelwright.clients.ssh.script import RunningScript, naming_losses
from keelwright.clients.ssh.sessions import Login, Sessions
from keelwright.clients.ssh.streams import Streams
from keelwright.clients.ssh.sudo import AS_ROOT, WITHOUT_PASSWORD, Password, SudoPasswords
from keelwright.clients.ssh.terminal import Terminal, await_admission, terminal_command
from keelwright.errors import Code, KeelwrightError, UnreachableError

_LOGIN_TIMEOUT = 30
KEEPALIVE_SECONDS = 4


class Connection:
    def __init__(
        self, name: str, ssh: asyncssh.SSHClientConnection, log_in_again: Login | None = None, pool: Pool | None = None
    ) -> None:
        self.name, self._ssh, self._user = name, ssh, ssh.get_extra_info("username")
        self._sessions = Sessions(name, ssh, log_in_again)
        self._password: Password | None = None
        self._tunnels: dict[tuple[str, int], asyncio.Future[asyncssh.SSHListener]] = {}
        self._log_in_again, self._pool = log_in_again, pool or Pool()
        self._users = self._dialogues = self._with_heartbeats = 0
        self._sends_keepalives = True
        self._is_parked = False
        self._waking = asyncio.Lock()

    @property
    def is_open(self) -> bool:
        """True also if the pool has closed it, since that says nothing about the host."""
        return self._is_parked or not self._ssh.is_closed()

    async def require_usable(self, passwords: SudoPasswords, password: str | None) -> None:
        """Check sudo and TCP forwarding at once. Without tunnels, a healthy etcd would look dead."""
        async with self._in_use():
            may_forward = await self._may_forward()
        # An account that is shut out has no tunnels either, and then its shell tells the cause.
        if self._user != "root" or not may_forward:
            try:
                await self._require_root()
            except ShellRefusedError as refusal:
                if not refusal.wants_password:
                    raise
                self._password = await passwords.find(self._user, self.name, password, refusal)
                await self._password.prove(self._require_root)
        if not may_forward:
            raise UnreachableError(f"{self.name}: {forwarding_is_forbidden('its sshd')}.", code=Code.LOGIN)

    async def run(self, script: str, activity: str, *, timeout: float = 180) -> str:
        try:
            async with (
                self._in_use(),
                self._sessions.turn,
                asyncio.timeout(timeout),
                self._start(script, activity) as running,
            ):
                return await running.finish()
        except TimeoutError:
            raise UnreachableError(f"{self.name}: could not {activity} within {timeout:.0f} s.") from None

    @asynccontextmanager
    async def converse(
        self, script: str, activity: str, *, has_heartbeats: bool = False
    ) -> AsyncIterator[RunningScript]:
        async with self._dialogue(), self._start(script, activity) as running:
            self._with_heartbeats += has_heartbeats
            self._adjust_keepalives()
            try:
                yield running
            finally:
                self._with_heartbeats -= has_heartbeats

    def _adjust_keepalives(self) -> None:
        """While nothing waits for the host, heartbeats keep the path open, and need no answer."""
        are_needed = bool(self._tunnels) or not self._users or self._users > self._with_heartbeats
        if are_needed != self._sends_keepalives and not self._ssh.is_closed():
            self._sends_keepalives = are_needed
            self._ssh.set_keepalive(KEEPALIVE_SECONDS if are_needed else 0)

    @asynccontextmanager
    async def terminal(self, script: str, terminal: Terminal) -> AsyncIterator[Streams]:
        """Run the script as root on a pseudo-terminal."""
        command, activity = terminal_command(script, self._user, self._password), "open a terminal"
        async with self._dialogue(), self._sessions.open(command, activity, **terminal.options) as process:
            with logged(self.name, "terminal"), naming_losses(self.name, activity):
                async with asyncio.timeout(_LOGIN_TIMEOUT):
                    await await_admission(process, self.name, self._user, self._password)
            yield Streams(process, self.name)

    @asynccontextmanager
    async def _dialogue(self) -> AsyncIterator[None]:
        self._dialogues += 1
        try:
            async with self._in_use(), self._sessions.turn:
                yield
        finally:
            self._dialogues -= 1

    @asynccontextmanager
    async def _in_use(self) -> AsyncIterator[None]:
        async with nullcontext() if self._dialogues or self._tunnels else self._pool.turn:
            self._users += 1
            self._pool.take(self)
            try:
                await self._wake()
                self._adjust_keepalives()
                yield
            finally:
                self._users -= 1
                self._adjust_keepalives()
                if not (self._users or self._tunnels or self._ssh.is_closed()):
                    self._pool.give(self, self._park)

    def _park(self) -> None:
        if self._log_in_again and not self._ssh.is_closed():
            self._is_parked = True
            self._sessions.close()

    async def _wake(self) -> None:
        async with self._waking:
            if not (self._is_parked and self._log_in_again):
                return
            try:
                ssh = await self._log_in_again()
            except KeelwrightError as error:
                # The next dial finds out what has become of it, also if it shows another key.
                self._is_parked = False
                raise UnreachableError(f"{self.name}: {error.message.rstrip('.')}.") from error
            is_wanted, self._is_parked = self._is_parked, False
            self._ssh, self._sessions = ssh, Sessions(self.name, ssh, self._log_in_again)
            if not is_wanted:
                self.close()

    @asynccontextmanager
    async def _start(self, script: str, activity: str) -> AsyncIterator[RunningScript]:
        command = self._password.command() if self._password else AS_ROOT if self._user == "root" else WITHOUT_PASSWORD
        with logged(self.name, f"script to {activity}") as call:
            async with self._sessions.open(command, activity) as process:
                if self._password:
                    with naming_losses(self.name, activity):
                        await self._password.answer(process)
                running = RunningScript(process, self._user, self.name, activity)
                try:
                    await running.begin(script)
                    yield running
                finally:
                    call.status = "" if process.returncode is None else f"exit status {process.returncode}"

    async def _require_root(self) -> None:
        if (await self.run("id -u", "start a root shell", timeout=_LOGIN_TIMEOUT)).split()[:1] != ["0"]:
            cause = f"the login of {self._user} starts another shell in place of the command: correct its rc files"
            raise UnreachableError(f"{self.name}: {cause}.", code=Code.LOGIN)

    async def _may_forward(self) -> bool:
        try:
            # Nothing can listen at port 0, and sshd looks at its rules before it tries.
            async with asyncio.timeout(5):
                await self._ssh.open_connection("127.0.0.1", 0)
        except (OSError, asyncssh.Error) as error:
            return not is_prohibition(error)
        return True

    async def tunnel(self, address: str, port: int) -> int:
        """A port on the workstation's loopback that leads to `address`, as this host sees it."""
        async with self._in_use():
            if (address, port) not in self._tunnels:
                LOG.debug("%s: SSH tunnel to %s:%d", self.name, address, port)
                listening = self._ssh.forward_local_port("127.0.0.1", 0, address, port)
                self._tunnels[address, port] = asyncio.ensure_future(listening)
        with naming_losses(self.name, f"open a tunnel to {address}:{port}"):
            return (await asyncio.shield(self._tunnels[address, port])).get_port()

    @asynccontextmanager
    async def brief_tunnel(self, address: str, port: int) -> AsyncIterator[int]:
        """It ends with the block, so that the connection can be idle again."""
        async with self._in_use():
            with naming_losses(self.name, f"open a tunnel to {address}:{port}"):
                listener = await self._ssh.forward_local_port("127.0.0.1", 0, address, port)
            with closing(listener):
                yield listener.get_port()

    async def dial(self, address: str, port: int, timeout: float) -> Literal["accepted", "refused", "silent"]:
        """Try a TCP connection from this host. A refusal also proves that the target is reachable."""
        try:
            async with self._in_use(), asyncio.timeout(timeout):
                (await self._ssh.open_connection(address, port))[1].close()
        except UnreachableError:
            return "silent"
        except (OSError, asyncssh.Error) as error:
            return "refused" if "refused" in str(error).lower() else "silent"
        return "accepted"

    def close(self) -> None:
        self._is_parked = False
        self._pool.take(self)
        self._sessions.close()
