"""Checking that a file is an intact bundle. Everything here blocks."""

import hashlib
import json
import tarfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from pydantic import ValidationError

from keelwright.artifacts.formats.archive import zstd
from keelwright.artifacts.formats.tar import CHUNK
from keelwright.artifacts.sources.os_packages import file_of, listed_in
from keelwright.bundle.index import FORMAT, Index, Key, Member
from keelwright.bundle.layout import BLOCK, END, INDEX_PREFIX, head_of, head_size, header, padded
from keelwright.bundle.local_addons import LocalFiles
from keelwright.errors import Code, InputError, RefusedError

_COMPRESSED = (b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"BZh", b"PK\x03\x04")
_LARGEST_LISTING = 16 << 20
BAD_LOCAL_FILES = "cannot be read, or has a path that leads out of it"


@dataclass(frozen=True)
class Scan:
    """The result of one pass over the whole file, on the workstation or on a host."""

    size: int
    sha256: str
    head: bytes
    body_sha256: str


class Scanner:
    def __init__(self) -> None:
        self._size, self._head = 0, bytearray()
        self._whole, self._body = hashlib.sha256(), hashlib.sha256()

    def feed(self, chunk: bytes) -> None:
        self._size += len(chunk)
        self._whole.update(chunk)
        while chunk and (missing := self._head_size() - len(self._head)):
            self._head += chunk[:missing]
            chunk = chunk[missing:]
        self._body.update(chunk)

    def scan(self) -> Scan:
        return Scan(self._size, self._whole.hexdigest(), bytes(self._head), self._body.hexdigest())

    def _head_size(self) -> int:
        return BLOCK if len(self._head) < BLOCK else head_size(bytes(self._head[:BLOCK]))


def damaged(place: str, cause: str) -> RefusedError:
    return RefusedError(f"{place} is not a sound bundle: {cause}.", "Copy or build it again.", code=Code.BAD_BUNDLE)


def index_of(scan: Scan, place: str, sha256: str | None) -> Index:
    """`sha256` is what the user expects of the whole file."""
    index = _index_in(scan.head, place)
    _require_length(index, scan, place)
    _require_digests(index, scan, place, sha256)
    return index


def check_file(path: Path, sha256: str | None = None) -> tuple[Index, Scan]:
    """Check a local file, including the contents of each member."""
    place = str(path)
    remedy = "Name the file that `keelwright bundle build` wrote."
    try:
        # Opening a pipe would wait for ever.
        if path.exists() and not path.is_file():
            raise InputError(f"Cannot read the bundle {path}: it is not a regular file.", remedy)
        with path.open("rb") as file:
            scanner = Scanner()
            while chunk := file.read(CHUNK):
                scanner.feed(chunk)
            scan = scanner.scan()
            index = _index_in(scan.head, place)
            _require_length(index, scan, place)
            for member in index.members:
                if defect := _defect_of(member, index, file):
                    raise damaged(place, f"its copy of {member.key} {defect}")
    except OSError as error:
        raise InputError(f"Cannot read the bundle {path}: {error.strerror}.", remedy) from None
    _require_digests(index, scan, place, sha256)
    return index, scan


def chunks_of(file: BinaryIO, member: Member) -> Iterator[bytes]:
    file.seek(member.offset)
    left = member.size
    while left and (chunk := file.read(min(left, CHUNK))):
        left -= len(chunk)
        yield chunk


def local_files_in(content: bytes) -> LocalFiles | None:
    try:
        return LocalFiles.model_validate_json(content)
    except ValidationError:
        return None


def _index_in(head: bytes, place: str) -> Index:
    if head.startswith(_COMPRESSED):
        raise RefusedError(f"{place} is compressed, and a bundle is not.", "Unpack it first.", code=Code.BAD_BUNDLE)
    if not head.startswith(INDEX_PREFIX.encode()):
        raise damaged(place, "it does not begin with an index" if head else "it is empty")
    if len(head) < head_size(head):
        raise damaged(place, "it is cut short, within its index")
    if head != head_of(document := head[BLOCK:].rstrip(b"\0")):
        raise damaged(place, "its index was altered")
    try:
        written = json.loads(document)
    except (ValueError, RecursionError):
        raise damaged(place, "its index is not JSON") from None
    if isinstance(written, dict) and isinstance(written.get("format"), int) and written["format"] > FORMAT:
        raise RefusedError(
            f"{place} is a bundle of format {written['format']}, and this Keelwright reads {FORMAT}.",
            "Upgrade Keelwright, or build the bundle with this one.",
            code=Code.NEWER_BUNDLE,
        )
    try:
        index = Index.model_validate(written)
    except ValidationError as error:
        first = error.errors()[0]
        at = ascii(".".join(map(str, first["loc"]))[:80])
        cause = "it is not a plain name" if first["type"] == "string_pattern_mismatch" else first["msg"]
        raise damaged(place, f"in its index, {at} is refused: {cause.removeprefix('Value error, ')}") from None
    for names in ([each.key for each in index.members], [each.path for each in index.members]):
        for name, count in Counter[Key | str](names).most_common(1):
            if count > 1:
                raise damaged(place, f"it holds {name} more than once")
    return index


def _require_length(index: Index, scan: Scan, place: str) -> None:
    end = len(scan.head)
    for member in index.members:
        if member.offset != end + BLOCK:
            raise damaged(place, f"its index puts {member.key} where it cannot be")
        end = member.offset + padded(member.size)
    end += len(END)
    if scan.size < end:
        raise damaged(place, f"it is cut short, at {scan.size} of {end} bytes")
    if scan.size > end:
        raise damaged(place, f"{scan.size - end} bytes were added to it")


def _require_digests(index: Index, scan: Scan, place: str, sha256: str | None) -> None:
    if scan.body_sha256 != index.body_sha256:
        raise damaged(place, "it was altered")
    if sha256 not in (None, scan.sha256):
        raise RefusedError(
            f"{place} is not the bundle that is expected: its SHA-256 is {scan.sha256}, not {sha256}.",
            "Compare with the digest that `keelwright bundle build` printed.",
            code=Code.BAD_BUNDLE,
        )


def _defect_of(member: Member, index: Index, file: BinaryIO) -> str | None:
    file.seek(member.offset - BLOCK)
    if file.read(BLOCK) != header(member.path, member.size):
        return "has a header that does not match the index"
    digest = hashlib.sha256()
    for chunk in chunks_of(file, member):
        digest.update(chunk)
    if digest.hexdigest() != member.sha256:
        return "was altered"
    if member.kind == "artifact":
        return _defect_of_archive(member, file)
    if member.kind == "addon":
        return None if local_files_in(b"".join(chunks_of(file, member))) else BAD_LOCAL_FILES
    return _defect_of_listing(member, index, file) if member.kind == "listing" else None


class _Window:
    """One member, for a library that reads until the end."""

    def __init__(self, file: BinaryIO, member: Member) -> None:
        self._file, self._left = file, member.size
        file.seek(member.offset)

    def read(self, size: int = -1) -> bytes:
        data = self._file.read(self._left if size < 0 else min(size, self._left))
        self._left -= len(data)
        return data


def _defect_of_archive(member: Member, file: BinaryIO) -> str | None:
    expected = set(member.files)
    try:
        with (
            zstd.ZstdFile(_Window(file, member)) as stream,  # type: ignore[call-overload]
            # A host's tar reads on past blocks of zeros.
            tarfile.open(fileobj=stream, mode="r|", bufsize=CHUNK, ignore_zeros=True) as tar,
        ):
            for entry in tar:
                if entry.name not in expected or not entry.isreg() or entry.mode not in (0o644, 0o755):
                    return f"holds {entry.name[:100]!a}, which is not one of its plain files"
                expected.remove(entry.name)
    except (zstd.ZstdError, tarfile.TarError, EOFError):
        return "cannot be unpacked"
    return f"lacks {', '.join(sorted(expected))}" if expected else None


def _defect_of_listing(member: Member, index: Index, file: BinaryIO) -> str | None:
    if member.size > _LARGEST_LISTING:
        return "has too long a list"
    for listed in listed_in(b"".join(chunks_of(file, member)).decode(errors="replace")):
        held = index.by_key.get(Key.of_package(listed.name, member.distribution, member.architecture))
        if held is None or (listed.file, listed.sha256) != (file_of(held.name), held.sha256):
            return f"lists {listed.file[:100]!a}, which is not among them"
    return None
