"""`source: upstream`, and the images that a file names itself: downloads, checked against their digests."""

import asyncio
import re
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Collection, Iterator, Mapping
from gzip import BadGzipFile
from pathlib import Path
from typing import IO

from keelwright.artifacts.download import download
from keelwright.artifacts.formats.elf import read_binary
from keelwright.artifacts.formats.oci import write_pulled
from keelwright.artifacts.formats.tar import CHUNK
from keelwright.artifacts.registry import pull
from keelwright.artifacts.retries import RetryPolicy
from keelwright.artifacts.source import Batch, Fetched, require_known_architecture
from keelwright.artifacts.sources.digests import Expected, expected_of, near_miss, published_digest
from keelwright.artifacts.sources.servers import Route, Routes
from keelwright.artifacts.web import Server, failure
from keelwright.clients.tasks import in_thread
from keelwright.errors import Code, InputError, KeelwrightError
from keelwright.model.catalog.artifacts import EXTRA_IMAGE, Artifact, contents_of
from keelwright.model.catalog.image_names import ImageName
from keelwright.model.catalog.origins import Release, addresses_of, origins_of, release_of
from keelwright.model.catalog.presets import remedy_for_default

_DOWNLOADS_AT_ONCE = 6


class UpstreamSource:
    """Partial downloads stay in `partial`, in a folder for each batch that the cache's lock protects."""

    name = "upstream"

    def __init__(self, partial: Path, routes: Routes, retries: RetryPolicy, digests: Mapping[str, str]) -> None:
        self._partial, self._routes, self._retries, self._digests = partial, routes, retries, digests
        self._slots = asyncio.Semaphore(_DOWNLOADS_AT_ONCE)

    def batch_of(self, artifact: Artifact, arch: str) -> Batch:
        require_known_architecture(self.name, arch)
        release, addresses = release_of(artifact, arch), addresses_of(artifact, arch)
        known = {address: each.sha256 for address in addresses if (each := self._expected(address))}
        is_published = bool(release.checksums or known) if release else bool(addresses)
        if artifact.name != EXTRA_IMAGE and not (is_published and re.fullmatch(r"\d+(\.\d+)+", artifact.release)):
            raise InputError(
                f"`source: upstream` has no {artifact}.", "Choose another version.", code=Code.NO_SUCH_VERSION
            )
        if release:
            is_unprotected = not known and self._routes.to_folder(release.folder).is_plain
            unverifiable = addresses if is_unprotected else []
        else:
            unverifiable = [str(each) for each in origins_of(artifact).values() if not self._routes_to(each)]
        return Batch(
            str(artifact),
            (artifact,),
            arch,
            digests=tuple(known.items()),
            unverifiable=tuple(unverifiable),
            notes=tuple(filter(None, (near_miss(address, self._digests) for address in addresses))),
        )

    def _expected(self, address: str) -> Expected | None:
        return expected_of(address, self._digests)

    def _routes_to(self, image: ImageName) -> list[Route]:
        """Plain HTTP is used only with a known digest, since an attacker could serve any image for a tag."""
        is_known = image.is_pinned or self._expected(str(image))
        return [route for route in self._routes.to_repository(image) if is_known or not route.is_plain]

    async def fetch(self, batch: Batch, scratch: Path) -> Fetched:
        (artifact,) = batch.artifacts
        partial = self._partial / f"{artifact.name}_{artifact.version}_{batch.arch}"
        async with self._slots:
            if release := release_of(artifact, batch.arch):
                files = await self._binaries(artifact, release, partial, scratch)
            else:
                files = await self._images(artifact, batch.arch, partial, scratch)
        await in_thread(shutil.rmtree, partial, ignore_errors=True)
        _require_architecture(artifact, files, batch.arch)
        return {artifact: files}

    async def _binaries(self, artifact: Artifact, release: Release, partial: Path, scratch: Path) -> dict[str, Path]:
        route = self._routes.to_folder(release.folder)
        async with Server(route.access, self._retries) as server:
            expected = self._expected(release.address) or await _published(server, route, release)
            file = await download(server, f"{route.url}/{release.file}", expected, partial)
        if release.inside is None:
            return {artifact.name: file.replace(scratch / artifact.name)}
        return await in_thread(_extract_binaries, file, release.file, release.inside, contents_of(artifact), scratch)

    async def _images(self, artifact: Artifact, arch: str, partial: Path, scratch: Path) -> dict[str, Path]:
        pulled = {}
        for name, origin in origins_of(artifact).items():
            routes = self._routes_to(origin)
            if len(routes) < len(self._routes.to_repository(origin)):
                self._retries.report(f"Not asking plain-HTTP mirrors for {origin}: `artifacts.digests` lacks it")
            try:
                pulled[name] = await pull(origin, self._expected(str(origin)), routes, arch, partial, self._retries)
            except KeelwrightError as error:
                error.remedy = (error.remedy + remedy_for_default([name])).strip()
                raise
        await in_thread(write_pulled, pulled, arch, scratch / "images.tar")
        return {"images.tar": scratch / "images.tar"}


async def _published(server: Server, route: Route, release: Release) -> Expected:
    listing = f"{route.url}/{release.checksums}"
    if not (digest := published_digest(await server.read(listing), release.file)):
        remedy = "A proxy may have answered in the server's place. A mirror needs the project's own checksums."
        raise failure(f"{listing} does not give one digest for {release.file}.", remedy)
    return Expected(digest, listing)


def _require_architecture(artifact: Artifact, files: Mapping[str, Path], arch: str) -> None:
    for name, path in files.items():
        if (binary := read_binary(path)) and binary.arch != arch:
            raise KeelwrightError(
                f"{name} of {artifact} should be for {arch}, and is for {binary.arch}.",
                "The mirror has a file in the wrong place.",
                code=Code.NO_SUCH_ARCHITECTURE,
            )


def _extract_binaries(archive: Path, title: str, inside: str, names: Collection[str], into: Path) -> dict[str, Path]:
    """Extract from the folder `inside` of the archive named `title`. No name in it is ever used as a path."""
    wanted = {inside + name: name for name in names}
    found = {}
    try:
        for member, content in _zipped(archive) if title.endswith(".zip") else _tarred(archive):
            if name := wanted.get(member.removeprefix("./")):
                found[name] = into / name
                with found[name].open("wb") as out:
                    shutil.copyfileobj(content, out, CHUNK)
    except (tarfile.TarError, zipfile.BadZipFile, BadGzipFile, zlib.error, EOFError) as error:
        raise failure(f"{title} has its published digest, but cannot be unpacked: {error}.") from None
    if missing := [path for path, name in wanted.items() if name not in found]:
        raise failure(f"{title} lacks {', '.join(missing)}.", "Choose another version.")
    return found


def _tarred(archive: Path) -> Iterator[tuple[str, IO[bytes]]]:
    with tarfile.open(archive, "r:gz") as tar:
        for entry in tar:
            if entry.isfile() and (content := tar.extractfile(entry)):
                yield entry.name, content


def _zipped(archive: Path) -> Iterator[tuple[str, IO[bytes]]]:
    with zipfile.ZipFile(archive) as zipped:
        for entry in zipped.infolist():
            with zipped.open(entry) as content:
                yield entry.filename, content
