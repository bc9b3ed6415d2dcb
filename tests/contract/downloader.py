"""The workstation's side of a download, with a cache of its own and hardly any pauses."""

import asyncio
import os
from functools import partial

import pytest

from keelwright.artifacts import cache, cache_for
from keelwright.artifacts.formats.archive import unpack
from keelwright.artifacts.retries import RetryPolicy
from keelwright.errors import KeelwrightError
from tests.simulation.cluster_files import cluster


class Downloader:
    """`artifacts` and `sections` are those of the cluster file. They must lead to loopback."""

    def __init__(self, folder, monkeypatch, **artifacts):
        self.cache, self.artifacts, self.sections, self.lines = folder / "cache", artifacts, {}, []
        self._folder, self._monkeypatch = folder, monkeypatch
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("KEELWRIGHT_CACHE", str(self.cache))
        self.pace()

    def pace(self, **seconds):
        self._monkeypatch.setattr(cache, "RetryPolicy", partial(RetryPolicy, first_wait=0.001, **seconds))

    async def get(self, artifact, arch="amd64"):
        spec = cluster("cp1", artifacts={"source": "upstream", **self.artifacts}, **self.sections)
        return await cache_for(spec, self.lines.append).get(artifact, arch)

    def files(self, artifact, arch="amd64"):
        archive = asyncio.run(self.get(artifact, arch))
        unpack(archive, into := self._folder / archive.sha256)
        return {path.name: path.read_bytes() for path in into.iterdir()}

    def failure(self, artifact, arch="amd64"):
        before = sorted(self.cache.glob("blobs/*/*"))
        with pytest.raises(KeelwrightError) as caught:
            self.files(artifact, arch)
        assert sorted(self.cache.glob("blobs/*/*")) == before
        return caught.value
