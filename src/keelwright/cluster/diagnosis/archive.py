"""What has been found, and the file that it goes into."""

import hashlib
import io
import json
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from platform import platform, python_version
from typing import IO

from keelwright.clients.log import cause_of, log_handled
from keelwright.cluster.diagnosis.secrets import Scrubber
from keelwright.errors import InputError, KeelwrightError
from keelwright.files import open_atomically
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
        except Exception as error:
            # Not only our own errors: the archive is wanted most when Keelwright itself is at fault.
            log_handled(error)
            reason = error.message if isinstance(error, KeelwrightError) else cause_of(error)
            self.miss(part, "it took too long" if isinstance(error, TimeoutError) else reason)


@contextmanager
def reserved(out: Path, default_name: str) -> Iterator[tuple[Path, IO[bytes]]]:
    """A place that cannot be written is refused before any host is asked. The file appears whole or not at all."""
    path = out
    with ExitStack() as stack:
        try:
            if out.is_dir():
                path = out / default_name
            if path.exists() and not _is_replaceable(path):
                raise InputError(f"{path} exists and is not a support archive.", "Name another file with --out.")
            draft = stack.enter_context(open_atomically(path))
        except OSError as error:
            raise InputError(f"Cannot write {path}: {error.strerror}.", "Name another file with --out.") from None
        yield path, draft


def write(
    file: Path, draft: IO[bytes], found: Findings, scrubber: Scrubber, cluster: str, taken: datetime
) -> Diagnosis:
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
    with tarfile.open(fileobj=draft, mode="w:gz", compresslevel=6) as archive:
        for path, content in {_INDEX: _encoded(index), **files}.items():
            entry = tarfile.TarInfo(f"{_FOLDER}/{path}")
            entry.size, entry.mtime, entry.mode = len(content), int(taken.timestamp()), 0o600
            archive.addfile(entry, io.BytesIO(content))
    return Diagnosis(str(file), len(files), gaps)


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
