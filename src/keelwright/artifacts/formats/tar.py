"""Tar files whose bytes depend on nothing but names and contents."""

import io
import tarfile
from pathlib import Path
from typing import IO

CHUNK = 1 << 20


class TarWriter:
    """Every entry belongs to root and is dated 1970, which are `TarInfo`'s defaults."""

    def __init__(self, out: IO[bytes] | io.BufferedIOBase) -> None:
        self._tar = tarfile.TarFile(fileobj=out, mode="w", format=tarfile.GNU_FORMAT, copybufsize=CHUNK)

    def add_file(self, name: str, source: Path, mode: int = 0o644) -> None:
        with source.open("rb") as content:
            self._tar.addfile(_entry(name, tarfile.REGTYPE, mode, source.stat().st_size), content)

    def add_bytes(self, name: str, content: bytes) -> None:
        self._tar.addfile(_entry(name, tarfile.REGTYPE, 0o644, len(content)), io.BytesIO(content))

    def add_folder(self, name: str, mode: int = 0o755) -> None:
        self._tar.addfile(_entry(name, tarfile.DIRTYPE, mode))

    def add_link(self, name: str, target: str) -> None:
        entry = _entry(name, tarfile.SYMTYPE, 0o777)
        entry.linkname = target
        self._tar.addfile(entry)

    def __enter__(self) -> "TarWriter":
        return self

    def __exit__(self, *_: object) -> None:
        self._tar.close()


def _entry(name: str, kind: bytes, mode: int, size: int = 0) -> tarfile.TarInfo:
    entry = tarfile.TarInfo(name)
    entry.type, entry.mode, entry.size = kind, mode, size
    return entry
