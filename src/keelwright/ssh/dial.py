"""Logging in, and deciding whether to trust the machine that answers."""

import errno
import os
import warnings
from pathlib import Path

import stamina

from keelwright.errors import InputError, RefusedError, UnreachableError
from keelwright.model.machines import Access
from keelwright.ssh.connection import Connection

with warnings.catch_warnings():
    # asyncssh touches ciphers that cryptography has deprecated.
    warnings.simplefilter("ignore")
    import asyncssh

DIAL_SECONDS = 10
# AES-GCM first: it is several times as fast as the default here, and delivery is bound by it.
_CIPHERS = "^aes128-gcm@openssh.com,aes256-gcm@openssh.com"


class _KeyWitness(asyncssh.SSHClient):
    """asyncssh asks it about every host key that it does not already trust."""

    def __init__(self) -> None:
        self.unknown: tuple[str, int, asyncssh.SSHKey] | None = None

    def validate_host_public_key(self, host: str, addr: str, port: int, key: asyncssh.SSHKey) -> bool:
        self.unknown = host, port, key
        return False


async def dial(name: str, access: Access, *, trust_new_key: bool = False) -> Connection:
    witness = _KeyWitness()
    try:
        return Connection(name, await _connect(access, _options(name, access), witness))
    except asyncssh.HostKeyNotVerifiable as error:
        if witness.unknown is None:
            raise RefusedError(f"{name}: {error.reason}.", code="host-key") from error
        _remember_first_key(name, access, *witness.unknown, allowed=trust_new_key)
        return await dial(name, access)
    except asyncssh.PermissionDenied as error:
        raise UnreachableError(f"{access.address} refused the login: check ssh.user and ssh.identityFile") from error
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
    if access.host_key:
        options["known_hosts"] = ([asyncssh.import_public_key(access.host_key)], [], [])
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


def _remember_first_key(
    name: str, access: Access, host: str, port: int, key: asyncssh.SSHKey, *, allowed: bool
) -> None:
    known_hosts = Path("~/.ssh/known_hosts").expanduser()
    entry = host if port == 22 else f"[{host}]:{port}"
    known = known_hosts.read_bytes() if known_hosts.exists() else b""
    if access.host_key or any(asyncssh.match_known_hosts(known, host, "", None if port == 22 else port)):
        source = "its provider or ssh.hostKey" if access.host_key else str(known_hosts)
        raise RefusedError(
            f"{name}: its SSH host key is now {key.get_fingerprint()}, which is not the one in {source}.",
            f"If you reinstalled the machine, correct ssh.hostKey or run `ssh-keygen -R '{entry}'`.",
            code="host-key-changed",
        )
    if not allowed:
        raise RefusedError(
            f"{name}: its SSH host key {key.get_fingerprint()} is not known.",
            "Put it in ssh.hostKey or in known_hosts, or pass --trust-new-host-keys.",
            code="host-key-unknown",
        )
    known_hosts.parent.mkdir(0o700, parents=True, exist_ok=True)
    with known_hosts.open("a") as file:
        file.write("\n" * (known[-1:] not in (b"", b"\n")) + f"{entry} {key.export_public_key().decode()}")
