"""The file: an uncompressed tar archive with the index first, whose bytes depend on nothing but its members."""

import hashlib
import json
import re
import tarfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import get_args

from keelwright.artifacts.formats.tar import CHUNK
from keelwright.bundle.index import FORMAT, Index, Key, Kind, Member
from keelwright.errors import KeelwrightError
from keelwright.files import open_atomically, sha256_of

BLOCK = tarfile.BLOCKSIZE
END = bytes(2 * BLOCK)
LARGEST_INDEX = 8 << 20
INDEX_PREFIX = "keelwright-index-"
# Where a tar header has the size, in octal.
SIZE_AT, SIZE_DIGITS = 124, 11

_SUFFIXES = {"listing": "", "package": ".deb", "chart": ".tgz", "addon": ".json", "artifact": ".tar.zst"}


@dataclass(frozen=True)
class Part:
    """A file to add to a bundle. `facts` are further fields of its index entry."""

    key: Key
    file: Path
    facts: Mapping[str, object] = field(default_factory=dict)


def padded(size: int) -> int:
    return -(-size // BLOCK) * BLOCK


def header(path: str, size: int) -> bytes:
    entry = tarfile.TarInfo(path)
    entry.size = size
    return entry.tobuf(tarfile.USTAR_FORMAT)


def head_of(document: bytes) -> bytes:
    """The index as a tar entry. Its name has its digest, so that damage to it shows as well."""
    name = f"{INDEX_PREFIX}{hashlib.sha256(document).hexdigest()}.json"
    return header(name, len(document)) + document.ljust(padded(len(document)), b"\0")


def head_size(start: bytes) -> int:
    """The size of the index entry, from the file's first block. For any other file, that is one block."""
    digits = start[SIZE_AT : SIZE_AT + SIZE_DIGITS]
    size = int(digits, 8) if re.fullmatch(rb"[0-7]+", digits) else 0
    return BLOCK + (padded(size) if size <= LARGEST_INDEX else 0)


def write_bundle(parts: Sequence[Part], source: str, target: Path) -> None:
    """Packages come first, since a server without ranges also sends everything in front of a requested member."""
    parts = sorted(parts, key=lambda part: (get_args(Kind).index(part.key.kind), part.key.distribution, part.key))
    members = [_member(part) for part in parts]
    # The offsets depend on the length of the index, which holds them.
    start = 0
    while (length := len(_head(members, source, start, "0" * 64))) != start:
        start = length
    body = hashlib.sha256()
    target.parent.mkdir(parents=True, exist_ok=True)
    with open_atomically(target, 0o644) as out:

        def write(data: bytes) -> None:
            body.update(data)
            out.write(data)

        out.seek(start)
        for part, member in zip(parts, members, strict=True):
            write(header(member.path, member.size))
            with part.file.open("rb") as content:
                while chunk := content.read(CHUNK):
                    write(chunk)
            write(bytes(padded(member.size) - member.size))
        write(END)
        out.seek(0)
        out.write(_head(members, source, start, body.hexdigest()))


def _member(part: Part) -> Member:
    key = part.key
    if not 0 < (size := part.file.stat().st_size) < 8**SIZE_DIGITS:
        raise KeelwrightError(f"A bundle cannot hold {key}: it has {size} bytes.", "A member has less than 8 GiB.")
    placing = {"path": _path_of(key), "offset": 0, "size": size, "sha256": sha256_of(part.file)}
    return Member.model_validate({**key._asdict(), **part.facts, **placing})


def _path_of(key: Key) -> str:
    """A readable name for users of tar. If it has to be shortened or changed, a digest keeps it unique."""
    name = "_".join(filter(None, (key.name, key.version)))
    if (plain := re.sub("[^-A-Za-z0-9._+]", "-", name)[-56:]) != name:
        plain = f"{hashlib.sha256(name.encode()).hexdigest()[:8]}-{plain}"
    folders = ("packages", key.distribution) if key.distribution else (f"{key.kind}s",)
    return "/".join(filter(None, (*folders, key.architecture, plain + _SUFFIXES[key.kind])))


def _head(members: Sequence[Member], source: str, start: int, body_sha256: str) -> bytes:
    placed = []
    for member in members:
        placed.append(member.model_copy(update={"offset": start + BLOCK}))
        start += BLOCK + padded(member.size)
    index = Index.model_validate({"format": FORMAT, "source": source, "bodySha256": body_sha256, "members": placed})
    return head_of(json.dumps(index.model_dump(mode="json", exclude_defaults=True), indent=1).encode() + b"\n")
