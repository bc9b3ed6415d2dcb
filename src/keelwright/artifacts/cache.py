"""Hands out archives, and fetches each at most once however many ask."""

import hashlib
import os
from collections.abc import Callable, Iterable
from pathlib import Path

from keelwright.artifacts.blobs import BlobStore
from keelwright.artifacts.formats.archive import Archive, unpack
from keelwright.artifacts.scratch import ScratchFolders
from keelwright.artifacts.source import Batch, Source
from keelwright.artifacts.sources.digests import unverifiable
from keelwright.artifacts.sources.packages import PackagesSource
from keelwright.artifacts.tasks import SharedWork, in_thread
from keelwright.errors import Code, InputError, KeelwrightError
from keelwright.model.catalog.artifacts import Artifact


def default_cache_folder() -> Path:
    if chosen := os.environ.get("KEELWRIGHT_CACHE"):
        return Path(chosen)
    if os.geteuid() == 0:
        return Path("/var/cache/keelwright")
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "keelwright"


class ArtifactCache:
    """`report` is called on the event loop, with one line, when something slow starts."""

    def __init__(
        self, folder: Path, report: Callable[[str], None] = lambda _: None, *, source: Source | None = None
    ) -> None:
        self._folder = folder.absolute()
        self._report = report
        self._source = source or PackagesSource()
        self._stores: dict[tuple[object, ...], BlobStore] = {}
        self._noted: set[str] = set()
        self._scratch = ScratchFolders(self._folder)
        self._swept = False
        self._gets: SharedWork[Archive] = SharedWork()
        self._fills: SharedWork[dict[Artifact, Archive]] = SharedWork()

    def _blobs(self, batch: Batch) -> BlobStore:
        """A source may learn its name only from the cluster's record."""
        name = self._source.name
        return self._stores.setdefault((name, batch.digests), BlobStore(self._folder, name, batch.digests))

    def require_verifiable(self, wanted: Iterable[tuple[Artifact, str]]) -> None:
        """Of artifacts with their architectures. One refusal names all that is lacking, whatever is cached."""
        batches = [self._source.batch_of(*each) for each in wanted]
        for note in sorted({note for batch in batches for note in batch.notes} - self._noted):
            self._noted.add(note)
            self._report(note)
        if addresses := [address for batch in batches for address in batch.unverifiable]:
            raise unverifiable(addresses)

    async def get(self, artifact: Artifact, arch: str = "amd64") -> Archive:
        self.require_verifiable([(artifact, arch)])
        batch = self._source.batch_of(artifact, arch)
        try:
            return await self._gets.join((artifact, arch), lambda: self._find_or_fetch(artifact, batch))
        except OSError as error:
            raise KeelwrightError(
                f"Cannot keep {artifact} in the cache at {self._folder}: {error}.",
                "Make room there, or set KEELWRIGHT_CACHE to a folder that you can write to.",
                code=Code.CACHE_UNUSABLE,
            ) from error

    async def unpack(self, artifact: Artifact, into: Path, arch: str = "amd64") -> None:
        """Put the artifact's files into the folder `into`, which is made if need be."""
        archive = await self.get(artifact, arch)
        try:
            await in_thread(unpack, archive, into)
        except OSError as error:
            raise KeelwrightError(
                f"Cannot unpack {artifact} into {into}: {error}.",
                "Check that you can write there and that the disk has room.",
            ) from error

    async def _find_or_fetch(self, artifact: Artifact, batch: Batch) -> Archive:
        if not self._swept:
            self._swept = True
            await in_thread(self._scratch.sweep)
        if archive := await in_thread(self._blobs(batch).find, artifact, batch.arch):
            return archive
        archives = await self._fills.join(batch, lambda: self._fill(batch))
        if artifact not in archives:
            others = ", ".join(each.version for each in archives if each.name == artifact.name)
            raise InputError(
                f"Fetching {batch.title} brought no {artifact}, but {others or 'nothing of that name'}.",
                "Choose another version, or upgrade Keelwright.",
                code=Code.NO_SUCH_VERSION,
            )
        return archives[artifact]

    async def _fill(self, batch: Batch) -> dict[Artifact, Archive]:
        title = f"{batch.title} for {batch.arch}"
        async with self._scratch.exclusive(
            self._key_of(batch), on_wait=lambda: self._report(f"Waiting for another run to fetch {title}")
        ) as scratch:
            # Look again: whoever held the lock before has probably done the work.
            archives = await in_thread(self._find_all, batch)
            if len(archives) == len(batch.artifacts):
                return archives
            downloads = scratch / "downloads"
            downloads.mkdir()
            for part in batch.made_of:
                await self.unpack(part, downloads / part.name, batch.arch)
            self._report(f"Fetching {title}")
            for artifact, files in (await self._source.fetch(batch, downloads)).items():
                # What is sound stays, even if the source has a newer build: hosts may have it already.
                if artifact not in archives:
                    archives[artifact] = await in_thread(self._blobs(batch).add, artifact, batch.arch, files, scratch)
            return archives

    def _find_all(self, batch: Batch) -> dict[Artifact, Archive]:
        return {each: found for each in batch.artifacts if (found := self._blobs(batch).find(each, batch.arch))}

    def _key_of(self, batch: Batch) -> str:
        words = [self._source.name, batch.arch, *map(str, sorted(batch.artifacts))]
        return hashlib.sha256("\n".join(words).encode()).hexdigest()[:16]
