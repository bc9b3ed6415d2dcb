"""Keys, and ranges of them."""

from typing import NamedTuple, Self

from keelwright.clients.etcd.client import OWN_PREFIX
from keelwright.errors import InputError


class Entry(NamedTuple):
    key: bytes
    value: bytes
    # 0: none.
    lease: int = 0
    # That of its last write, in the cluster that it was read from.
    revision: int = 0

    @property
    def size(self) -> int:
        return len(self.key) + len(self.value)


class Span(NamedTuple):
    """From `start` up to, but without, `end`."""

    start: bytes
    end: bytes

    @classmethod
    def under(cls, prefix: bytes) -> Self:
        stem = prefix.rstrip(b"\xff")
        return cls(prefix, stem[:-1] + bytes([stem[-1] + 1]))


def as_folder(prefix: bytes) -> bytes:
    """The API server reads `--etcd-prefix` this way too, so `/registry2` can be another cluster's."""
    if not prefix:
        raise InputError("The prefix is empty.", "Name one, such as /registry.")
    folder = prefix if prefix.endswith(b"/") else prefix + b"/"
    if folder.startswith(OWN_PREFIX):
        raise InputError(f"The prefix {shown(prefix)} is for Keelwright's own notes.", "Name another one.")
    return folder


def after(key: bytes) -> bytes:
    return key + b"\0"


def leases_of(entries: list[Entry]) -> set[int]:
    return {entry.lease for entry in entries} - {0}


def shown(key: bytes) -> str:
    return repr(key[:200])[2:-1]
