"""Finds the route to each host, and shares the connections to jump hosts."""

import asyncio
from collections import defaultdict
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

from keelwright.clients.ssh.connection import Connection
from keelwright.clients.ssh.hop import Hop, JumpHost
from keelwright.clients.ssh.library import asyncssh
from keelwright.clients.ssh.pool import Pool
from keelwright.clients.ssh.settings import Settings, settings_for
from keelwright.clients.ssh.sudo import SudoPasswords
from keelwright.errors import Code, InputError, KeelwrightError, RefusedError, UnreachableError
from keelwright.model.access import Access
from keelwright.model.spec.ssh import LONGEST_CHAIN

DIALS_THROUGH_A_JUMP = 8
# Each run of a ProxyCommand may be a login of its own to a jump host, which takes only a few at a time.
DIALS_THROUGH_A_COMMAND = 3

# The jump hosts, the nearest first.
_Route = tuple[Settings, ...]


class Dialer:
    def __init__(self, *, trust_new_keys: bool = False, passwords: SudoPasswords | None = None) -> None:
        self._trust_new_keys, self._passwords = trust_new_keys, passwords or SudoPasswords()
        self._pool = Pool()
        self._settings: dict[tuple[Access, Access | None], asyncio.Task[Settings]] = {}
        self._jump_hosts: dict[_Route, asyncio.Task[JumpHost]] = {}
        self._commands: dict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(DIALS_THROUGH_A_COMMAND))

    async def dial(self, name: str, access: Access) -> Connection:
        """Returns once it is known that scripts will run there as root, and that tunnels will work."""
        try:
            return await self._dial(name, access)
        except UnreachableError as error:
            if not (access.second_user and error.code == Code.LOGIN):
                raise
            return await self._dial(name, replace(access, user=access.second_user))

    def close(self) -> None:
        for task in (*self._settings.values(), *self._jump_hosts.values()):
            task.cancel()
        for via in filter(None, map(_result, reversed(self._jump_hosts.values()))):
            via.ssh.close()

    async def _dial(self, name: str, access: Access) -> Connection:
        settings = await self._settings_for(name, access, None)
        log_in = partial(self._log_in, name, settings, await self._route(name, settings))
        try:
            connection = Connection(name, await log_in(), log_in, self._pool)
        except RefusedError as error:
            raise RefusedError(f"{name}: {error.message}", error.remedy, code=error.code) from error
        try:
            await connection.require_usable(self._passwords, access.sudo_password)
        except BaseException:
            connection.close()
            raise
        return connection

    async def _settings_for(self, name: str, access: Access, behind: Access | None) -> Settings:
        if (access, behind) not in self._settings:
            self._settings[access, behind] = asyncio.create_task(settings_for(name, access, behind=behind))
        return await asyncio.shield(self._settings[access, behind])

    async def _route(self, name: str, settings: Settings, depth: int = 0) -> _Route:
        """As for ssh, the first jump host is itself reached in whatever way the configuration says."""
        if depth > LONGEST_CHAIN:
            raise InputError(f"{name}: its jump hosts lead in a circle.", "Give the first of them `ProxyJump none`.")
        access, jumps, behind = settings.access, settings.jumps, None
        if access.jumps is not None:
            jumps, behind = access.jumps, Access("", user=access.user, identity_file=access.identity_file)
        if not jumps:
            return ()
        first = await self._settings_for(name, jumps[0], behind)
        later = [await self._settings_for(name, replace(jump, jumps=()), behind) for jump in jumps[1:]]
        return (*await self._route(name, first, depth + 1), first, *later)

    async def _log_in(
        self, name: str, settings: Settings, route: _Route, *, is_jump: bool = False
    ) -> asyncssh.SSHClientConnection:
        via = await self._jump_host(name, route) if route else None
        try:
            return await self._hop(name, settings, via, is_jump)
        except UnreachableError as error:
            if via and "SSH connection closed" in error.message:
                # asyncssh refuses new channels a moment before it counts as closed.
                await via.ssh.wait_closed()
            if not (via and via.ssh.is_closed()):
                raise
        # That says nothing of this host: a jump host's reboot may show only when its connection is next used.
        return await self._hop(name, settings, await self._jump_host(name, route), is_jump)

    async def _hop(
        self, name: str, settings: Settings, via: JumpHost | None, is_jump: bool
    ) -> asyncssh.SSHClientConnection:
        command = settings.proxy_template
        async with via.turn if via else self._commands[command] if command else nullcontext():
            return await Hop(settings, via, is_jump=is_jump).log_in(name, trust_new_key=self._trust_new_keys)

    async def _jump_host(self, name: str, route: _Route) -> JumpHost:
        async def connect() -> JumpHost:
            ssh = await self._log_in(name, route[-1], route[:-1], is_jump=True)
            return JumpHost(f"the jump host {route[-1].access.address}", ssh, asyncio.Semaphore(DIALS_THROUGH_A_JUMP))

        if route not in self._jump_hosts or _deserves_another_try(self._jump_hosts[route]):
            self._jump_hosts[route] = asyncio.create_task(connect())
        return await asyncio.shield(self._jump_hosts[route])


def _result(opening: asyncio.Task[JumpHost]) -> JumpHost | None:
    return opening.result() if opening.done() and not opening.cancelled() and not opening.exception() else None


def _deserves_another_try(opening: asyncio.Task[JumpHost]) -> bool:
    """A jump host that has refused the login is not tried again: it may ban those who keep trying."""
    if via := _result(opening):
        return via.ssh.is_closed()
    if not opening.done() or opening.cancelled():
        return opening.done()
    error = opening.exception()
    return isinstance(error, KeelwrightError) and error.code == UnreachableError.default_code
