"""Hashing files, and writing them so that a reader sees all of one or none."""

import hashlib
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


def sha256_of(path: Path) -> str:
    with path.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


@contextmanager
def replacing(target: Path, mode: int = 0o644, *, staging: Path | None = None) -> Iterator[BinaryIO]:
    """Write beside `target`, or in `staging` on the same file system; then sync and rename."""
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = (staging or target.parent) / f".{target.name}.{secrets.token_hex(4)}"
    try:
        with partial.open("xb") as out:
            yield out
            out.flush()
            os.fchmod(out.fileno(), mode)
            os.fsync(out.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
