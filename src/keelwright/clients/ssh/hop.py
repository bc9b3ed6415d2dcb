"""One login: to a host or to a jump host, directly or through the previous hop."""

import asyncio
import errno
import os
import re
import socket
import subprocess
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import stamina

from keelwright.clients.log import logged
from keelwright.clients.ssh.connection import KEEPALIVE_SECONDS
from keelwright.clients.ssh.identities import identities
from keelwright.clients.ssh.known_hosts import KnownHosts, Trusted
from keelwright.clients.ssh.library import asyncssh
from keelwright.clients.ssh.obstacles import forwarding_is_forbidden, is_prohibition, last_lines
from keelwright.clients.ssh.settings import Settings
from keelwright.errors import Code, KeelwrightError, RefusedError, UnreachableError

# AES-GCM first: it is several times as fast as the default here, and limits the speed of uploads.
_CIPHERS = "^aes128-gcm@openssh.com,aes256-gcm@openssh.com"
_KEY_KINDS = ("ssh-ed25519", *(f"ecdsa-sha2-nistp{bits}" for bits in (256, 384, 521)), "rsa-sha2-512", "rsa-sha2-256")
# A busy sshd drops some of the logins that arrive at once.
_DROPPED = (asyncssh.ConnectionLost, ConnectionResetError, BrokenPipeError)
_ATTEMPTS = 5
_REFUSAL = re.compile("Permission denied|Too many authentication failures|Host key verification failed")


@dataclass(frozen=True)
class JumpHost:
    """A jump host that we are logged in to."""

    title: str
    ssh: asyncssh.SSHClientConnection
    turn: asyncio.Semaphore


class ProxyCommand:
    """asyncssh would run the command without a shell, and take its stderr for the host's output."""

    def __init__(self, command: str) -> None:
        self.socket, far_end = socket.socketpair()
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 - it lasts until `close`
        with far_end:
            # In a session of its own, since the first Ctrl-C lets running steps finish.
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", f"exec {command}"],
                stdin=far_end.fileno(),
                stdout=far_end.fileno(),
                stderr=self._errors,
                start_new_session=True,
            )

    def error_text(self) -> str:
        self._errors.seek(0)
        return last_lines(self._errors.read(65536).decode(errors="replace"))

    def close(self) -> None:
        self._process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(0.1)
        self._process.kill()
        self._process.wait()
        self._errors.close()


class _Client(asyncssh.SSHClient):
    """asyncssh asks it about every host key that it does not already trust."""

    def __init__(self) -> None:
        self.unknown: asyncssh.SSHKey | None = None
        self.proxy: ProxyCommand | None = None

    def validate_host_public_key(self, host: str, addr: str, port: int, key: asyncssh.SSHKey) -> bool:
        self.unknown = key
        return False

    def connection_lost(self, exc: Exception | None) -> None:
        if self.proxy:
            self.proxy.close()


class Hop:
    """Its errors do not name the cluster's host: a jump host's are those of all the hosts behind it."""

    def __init__(self, settings: Settings, through: JumpHost | None, *, is_jump: bool) -> None:
        self._settings, self._through = settings, through
        address = settings.access.address
        self.title = f"the jump host {address}" if is_jump else address
        self._section = "ssh.jump" if is_jump else "ssh"
        self._key = f"the SSH host key of {self.title}" if is_jump else "its SSH host key"
        self._known = KnownHosts(settings, self._key, f"{self._section}.hostKey")
        self._proxy_output = ""

    async def log_in(self, name: str, *, trust_new_key: bool) -> asyncssh.SSHClientConnection:
        client, trusted = _Client(), self._known.trusted()
        try:
            try:
                return await self._connect(name, client, trusted)
            except asyncssh.HostKeyNotVerifiable as refusal:
                if client.unknown is not None:
                    self._known.admit(client.unknown, on_first_use=trust_new_key)
                    trusted = Trusted([client.unknown], [], [])
                elif trusted.keys and "is revoked" not in refusal.reason:
                    # As for ssh, a certificate that does not hold leaves the key itself, if that is known.
                    trusted = trusted._replace(authorities=[])
                else:
                    raise
                return await self._connect(name, client, trusted)
        except (OSError, UnicodeError, asyncssh.Error) as error:
            raise self._explained(error) from error

    async def _connect(self, name: str, client: _Client, trusted: Trusted) -> asyncssh.SSHClientConnection:
        async for attempt in stamina.retry_context(on=self._was_dropped, attempts=_ATTEMPTS, wait_jitter=0.3):
            with attempt:
                async with identities(name, self._settings) as keys:
                    return await self._attempt(name, client, self._options(trusted) | {"client_keys": keys or None})
        raise AssertionError("the last attempt raises")

    def _was_dropped(self, error: BaseException) -> bool:
        """A ProxyCommand's own jump host may ban those who keep trying a login that it has refused."""
        return isinstance(error, _DROPPED) and not _REFUSAL.search(self._proxy_output)

    async def _attempt(self, name: str, client: _Client, options: dict[str, Any]) -> asyncssh.SSHClientConnection:
        settings, proxy = self._settings, None
        if self._through:
            options["tunnel"] = self._through.ssh
        elif settings.proxy_command and settings.access.jumps is None:
            proxy = ProxyCommand(settings.proxy_command)
            options["sock"] = proxy.socket
        try:
            with logged(name, f"SSH to {settings.user}@{settings.host}:{settings.port}"):
                ssh = await asyncssh.connect(settings.host, settings.port, client_factory=lambda: client, **options)
        except BaseException:
            if proxy:
                self._proxy_output = proxy.error_text() or "nothing"
                proxy.close()
            raise
        client.proxy = proxy
        return ssh

    def _options(self, trusted: Trusted) -> dict[str, Any]:
        settings = self._settings
        # Asked only for the kinds of key that we know, a host that now has another kind just hangs up.
        kinds = [kind.decode() for key in trusted.keys for kind in key.sig_algorithms] + list(_KEY_KINDS)
        certified = [f"{kind}-cert-v01@openssh.com" for kind in _KEY_KINDS if trusted.authorities]
        return {
            "config": None,
            "username": settings.user,
            "family": settings.family,
            "local_addr": (settings.bind_address, 0) if settings.bind_address else None,
            "known_hosts": tuple(trusted),
            "host_key_alias": settings.host_key_alias,
            "server_host_key_algs": list(dict.fromkeys(certified + kinds)),
            "x509_trusted_certs": None,
            "agent_path": None,
            # `identities` limits the login, and leaves out the time that it waits for a person.
            "login_timeout": 0,
            "keepalive_interval": KEEPALIVE_SECONDS,
            "keepalive_count_max": 4,
            "encryption_algs": _CIPHERS,
            "compression_algs": ["none"],
            "agent_forwarding": False,
            "request_pty": False,
        }

    def _explained(self, error: OSError | UnicodeError | asyncssh.Error) -> KeelwrightError:
        way = f" through {self._through.title}" if self._through else ""
        way += f" through its ProxyCommand (which said: {self._proxy_output})" if self._proxy_output else ""
        if isinstance(error, asyncssh.HostKeyNotVerifiable):
            return RefusedError(
                f"{self._key} is refused: {error.reason}.",
                f"Give it a valid key, or correct known_hosts or {self._section}.hostKey.",
                code=Code.HOST_KEY,
            )
        if isinstance(error, asyncssh.PermissionDenied) or "Too many authentication failures" in str(error):
            fields = f"{self._section}.user and {self._section}.identityFile"
            return UnreachableError(
                f"{self.title} refused the login: check {fields} (the user was {self._settings.user})", code=Code.LOGIN
            )
        if self._through and is_prohibition(error):
            return UnreachableError(forwarding_is_forbidden(self._through.title), code=Code.LOGIN)
        if isinstance(error, TimeoutError):
            return UnreachableError(f"no SSH answer from {self.title}{way} within {self._settings.timeout} s")
        if isinstance(error, UnicodeError):
            return UnreachableError(f"SSH to {self.title}{way} failed: {self._settings.host} is not a valid host name")
        number = getattr(error, "errno", 0)
        cause = os.strerror(number) if type(error).__module__ == "builtins" and number in errno.errorcode else error
        return UnreachableError(f"SSH to {self.title}{way} failed: {cause}")
