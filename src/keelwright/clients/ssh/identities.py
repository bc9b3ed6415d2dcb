"""The keys that are offered to a host. sshd hangs up after a few, so those that were named come first."""

import asyncio
import copy
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from functools import lru_cache
from pathlib import Path

from keelwright.clients.ssh.agent import Agent
from keelwright.clients.ssh.library import asyncssh
from keelwright.clients.ssh.settings import Settings
from keelwright.errors import InputError

_Pairs = Sequence[asyncssh.SSHKeyPair]


@asynccontextmanager
async def identities(name: str, settings: Settings) -> AsyncIterator[list[asyncssh.SSHKeyPair]]:
    """The block is one login, and has the settings' timeout. The agent's keys can sign until it ends."""
    deadline = asyncio.timeout(settings.timeout)
    agent = Agent(settings.agent, deadline, settings.timeout) if settings.agent else None
    try:
        async with deadline:
            held: _Pairs = ()
            if agent:
                # As for ssh, an agent that has gone is none.
                with suppress(OSError, ValueError):
                    held = await agent.get_keys()
            yield _in_order(name, settings, held)
    except (TimeoutError, asyncssh.PermissionDenied) as error:
        if not (agent and agent.has_failed):
            raise
        # This is not the host's fault, so it must not count as unreachable.
        raise InputError(
            f"{name} accepts your SSH key, but ssh-agent did not sign the login with it.",
            "If the key needs a touch or a confirmation, give it once for each host. Check it with `ssh-add -T`.",
        ) from error
    finally:
        if agent:
            agent.close()


def _in_order(name: str, settings: Settings, held: _Pairs) -> list[asyncssh.SSHKeyPair]:
    pairs: list[asyncssh.SSHKeyPair] = []
    files = list(settings.identity_files)
    if named := settings.access.identity_file:
        pairs += _required(name, Path(named), held)
        files.insert(0, Path(named))
    for file in settings.identity_files:
        with suppress(OSError, ValueError):
            pairs += _of_file(file, held)
    if not settings.identities_only:
        pairs += held
    beside = (Path(f"{str(file).removesuffix('.pub')}-cert.pub") for file in files)
    certified = []
    for file in (*settings.certificate_files, *beside):
        with suppress(OSError, ValueError):
            certificate = asyncssh.read_certificate(file)
            for pair in [each for each in (*pairs, *held) if each.public_data == certificate.key.public_data][:1]:
                certified.append(copy.copy(pair))
                certified[-1].set_certificate(certificate)
    distinct: dict[bytes, asyncssh.SSHKeyPair] = {}
    for pair in (*certified, *pairs):
        distinct.setdefault(pair.public_data, pair)
    return list(distinct.values())


def _required(name: str, file: Path, held: _Pairs) -> _Pairs:
    try:
        if pairs := _of_file(file, held):
            return pairs
        cause, remedy = "it is locked or only public, and ssh-agent lacks it", "Add the private key with `ssh-add`."
    except (OSError, ValueError) as error:
        cause = str(error.strerror if isinstance(error, OSError) else "it is not a key")
        remedy = "Correct that `identityFile` under `ssh`."
    raise InputError(f"{name}: cannot use the SSH key {file}: {cause}.", remedy)


def _of_file(file: Path, held: _Pairs) -> _Pairs:
    """A key with a passphrase, one on a token and a public key all stand for the agent's copy."""
    content = file.read_bytes()
    with suppress(ValueError):
        if not (key := _private_key(content)).algorithm.startswith(b"sk-"):
            return asyncssh.load_keypairs([key])
    try:
        public = asyncssh.import_public_key(content)
    except ValueError:
        if b"ENCRYPTED" not in content:
            raise
        # In the older formats the public half is locked in too.
        if not Path(f"{file}.pub").exists():
            return held
        public = asyncssh.read_public_key(f"{file}.pub")
    return [pair for pair in held if public.public_data == pair.public_data or _certifies(pair, public)]


def _certifies(pair: asyncssh.SSHKeyPair, key: asyncssh.SSHKey) -> bool:
    # A certificate holds the key's numbers, without the name of its kind in front.
    return pair.has_cert and key.public_data[4 + len(key.algorithm) :] in pair.public_data


@lru_cache(maxsize=16)
def _private_key(content: bytes) -> asyncssh.SSHKey:
    """Checking an RSA key takes longer than a login."""
    return asyncssh.import_private_key(content)
