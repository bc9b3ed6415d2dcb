"""The one place that decides where a cluster's artifacts come from."""

from collections.abc import Callable
from pathlib import Path

from keelwright.artifacts.cache import ArtifactCache, default_cache_folder
from keelwright.artifacts.retries import Patience
from keelwright.artifacts.source import Batch, Fetched, Source
from keelwright.artifacts.sources.packages import PackagesSource
from keelwright.model.catalog.artifacts import EXTRA_IMAGE, Artifact
from keelwright.model.catalog.version_rules import source_of
from keelwright.model.spec.cluster import ClusterSpec
from keelwright.model.state.record import Record


def cache_for(
    spec: ClusterSpec, report: Callable[[str], None], recorded: Callable[[], Record | None] = lambda: None
) -> ArtifactCache:
    """The source is that of the record, once `recorded` has one. How to reach it is always for the file to say."""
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
        if name == "packages" and artifact.name != EXTRA_IMAGE:
            return PackagesSource()
        if name not in self._downloads:
            # Most runs fetch nothing, and need not build the models of a registry's documents.
            from keelwright.artifacts.sources.servers import Routes
            from keelwright.artifacts.sources.upstream import UpstreamSource

            routes = Routes(spec.artifacts.mirror, spec.registries, spec.trust)
            patience = Patience(spec.artifacts.deadline_seconds, self._report)
            self._downloads[name] = UpstreamSource(
                self._folder / "partial" / name, routes, patience, spec.artifacts.digests
            )
        return self._downloads[name]
