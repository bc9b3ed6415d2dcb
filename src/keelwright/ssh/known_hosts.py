"""The user's known_hosts files, read as leniently as OpenSSH reads them."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self, cast

from keelwright.model.access import Access

with warnings.catch_warnings():
    # asyncssh touches ciphers that cryptography has deprecated.
    warnings.simplefilter("ignore")
    import asyncssh


@dataclass(frozen=True)
class KnownHosts:
    """The files that apply to one host, and the name and port that it has in them."""

    host: str
    port: int
    # New keys go to the first.
    own_files: tuple[Path, ...]
    shared_files: tuple[Path, ...]
    # Whether ssh_config says which kinds of host key to ask for.
    has_algorithms: bool

    @classmethod
    def of(cls, access: Access) -> Self:
        options = asyncssh.SSHClientConnectionOptions(
            config=None if access.self_contained else (),
            host=access.address,
            port=access.port or (),
            username=access.user or (),
            client_keys=None,
            x509_trusted_certs=None,
        )

        def files(setting: str, *default: str) -> tuple[Path, ...]:
            return tuple(Path(name).expanduser() for name in cast(Sequence[str], options.config.get(setting, default)))

        return cls(
            host=options.host_key_alias or options.host,
            port=options.port,
            own_files=files("UserKnownHostsFile", "~/.ssh/known_hosts"),
            shared_files=files("GlobalKnownHostsFile"),
            has_algorithms=bool(options.config.get("HostKeyAlgorithms")),
        )

    @property
    def entry(self) -> str:
        return self.host if self.port == 22 else f"[{self.host}]:{self.port}"

    @property
    def files(self) -> tuple[Path, ...]:
        return self.own_files + self.shared_files

    def read(self, *files: Path) -> asyncssh.SSHKnownHosts:
        known = asyncssh.SSHKnownHosts()
        for file in files:
            for line in _content(file).decode(errors="replace").splitlines():
                with suppress(ValueError):
                    known.load(line)
        return known

    def keys_in(self, known: asyncssh.SSHKnownHosts) -> tuple[Sequence[asyncssh.SSHKey], Sequence[asyncssh.SSHKey]]:
        """The host's own keys, and the authorities that may vouch for it."""
        keys, authorities, *_ = known.match(self.host, "", None if self.port == 22 else self.port)
        return keys, authorities

    def remember(self, key: asyncssh.SSHKey) -> None:
        for file in self.own_files[:1]:
            is_unended = _content(file)[-1:] not in (b"", b"\n")
            file.parent.mkdir(0o700, parents=True, exist_ok=True)
            with file.open("a") as lines:
                lines.write("\n" * is_unended + f"{self.entry} {key.export_public_key().decode()}")


def _content(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except FileNotFoundError:
        return b""
