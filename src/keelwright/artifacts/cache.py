"""The artifact cache, which fetches each archive at most once, and the choice of a cluster's source."""

import hashlib
import os
from collections.abc import Callable, Iterable
from pathlib import Path

from keelwright.artifacts.blobs import BlobStore
from keelwright.artifacts.formats.archive import Archive, unpack
from keelwright.artifacts.retries import RetryPolicy
from keelwright.artifacts.scratch import ScratchFolders
from keelwright.artifacts.source import Batch, Fetched, Source
from keelwright.artifacts.sources.digests import unverifiable
from keelwright.artifacts.sources.packages import PackagesSource
from keelwright.clients.tasks import SharedWork, in_thread
from keelwright.errors import Code, InputError, KeelwrightError
from keelwright.model.catalog.artifacts import CHART_SUFFIX, EXTRA_IMAGE, Artifact
from keelwright.model.catalog.version_rules import source_of
from keelwright.model.spec.cluster import ClusterSpec
from keelwright.model.state.record import Record


def default_cache_folder() -> Path:
    if chosen := os.environ.get("KEELWRIGHT_CACHE"):
        return Path(chosen)
    if os.geteuid() == 0:
        return Path("/var/cache/keelwright")
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "keelwright"


def unusable_cache(folder: Path, what: object, error: OSError) -> KeelwrightError:
    remedy = "Make room there, or set KEELWRIGHT_CACHE to a folder that you can write to."
    return KeelwrightError(f"Cannot keep {what} in the cache at {folder}: {error}.", remedy, code=Code.CACHE_UNUSABLE)


class ArtifactCache:
    """`report` is called on the event loop, with one line, when something slow starts."""

    def __init__(
        self, folder: Path, report: Callable[[str], None] = lambda _: None, *, source: Source | None = None
    ) -> None:
        self._folder = folder.absolute()
        self._report = report
        self._source = source or PackagesSource()
        self._stores: dict[tuple[object, ...], BlobStore] = {}
        self._reported: set[str] = set()
        self._scratch = ScratchFolders(self._folder)
        self._swept = False
        self._gets: SharedWork[Archive] = SharedWork()
        self._fills: SharedWork[dict[Artifact, Archive]] = SharedWork()

    def _blobs(self, batch: Batch) -> BlobStore:
        """A source may learn its name only from the cluster's record."""
        name = self._source.name
        return self._stores.setdefault((name, batch.digests), BlobStore(self._folder, name, batch.digests))

    def require_verifiable(self, wanted: Iterable[tuple[Artifact, str]]) -> None:
        """Refuse, in one error, all of these artifacts that no digest covers, even if they are cached."""
        batches = [self._source.batch_of(*each) for each in wanted]
        for note in sorted({note for batch in batches for note in batch.notes} - self._reported):
            self._reported.add(note)
            self._report(note)
        if addresses := [address for batch in batches for address in batch.unverifiable]:
            raise unverifiable(addresses)

    async def get(self, artifact: Artifact, arch: str = "amd64") -> Archive:
        self.require_verifiable([(artifact, arch)])
        batch = self._source.batch_of(artifact, arch)
        try:
            return await self._gets.join((artifact, arch), lambda: self._find_or_fetch(artifact, batch))
        except OSError as error:
            raise unusable_cache(self._folder, artifact, error) from error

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
            # Check again: the previous holder of the lock has probably done the work.
            archives = await in_thread(self._find_all, batch)
            if len(archives) == len(batch.artifacts):
                return archives
            downloads = scratch / "downloads"
            downloads.mkdir()
            for part in batch.made_of:
                await self.unpack(part, downloads / part.name, batch.arch)
            self._report(f"Fetching {title}")
            for artifact, files in (await self._source.fetch(batch, downloads)).items():
                # An intact archive stays even if the source has a newer build, since hosts may already have it.
                if artifact not in archives:
                    archives[artifact] = await in_thread(self._blobs(batch).add, artifact, batch.arch, files, scratch)
            return archives

    def _find_all(self, batch: Batch) -> dict[Artifact, Archive]:
        return {each: found for each in batch.artifacts if (found := self._blobs(batch).find(each, batch.arch))}

    def _key_of(self, batch: Batch) -> str:
        words = [self._source.name, batch.arch, *map(str, sorted(batch.artifacts))]
        return hashlib.sha256("\n".join(words).encode()).hexdigest()[:16]


def cache_for(
    spec: ClusterSpec, report: Callable[[str], None], recorded: Callable[[], Record | None] = lambda: None
) -> ArtifactCache:
    """The record decides the source, once `recorded` returns one. The cluster file decides how to reach it."""
    folder = default_cache_folder().absolute()
    return ArtifactCache(folder, report, source=_ClusterSource(spec, recorded, folder, report))


class _ClusterSource:
    def __init__(
        self, spec: ClusterSpec, recorded: Callable[[], Record | None], folder: Path, report: Callable[[str], None]
    ) -> None:
        self._spec, self._recorded, self._folder, self._report = spec, recorded, folder, report
        self._downloads: dict[str, Source] = {}

    @property
    def name(self) -> str:
        record = self._recorded()
        return record.spec.artifacts.source if record else source_of(self._spec)

    def batch_of(self, artifact: Artifact, arch: str) -> Batch:
        return self._source_of(artifact).batch_of(artifact, arch)

    async def fetch(self, batch: Batch, scratch: Path) -> Fetched:
        return await self._source_of(batch.artifacts[0]).fetch(batch, scratch)

    def _source_of(self, artifact: Artifact) -> Source:
        name, spec = self.name, self._spec
        if name == "packages" and artifact.name != EXTRA_IMAGE and not artifact.name.endswith(CHART_SUFFIX):
            return PackagesSource()
        if name not in self._downloads:
            # Most runs fetch nothing, and need not build the models of a registry's documents.
            from keelwright.artifacts.sources.servers import Routes
            from keelwright.artifacts.sources.upstream import UpstreamSource

            routes = Routes(spec.artifacts.mirror, spec.registries, spec.trust)
            retries = RetryPolicy(spec.artifacts.deadline_seconds, self._report)
            self._downloads[name] = UpstreamSource(
                self._folder / "partial" / name, routes, retries, spec.artifacts.digests
            )
        return self._downloads[name]
