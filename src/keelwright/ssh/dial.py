"""Logging in, and deciding whether to trust the machine that answers."""

import errno
import os
import warnings
from dataclasses import replace

import stamina

from keelwright.errors import InputError, RefusedError, UnreachableError
from keelwright.model.access import Access
from keelwright.ssh.connection import Connection
from keelwright.ssh.known_hosts import KnownHosts

with warnings.catch_warnings():
    # asyncssh touches ciphers that cryptography has deprecated.
    warnings.simplefilter("ignore")
    import asyncssh

DIAL_SECONDS = 10
# AES-GCM first: it is several times as fast as the default here, and delivery is bound by it.
_CIPHERS = "^aes128-gcm@openssh.com,aes256-gcm@openssh.com"
_KEY_KINDS = ("ssh-ed25519", *(f"ecdsa-sha2-nistp{bits}" for bits in (256, 384, 521)), "rsa-sha2-512", "rsa-sha2-256")


class _KeyWitness(asyncssh.SSHClient):
    """asyncssh asks it about every host key that it does not already trust."""

    def __init__(self) -> None:
        self.unknown: asyncssh.SSHKey | None = None

    def validate_host_public_key(self, host: str, addr: str, port: int, key: asyncssh.SSHKey) -> bool:
        self.unknown = key
        return False


async def dial(name: str, access: Access, *, trust_new_key: bool = False) -> Connection:
    witness = _KeyWitness()
    try:
        known_hosts = KnownHosts.of(access)
        options = _options(name, access) | _trust(access, known_hosts)
        return Connection(name, await _connect(access, options, witness))
    except asyncssh.HostKeyNotVerifiable as error:
        if witness.unknown is None:
            raise RefusedError(f"{name}: {error.reason}.", code="host-key") from error
        _remember_first_key(name, access, known_hosts, witness.unknown, allowed=trust_new_key)
        return await dial(name, replace(access, host_key=witness.unknown.export_public_key().decode()))
    except asyncssh.ConfigParseError as error:
        raise InputError(f"{name}: cannot use your SSH configuration: {error}.", "Correct that line.") from error
    except asyncssh.PermissionDenied as error:
        raise UnreachableError(
            f"{access.address} refused the login: check ssh.user and ssh.identityFile", code="login"
        ) from error
    except TimeoutError as error:
        raise UnreachableError(f"no SSH answer from {access.address} within {DIAL_SECONDS} s") from error
    except (OSError, asyncssh.Error) as error:
        number = getattr(error, "errno", 0)
        cause = os.strerror(number) if number in errno.errorcode else error
        raise UnreachableError(f"SSH to {access.address} failed: {cause}") from error


async def _connect(access: Access, options: dict[str, object], witness: _KeyWitness) -> asyncssh.SSHClientConnection:
    # A busy sshd drops some of the logins that arrive at once.
    async for attempt in stamina.retry_context(on=(asyncssh.ConnectionLost, ConnectionResetError), attempts=3):
        with attempt:
            return await asyncssh.connect(
                access.address,
                access.port or (),
                config=None if access.self_contained else (),
                client_factory=lambda: witness,
                **options,
            )
    raise AssertionError("the last attempt raises")


def _options(name: str, access: Access) -> dict[str, object]:
    options: dict[str, object] = {
        "connect_timeout": DIAL_SECONDS,
        "keepalive_interval": 4,
        "keepalive_count_max": 4,
        "encryption_algs": _CIPHERS,
        "compression_algs": ["none"],
        "agent_forwarding": False,
        "request_pty": False,
    }
    if access.user:
        options["username"] = access.user
    if access.self_contained:
        options["agent_path"] = None
    if access.identity_file:
        try:
            options["client_keys"] = [asyncssh.read_private_key(access.identity_file)]
        except (OSError, asyncssh.KeyImportError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise InputError(
                f"{name}: cannot use the SSH key {access.identity_file}: {cause}.",
                "Correct ssh.identityFile. Add a key with a passphrase to ssh-agent and leave the field out.",
            ) from error
    return options


def _trust(access: Access, known_hosts: KnownHosts) -> dict[str, object]:
    options: dict[str, object] = {}
    if access.host_key:
        pinned = [asyncssh.import_public_key(access.host_key)]
        options["known_hosts"] = (pinned, [], [])
        keys, authorities = pinned, []
    else:
        options["known_hosts"] = known = known_hosts.read(*known_hosts.files)
        keys, authorities = map(list, known_hosts.keys_in(known))
    if keys and not authorities and not known_hosts.has_algorithms:
        # Asked only for the kinds of key that we know, a host that now has another kind just hangs up.
        expected = [kind.decode() for key in keys for kind in key.sig_algorithms]
        options["server_host_key_algs"] = list(dict.fromkeys((*expected, *_KEY_KINDS)))
    return options


def _remember_first_key(
    name: str, access: Access, known_hosts: KnownHosts, key: asyncssh.SSHKey, *, allowed: bool
) -> None:
    def changed(source: object) -> RefusedError:
        return RefusedError(
            f"{name}: its SSH host key is now {key.get_fingerprint()}, which is not the one in {source}.",
            f"If you reinstalled the machine, correct ssh.hostKey or run `ssh-keygen -R '{known_hosts.entry}'`.",
            code="host-key-changed",
        )

    if access.host_key:
        raise changed("its provider or ssh.hostKey")
    for file in known_hosts.files:
        keys, _ = known_hosts.keys_in(known_hosts.read(file))
        if key in keys:
            # A login at the same time has just remembered it.
            return
        if keys:
            raise changed(file)
    if not allowed:
        raise RefusedError(
            f"{name}: its SSH host key {key.get_fingerprint()} is not known.",
            "Put it in ssh.hostKey or in known_hosts, or pass --trust-new-host-keys.",
            code="host-key-unknown",
        )
    known_hosts.remember(key)
