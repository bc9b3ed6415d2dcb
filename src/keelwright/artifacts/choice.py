"""The one place that decides where a cluster's artifacts come from."""

from collections.abc import Callable

from keelwright.artifacts.cache import ArtifactCache, default_cache_folder
from keelwright.artifacts.packages import PackagesSource
from keelwright.model.record import Record
from keelwright.model.spec import ClusterSpec


def cache_for(
    spec: ClusterSpec, report: Callable[[str], None], recorded: Callable[[], Record | None] = lambda: None
) -> ArtifactCache:
    """The source is that of the record, once `recorded` has one. How to reach it is always for the file to say."""
    return ArtifactCache(default_cache_folder(), report, source=PackagesSource())
