"""Saving the archive that a control-plane node sends: write, verify, rename, and only then prune."""

import hashlib
from collections.abc import Iterable
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from io import BufferedIOBase, BufferedReader, RawIOBase
from typing import TYPE_CHECKING

from keelwright.backup.archive import Contents, Manifest, read_archive
from keelwright.backup.folders import Folder
from keelwright.backup.streams import CHUNK, Filter, Stream, filtered
from keelwright.errors import KeelwrightError, RefusedError
from keelwright.model.state.backups import BackupName

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

# A younger partial file may still have its writer.
_ABANDONED_AFTER = timedelta(days=1)


@dataclass(frozen=True)
class Saved:
    name: BackupName
    manifest: Manifest
    bytes: int


async def save(archive: Stream, host: str, folder: Folder, series: str, encryption: Filter | None) -> Saved:
    draft = BackupName(series, datetime.now(UTC), encrypted=encryption is not None, partial=True)
    found: list[Contents] = []
    digest, size = hashlib.sha256(), 0

    def check(source: BufferedIOBase, sink: BufferedIOBase) -> None:
        try:
            found.append(read_archive(BufferedReader(_Copying(source, sink), CHUNK), f"What {host} sent", len))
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
    try:
        async with aclosing(measured(filtered(checked, encryption) if encryption else checked)) as chunks:
            await folder.write(str(draft), chunks)
        if await folder.sha256(str(draft)) != digest.hexdigest():
            raise KeelwrightError(
                f"The backup was not read back from {folder.location} as it was written, and was dropped.",
                "Check that storage, and run this again.",
            )
        name = replace(draft, taken=found[0].manifest.taken, partial=False)
        await folder.rename(str(draft), str(name))
    except BaseException:
        with suppress(KeelwrightError):
            await folder.delete(str(draft))
        raise
    return Saved(name, found[0].manifest, size)


def surplus(files: Iterable[str], newest: BackupName, keep: int) -> list[str]:
    """The files to prune. Only those older than `newest` count, so concurrent runs keep each other's backups."""
    names = (name for name in map(BackupName.parse, files) if name)
    older = sorted((name for name in names if name.series == newest.series and name.taken < newest.taken), key=str)
    good = [name for name in older if not name.partial]
    abandoned = [name for name in older if name.partial and newest.taken - name.taken > _ABANDONED_AFTER]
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
