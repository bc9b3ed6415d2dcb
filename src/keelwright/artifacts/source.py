"""What the cache asks of a place that artifacts come from."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeAlias

from keelwright.errors import Code, InputError
from keelwright.model.catalog.artifacts import Artifact

_ARCHITECTURES = ("amd64", "arm64")

# For each artifact, where each file that `contents_of` lists for it lies.
Fetched: TypeAlias = Mapping[Artifact, Mapping[str, Path]]


@dataclass(frozen=True)
class Batch:
    """Artifacts that one fetch brings together. `title` follows "Fetching" in a progress line."""

    title: str
    artifacts: tuple[Artifact, ...]
    arch: str
    # What it is made of. The cache puts their files into the fetch's folder, under each one's name.
    made_of: tuple[Artifact, ...] = ()
    # The digests that its downloads are held to, where those are settled beforehand, each after its address.
    digests: tuple[tuple[str, str], ...] = ()
    # The addresses that nothing would vouch for. The cache refuses a batch that has any.
    unverifiable: tuple[str, ...] = ()
    # For the user, whether or not it has to be fetched.
    notes: tuple[str, ...] = ()


class Source(Protocol):
    @property
    def name(self) -> str:
        """Keeps this source's builds apart from another's builds of the same version."""

    def batch_of(self, artifact: Artifact, arch: str) -> Batch:
        """The batch that holds `artifact`, or an InputError. Does no I/O: every `get` calls it."""

    async def fetch(self, batch: Batch, scratch: Path) -> Fetched:
        """Put the batch's files below the new folder `scratch`, under the versions they really have."""


def require_known_architecture(source: str, arch: str) -> None:
    if arch not in _ARCHITECTURES:
        raise InputError(
            f"`source: {source}` has nothing for the architecture {arch!r}.",
            f"Use hosts that are {' or '.join(_ARCHITECTURES)}.",
            code=Code.NO_SUCH_ARCHITECTURE,
        )
