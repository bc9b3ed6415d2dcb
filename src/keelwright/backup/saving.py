"""Saving the archive that a control-plane node sends: write, read back, and only then prune."""

import hashlib
from collections.abc import AsyncIterator, Iterable
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass
from io import BufferedIOBase, BufferedReader, RawIOBase
from typing import TYPE_CHECKING

from keelwright.backup.archive import Manifest, read_archive
from keelwright.backup.folders import Folder
from keelwright.backup.streams import CHUNK, Filter, Stream, filtered, prepended
from keelwright.clients.log import tolerating
from keelwright.errors import KeelwrightError, RefusedError
from keelwright.model.state.backups import ABANDONED_AFTER, BackupName

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer


@dataclass(frozen=True)
class Saved:
    name: BackupName
    manifest: Manifest
    bytes: int


async def save(archive: Stream, host: str, folder: Folder, series: str, encryption: Filter | None) -> Saved:
    manifests: list[Manifest] = []
    digest, size = hashlib.sha256(), 0

    def check(source: BufferedIOBase, sink: BufferedIOBase) -> None:
        try:
            read_archive(BufferedReader(_Copying(source, sink), CHUNK), f"What {host} sent", len, manifests.append)
        except RefusedError as error:
            raise KeelwrightError(error.message, "Run this again.", code=error.code) from None

    async def measured(chunks: Stream) -> Stream:
        nonlocal size
        async with aclosing(chunks):
            async for chunk in chunks:
                digest.update(chunk)
                size += len(chunk)
                yield chunk

    checked = filtered(archive, check)
    async with aclosing(measured(filtered(checked, encryption) if encryption else checked)) as chunks:
        # The name has the time of the snapshot, from the manifest at the start of the archive.
        start = bytearray()
        async for chunk in chunks:
            start += chunk
            if manifests:
                break
        name = BackupName(series, manifests[0].taken, encrypted=encryption is not None)
        draft = f"{name}{folder.draft_suffix}"
        try:
            await folder.write(draft, prepended(bytes(start), chunks))
        except BaseException:
            with tolerating(KeelwrightError):
                await folder.delete(draft)
            raise
    async with _dropped_on_failure(folder, draft):
        if await folder.sha256(draft) != digest.hexdigest():
            raise KeelwrightError(
                f"The backup was not read back from {folder.location} as it was written.",
                "Check that storage, and run this again.",
            )
        await folder.finalize(name)
    return Saved(name, manifests[0], size)


@asynccontextmanager
async def _dropped_on_failure(folder: Folder, draft: str) -> AsyncIterator[None]:
    try:
        yield
    except BaseException as error:
        try:
            await folder.delete(draft)
        except KeelwrightError:
            # Without a suffix it looks like a good backup.
            if isinstance(error, KeelwrightError) and not folder.draft_suffix:
                message = f"{error.message} {draft} could not be deleted, so do not rely on it."
                raise KeelwrightError(message, error.remedy, code=error.code) from None
        raise


def surplus(files: Iterable[str], newest: BackupName, keep: int) -> list[str]:
    """The files to prune. Only those older than `newest` count, so concurrent runs keep each other's backups."""
    names = (name for name in map(BackupName.parse, files) if name)
    older = sorted((name for name in names if name.series == newest.series and name.taken < newest.taken), key=str)
    good = [name for name in older if not name.partial]
    abandoned = [name for name in older if name.partial and newest.taken - name.taken > ABANDONED_AFTER]
    return [str(name) for name in (*good[: max(0, len(good) + 1 - keep)], *abandoned)]


class _Copying(RawIOBase):
    """Reads `source`, and writes all that it reads to `sink`."""

    def __init__(self, source: BufferedIOBase, sink: BufferedIOBase) -> None:
        self._source, self._sink = source, sink

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        count = self._source.readinto(buffer)
        self._sink.write(memoryview(buffer)[:count])
        return count
