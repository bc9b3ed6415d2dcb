"""Programs out of a project's release archive. No name in the archive ever becomes a path."""

import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Collection, Iterator
from gzip import BadGzipFile
from pathlib import Path
from typing import IO

from keelwright.artifacts.formats.tar import CHUNK
from keelwright.artifacts.web import failure


def take_binaries(archive: Path, title: str, inside: str, names: Collection[str], into: Path) -> dict[str, Path]:
    """`title` is the archive's own name, and `inside` the folder in it."""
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
    if lacking := [path for path, name in wanted.items() if name not in found]:
        raise failure(f"{title} lacks {', '.join(lacking)}.", "Choose another version.")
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
