"""The interface between the cache and a source of artifacts."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeAlias

from keelwright.errors import Code, InputError
from keelwright.model.catalog.artifacts import ARCHITECTURES, Artifact

# For each artifact, the path of each file that `contents_of` lists.
Fetched: TypeAlias = Mapping[Artifact, Mapping[str, Path]]


@dataclass(frozen=True)
class Batch:
    """Artifacts that one fetch brings together. `title` follows "Fetching" in a progress line."""

    title: str
    artifacts: tuple[Artifact, ...]
    arch: str
    # The artifacts that it is built from. The cache unpacks each into the fetch's folder, under its name.
    made_of: tuple[Artifact, ...] = ()
    # The digests that are known in advance, as pairs of address and digest.
    digests: tuple[tuple[str, str], ...] = ()
    # The addresses that can be verified neither by a digest nor by TLS. The cache refuses a batch that has any.
    unverifiable: tuple[str, ...] = ()
    # Shown to the user even if the batch is cached.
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
    if arch not in ARCHITECTURES.values():
        raise InputError(
            f"`source: {source}` has nothing for the architecture {arch!r}.",
            f"Use hosts that are {' or '.join(ARCHITECTURES.values())}.",
            code=Code.NO_SUCH_ARCHITECTURE,
        )
