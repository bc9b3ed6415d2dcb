"""Backup folders: their interface, a folder on the workstation, and a folder on a host."""

import asyncio
import hashlib
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Literal, Protocol, Self

from keelwright.backup.streams import CHUNK, Stream
from keelwright.errors import Code, InputError, KeelwrightError
from keelwright.model.shell import Shell
from keelwright.model.spec.backup import S3_SCHEME
from keelwright.model.state.backups import HOST_SCHEME, PARTIAL, BackupName

_FORMS = f"Write a path on this workstation, {S3_SCHEME}BUCKET/PREFIX or {HOST_SCHEME}NAME/PATH."


@dataclass(frozen=True)
class Location:
    kind: Literal["local", "host", "s3"]
    # The host or the bucket.
    place: str
    # Absolute. Nothing in it is percent-encoded.
    path: PurePosixPath

    @classmethod
    def parse(cls, text: str) -> Self:
        if not text or not text.isprintable():
            raise InputError(f"{text!r} is not a location.", _FORMS)
        if not re.match(r"[A-Za-z0-9+]+://", text):
            return cls("local", "", PurePosixPath(Path(text).absolute()))
        if not (match := re.fullmatch(rf"({S3_SCHEME}|{HOST_SCHEME})([A-Za-z0-9][-A-Za-z0-9._]*)(/.*)?", text)):
            raise InputError(f"{text} is not a location.", _FORMS)
        path = PurePosixPath("/" + (match[3] or "").lstrip("/"))
        if ".." in path.parts:
            raise InputError(f"{text} has `..` in it.", "Write the path out.")
        return cls("s3" if match[1] == S3_SCHEME else "host", match[2], path)

    @property
    def parent(self) -> Self:
        return replace(self, path=self.path.parent)

    def __truediv__(self, name: str) -> Self:
        return replace(self, path=self.path / name)

    def __str__(self) -> str:
        return str(self.path) if self.kind == "local" else f"{self.kind}://{self.place}{self.path}"


class Folder(Protocol):
    location: Location
    # What follows a backup's name until it has been read back.
    draft_suffix: str

    async def sizes(self) -> dict[str, int]:
        """The size of each file, by name. A folder that does not exist has no files."""

    def read(self, name: str) -> Stream: ...

    async def write(self, name: str, chunks: Stream) -> None:
        """Only the owner can read the file, and it is on the disk when this returns."""

    async def sha256(self, name: str) -> str:
        """The digest of the file as it is read back from the storage."""

    async def finalize(self, name: BackupName) -> None:
        """Makes a draft that has been read back the backup of this name."""

    async def delete(self, name: str) -> None:
        """A missing file is not an error."""


def not_found(location: Location) -> InputError:
    return InputError(
        f"There is no backup at {location}.", "`keelwright backup list` shows those that exist.", code=Code.NO_BACKUP
    )


async def sha256_of(chunks: Stream) -> str:
    digest = hashlib.sha256()
    async for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()


class LocalFolder:
    draft_suffix = PARTIAL

    def __init__(self, location: Location) -> None:
        self.location, self._path = location, Path(location.path)

    async def sizes(self) -> dict[str, int]:
        found = {}
        with self._naming("list"), suppress(FileNotFoundError), os.scandir(self._path) as entries:
            for entry in entries:
                # Another run may be pruning.
                with suppress(FileNotFoundError):
                    if entry.is_file(follow_symlinks=False):
                        found[entry.name] = entry.stat().st_size
        return found

    async def read(self, name: str) -> Stream:
        with self._naming(f"read {name} in"):
            try:
                file = (self._path / name).open("rb")
            except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
                raise not_found(self.location / name) from None
            with file:
                while chunk := await asyncio.to_thread(file.read, CHUNK):
                    yield chunk

    async def write(self, name: str, chunks: Stream) -> None:
        with self._naming("write to"):
            self._path.mkdir(0o700, parents=True, exist_ok=True)
            with os.fdopen(os.open(self._path / name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                async for chunk in chunks:
                    await asyncio.to_thread(file.write, chunk)
                file.flush()
                await asyncio.to_thread(os.fsync, file.fileno())
                # So that reading back asks the disk, and not the cache.
                if hasattr(os, "posix_fadvise"):
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    async def sha256(self, name: str) -> str:
        return await sha256_of(self.read(name))

    async def finalize(self, name: BackupName) -> None:
        with self._naming("write to"):
            (self._path / f"{name}{PARTIAL}").rename(self._path / str(name))
            folder = os.open(self._path, os.O_RDONLY)
            try:
                await asyncio.to_thread(os.fsync, folder)
            finally:
                os.close(folder)

    async def delete(self, name: str) -> None:
        with self._naming(f"delete {name} in"):
            (self._path / name).unlink(missing_ok=True)

    @contextmanager
    def _naming(self, activity: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise KeelwrightError(
                f"Cannot {activity} {self.location}: {error.strerror}.",
                "Check that it is a folder that you may use, and that its disk has room.",
            ) from error


class HostFolder:
    draft_suffix = PARTIAL

    def __init__(self, location: Location, shell: Shell) -> None:
        self.location, self._shell = location, shell
        self._path = shlex.quote(str(location.path))

    async def sizes(self) -> dict[str, int]:
        script = f"[ ! -e {self._path} ] || find {self._path}/. -maxdepth 1 -type f -printf '%s %f\\0'"
        entries = (await self._shell.run(script, f"list {self.location.path}")).split("\0")[:-1]
        return {name: int(size) for size, _, name in (entry.partition(" ") for entry in entries)}

    async def read(self, name: str) -> Stream:
        script = f"if [ -f {self._file(name)} ]; then echo found; cat {self._file(name)}; else echo missing; fi"
        async with self._shell.converse(script, f"read {self.location.path / name}") as host:
            if await host.read_line() != "found":
                raise not_found(self.location / name)
            while chunk := await host.read_bytes():
                yield chunk

    async def write(self, name: str, chunks: Stream) -> None:
        file = self._file(name)
        script = f"mkdir -p {self._path}; cat >{file}; sync {file}; dd if={file} iflag=nocache count=0 status=none || :"
        async with self._shell.converse(script, f"write to {self.location.path}") as host:
            async for chunk in chunks:
                await host.send(chunk)
            await host.finish()

    async def sha256(self, name: str) -> str:
        # No timeout, since the time grows with the file.
        async with self._shell.converse(f"sha256sum <{self._file(name)}", f"read {name} back") as host:
            return (await host.finish()).partition(" ")[0]

    async def finalize(self, name: BackupName) -> None:
        old, new = f"{name}{PARTIAL}", str(name)
        await self._shell.run(f"mv -T {self._file(old)} {self._file(new)}; sync {self._path}", f"rename {old}")

    async def delete(self, name: str) -> None:
        await self._shell.run(f"rm -f {self._file(name)}", f"delete {name}")

    def _file(self, name: str) -> str:
        return shlex.quote(str(self.location.path / name))
