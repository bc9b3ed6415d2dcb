"""The binaries and images that are sent to hosts: fetched once, packed, and cached by digest."""

from keelwright.artifacts.cache import ArtifactCache, cache_for, default_cache_folder
from keelwright.artifacts.formats.archive import Archive
from keelwright.artifacts.formats.elf import Needs
from keelwright.artifacts.source import Batch, Fetched, Source

__all__ = ["Archive", "ArtifactCache", "Batch", "Fetched", "Needs", "Source", "cache_for", "default_cache_folder"]
