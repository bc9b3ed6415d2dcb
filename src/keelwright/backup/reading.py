"""Opening a backup and verifying that it is whole."""

from collections.abc import Sequence
from contextlib import aclosing
from pathlib import Path

from keelwright.backup import age
from keelwright.backup.archive import Contents, damaged, read_archive
from keelwright.backup.folders import Folder
from keelwright.backup.streams import Filter, Stream, filtered, prepended
from keelwright.model.state.backups import SNAPSHOT, OpenBackup


async def read_backup(folder: Folder, name: str, identities: Sequence[Path]) -> OpenBackup:
    file = _BackupFile(folder, name, identities)
    contents = await file.check()
    manifest = contents.manifest
    return OpenBackup(
        location=file.location,
        record=contents.record,
        taken=manifest.taken,
        revision=manifest.revision,
        etcd_version=manifest.etcd_version,
        snapshot_bytes=manifest.files[SNAPSHOT].bytes,
        snapshot_sha256=manifest.files[SNAPSHOT].sha256,
        snapshot=lambda: file.snapshot(contents),
        history=contents.history,
    )


class _BackupFile:
    def __init__(self, folder: Folder, name: str, identities: Sequence[Path]) -> None:
        self._folder, self._name, self._identities = folder, name, identities
        self.location = str(folder.location / name)
        # Kept, because an identity may come from a pipe that can be read only once.
        self._decryption: Filter | None = None

    async def check(self) -> Contents:
        found: list[Contents] = []
        async for _ in filtered(self._archive(), lambda raw, _: found.append(read_archive(raw, self.location, len))):
            pass
        return found[0]

    async def snapshot(self, expected: Contents) -> Stream:
        found: list[Contents] = []
        parts = filtered(self._archive(), lambda raw, sink: found.append(read_archive(raw, self.location, sink.write)))
        async with aclosing(parts):
            async for part in parts:
                yield part
        if found[0].manifest != expected.manifest:
            raise damaged(self.location, "it has changed since it was first read")

    async def _archive(self) -> Stream:
        """Encryption is recognised by age's header, since the file may have been renamed."""
        async with aclosing(self._folder.read(self._name)) as stored:
            start = b""
            while len(start) < len(age.MAGIC) and (more := await anext(stored, b"")):
                start += more
            chunks = prepended(start, stored)
            if start.startswith(age.MAGIC):
                self._decryption = self._decryption or age.decryption(self._identities, self.location)
                chunks = filtered(chunks, self._decryption)
            async with aclosing(chunks):
                async for chunk in chunks:
                    yield chunk
