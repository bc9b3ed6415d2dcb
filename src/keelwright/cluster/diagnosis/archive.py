"""What has been found, and the file that it goes into."""

import hashlib
import io
import json
import os
import tarfile
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from platform import platform, python_version
from typing import IO

from keelwright.cluster.diagnosis.scrubber import Scrubber
from keelwright.errors import InputError, KeelwrightError
from keelwright.model.reports.json_form import as_json

FORMAT = 1
_FOLDER = "diagnosis"
_INDEX = "index.json"


@dataclass(frozen=True)
class Gap:
    part: str
    reason: str


@dataclass(frozen=True)
class Diagnosis:
    file: str
    entries: int
    gaps: tuple[Gap, ...]


class Findings:
    def __init__(self) -> None:
        # Text, or else JSON.
        self.entries: dict[str, object] = {}
        self.shortened: set[str] = set()
        self.gaps: list[Gap] = []

    def add(self, path: str, content: object, *, is_shortened: bool = False) -> None:
        self.entries[path] = content
        if is_shortened:
            self.shortened.add(path)

    def miss(self, part: str, reason: str) -> None:
        self.gaps.append(Gap(part, reason))

    @contextmanager
    def attempting(self, part: str) -> Iterator[None]:
        try:
            yield
        except KeelwrightError as error:
            self.miss(part, error.message)
        except TimeoutError:
            self.miss(part, "it took too long")
        except Exception as error:
            # The archive is wanted most when Keelwright itself is at fault.
            self.miss(part, f"{type(error).__name__}: {error}")


@dataclass(frozen=True)
class Target:
    path: Path
    draft: IO[bytes]


@contextmanager
def reserved(out: Path, default_name: str) -> Iterator[Target]:
    """A place that cannot be written is refused before any host is asked. The file appears whole or not at all."""
    path = out
    try:
        if out.is_dir():
            path = out / default_name
        if path.exists() and not _is_replaceable(path):
            raise InputError(f"{path} exists and is not a support archive.", "Name another file with --out.")
        descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".keelwright-diagnosis-")
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.", "Name another file with --out.") from None
    try:
        with os.fdopen(descriptor, "wb") as stream:
            yield Target(path, stream)
            stream.flush()
            os.fsync(descriptor)
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)


def write(target: Target, found: Findings, scrubber: Scrubber, cluster: str, taken: datetime) -> Diagnosis:
    files = {path: _encoded(scrubber.scrub(content)) for path, content in sorted(found.entries.items())}
    gaps = tuple(Gap(gap.part, scrubber.text(gap.reason)) for gap in sorted(found.gaps, key=lambda gap: gap.part))
    index = {
        "format": FORMAT,
        "cluster": cluster,
        "taken": taken.isoformat(),
        "workstation": {"keelwright": version("keelwright"), "python": python_version(), "system": platform()},
        "entries": [
            {
                "path": path,
                "bytes": len(content),
                "sha256": hashlib.sha256(content).hexdigest(),
                "shortened": path in found.shortened,
            }
            for path, content in files.items()
        ],
        "gaps": as_json(gaps),
    }
    with tarfile.open(fileobj=target.draft, mode="w:gz", compresslevel=6) as archive:
        for path, content in {_INDEX: _encoded(index), **files}.items():
            entry = tarfile.TarInfo(f"{_FOLDER}/{path}")
            entry.size, entry.mtime, entry.mode = len(content), int(taken.timestamp()), 0o600
            archive.addfile(entry, io.BytesIO(content))
    return Diagnosis(str(target.path), len(files), gaps)


def _is_replaceable(path: Path) -> bool:
    if not path.is_file():
        return False
    try:
        with tarfile.open(path, "r:gz") as archive:
            return getattr(archive.next(), "name", None) == f"{_FOLDER}/{_INDEX}"
    except (tarfile.TarError, EOFError, zlib.error):
        return path.stat().st_size == 0


def _encoded(content: object) -> bytes:
    return (content if isinstance(content, str) else json.dumps(content, indent=2) + "\n").encode(errors="replace")
