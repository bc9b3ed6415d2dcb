"""`source: upstream`, and the images that a file names itself: downloads, checked against their digests."""

import asyncio
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from keelwright.artifacts.download import download
from keelwright.artifacts.elf import read_program
from keelwright.artifacts.oci import write_pulled
from keelwright.artifacts.patience import Patience
from keelwright.artifacts.registry import pull
from keelwright.artifacts.releases import (
    Release,
    origins_of,
    published_digest,
    release_of,
)
from keelwright.artifacts.routes import Routes
from keelwright.artifacts.source import Batch, Fetched, require_known_architecture
from keelwright.artifacts.tasks import in_thread
from keelwright.artifacts.unpacking import take_programs
from keelwright.artifacts.web import Server, failure
from keelwright.errors import InputError, KeelwrightError
from keelwright.model.artifacts import EXTRA_IMAGE, Artifact, contents_of, images_in
from keelwright.model.catalog import known_digest
from keelwright.model.image_names import ImageName

_DOWNLOADS_AT_ONCE = 6


class UpstreamSource:
    """Unfinished downloads wait in `partial`, a folder for each batch, which the cache's lock on the batch covers."""

    name = "upstream"

    def __init__(self, partial: Path, routes: Routes, patience: Patience) -> None:
        self._partial, self._routes, self._patience = partial, routes, patience
        self._turns = asyncio.Semaphore(_DOWNLOADS_AT_ONCE)

    def batch_of(self, artifact: Artifact, arch: str) -> Batch:
        require_known_architecture(self.name, arch)
        release = release_of(artifact, arch)
        is_published = bool(release.checksums or known_digest(release.address)) if release else origins_of(artifact)
        if artifact.name != EXTRA_IMAGE and not (is_published and re.fullmatch(r"\d+(\.\d+)+", artifact.version)):
            raise InputError(
                f"`source: upstream` has no {artifact}.", "Choose another version.", code="no-such-version"
            )
        return Batch(str(artifact), (artifact,), arch)

    async def fetch(self, batch: Batch, scratch: Path) -> Fetched:
        (artifact,) = batch.artifacts
        partial = self._partial / f"{artifact.name}_{artifact.version}_{batch.arch}"
        async with self._turns:
            if release := release_of(artifact, batch.arch):
                files = await self._programs(artifact, release, partial, scratch)
            else:
                files = await self._images(artifact, batch.arch, partial, scratch)
        await in_thread(shutil.rmtree, partial, ignore_errors=True)
        _require_architecture(artifact, files, batch.arch)
        return {artifact: files}

    async def _programs(self, artifact: Artifact, release: Release, partial: Path, scratch: Path) -> dict[str, Path]:
        route = self._routes.to_folder(release.folder)
        async with Server(route.access, self._patience) as server:
            listing = f"{route.url}/{release.checksums}"
            digest = known_digest(release.address) or published_digest(await server.read(listing), release.file)
            if not digest:
                remedy = "A proxy may have answered in the server's place. A mirror needs the project's own checksums."
                raise failure(f"{listing} does not give one digest for {release.file}.", remedy)
            file = await download(server, f"{route.url}/{release.file}", digest, partial)
        if release.inside is None:
            return {artifact.name: file.replace(scratch / artifact.name)}
        return await in_thread(take_programs, file, release.file, release.inside, contents_of(artifact), scratch)

    async def _images(self, artifact: Artifact, arch: str, partial: Path, scratch: Path) -> dict[str, Path]:
        origins = origins_of(artifact) or {name: ImageName.parse(name) for name in images_in(artifact)}
        pulled = {
            name: await pull(origin, self._routes.to_repository(origin), arch, partial, self._patience)
            for name, origin in origins.items()
        }
        await in_thread(write_pulled, pulled, arch, scratch / "images.tar")
        return {"images.tar": scratch / "images.tar"}


def _require_architecture(artifact: Artifact, files: Mapping[str, Path], arch: str) -> None:
    for name, path in files.items():
        if (program := read_program(path)) and program.arch != arch:
            raise KeelwrightError(
                f"{name} of {artifact} should be for {arch}, and is for {program.arch}.",
                "The mirror has a file in the wrong place.",
                code="no-such-architecture",
            )
