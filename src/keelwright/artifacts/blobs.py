"""Archives on disk, named by their digest, and the index that finds them. Everything here blocks."""

import hashlib
import json
import re
import threading
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from urllib.parse import quote

from keelwright.artifacts.formats.archive import Archive, pack
from keelwright.artifacts.formats.elf import Needs, needs_of
from keelwright.files import open_atomically, sha256_of
from keelwright.model.catalog.artifacts import Artifact, contents_of

# Raise this when the index or the packing changes. It is part of the index's path, so that an older
# and a newer Keelwright can share a cache without overwriting each other's entries.
INDEX_FORMAT = 1


class BlobStore:
    """Archives that were checked against `digests` have their own index, so other digests never find them."""

    def __init__(self, folder: Path, source_name: str, digests: tuple[tuple[str, str], ...] = ()) -> None:
        self._blobs = folder / "blobs" / "sha256"
        self._index = folder / "index" / f"v{INDEX_FORMAT}" / source_name
        if digests:
            self._index /= hashlib.sha256(json.dumps(sorted(digests)).encode()).hexdigest()
        self._needs = folder / "index" / f"needs-v{INDEX_FORMAT}"
        self._checked: dict[str, tuple[int, int, int]] = {}
        self._checking: dict[str, threading.Lock] = {}

    def find(self, artifact: Artifact, arch: str) -> Archive | None:
        """None unless the index entry and its blob are both intact."""
        try:
            entry = json.loads(self._entry_path(artifact, arch).read_bytes())
            digest = entry["sha256"]
            if entry != _entry(artifact, arch, digest) or not re.fullmatch("[0-9a-f]{64}", digest):
                return None
            saved = json.loads((self._needs / digest).read_bytes())
            needs = Needs(saved["glibc"] and tuple(map(int, saved["glibc"])), tuple(map(str, saved["libraries"])))
            return self._archive(artifact, digest, needs) if self._is_intact(digest) else None
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return None

    def add(self, artifact: Artifact, arch: str, files: Mapping[str, Path], scratch: Path) -> Archive:
        """Unfinished files stay in `scratch`, so that sweeping it cleans up after a kill."""
        packed = scratch / "packed.tar.zst"
        needs = needs_of(files[name] for name in contents_of(artifact))
        pack(artifact, files, packed)
        digest = sha256_of(packed)
        for folder in (self._blobs, self._needs, self._index):
            folder.mkdir(parents=True, exist_ok=True)
        self._checked[digest] = _identity(packed)
        packed.replace(self._blobs / digest)
        entry = _entry(artifact, arch, digest)
        for path, document in ((self._needs / digest, asdict(needs)), (self._entry_path(artifact, arch), entry)):
            with open_atomically(path, 0o644, staging=scratch) as out:
                out.write(json.dumps(document).encode() + b"\n")
        return self._archive(artifact, digest, needs)

    def _is_intact(self, digest: str) -> bool:
        """Hashes a blob once, and again only if the file has visibly changed since."""
        with self._checking.setdefault(digest, threading.Lock()):
            identity = _identity(self._blobs / digest)
            if self._checked.get(digest) != identity:
                if sha256_of(self._blobs / digest) != digest:
                    return False
                self._checked[digest] = identity
            return True

    def _archive(self, artifact: Artifact, digest: str, needs: Needs) -> Archive:
        path = self._blobs / digest
        return Archive(artifact, path, digest, path.stat().st_size, needs)

    def _entry_path(self, artifact: Artifact, arch: str) -> Path:
        return self._index / quote(f"{artifact.name}_{artifact.version}_{arch}.json", safe="+:@")


def _entry(artifact: Artifact, arch: str, digest: str) -> dict[str, str]:
    return {"name": artifact.name, "version": artifact.version, "arch": arch, "sha256": digest}


def _identity(path: Path) -> tuple[int, int, int]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns
