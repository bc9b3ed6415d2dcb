"""Files on the workstation: atomic writes, digests, and locks that end with their process."""

import fcntl
import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

DRAFT_SUFFIX = ".keelwright-draft"


def write_atomically(path: Path, data: bytes, mode: int = 0o600) -> None:
    """A reader, or a run after a crash, finds the old file or the whole new one."""
    with open_atomically(path, mode) as out:
        out.write(data)


@contextmanager
def open_atomically(path: Path, mode: int = 0o600, *, staging: Path | None = None) -> Iterator[BinaryIO]:
    """Write a private temporary file, which replaces `path` unless the block raises.

    It is made on entry, in the folder of `path` or in `staging` on the same file system. That folder must exist.
    """
    # The name is cut so that the suffix still fits the file system's limit.
    descriptor, draft = tempfile.mkstemp(prefix=f".{path.name[:50]}.", suffix=DRAFT_SUFFIX, dir=staging or path.parent)
    try:
        with os.fdopen(descriptor, "wb") as out:
            yield out
            out.flush()
            os.fchmod(descriptor, mode)
            os.fsync(descriptor)
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)


def sha256_of(path: Path) -> str:
    with path.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


@contextmanager
def exclusively(path: Path) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def is_locked(path: Path) -> bool:
    try:
        with path.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False
