"""The archive that the backup script packs, read in one pass with every member checked."""

import hashlib
import json
import sys
import tarfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from io import BufferedIOBase

from pydantic import AwareDatetime, Field

from keelwright.backup.streams import CHUNK
from keelwright.errors import Code, RefusedError
from keelwright.hoststate import records
from keelwright.model.state.backups import CLUSTER_FILE, FORMAT, HISTORY, MANIFEST, RECORD, SNAPSHOT
from keelwright.model.state.record import Record
from keelwright.model.state.stored import Stored

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

# The limit for the members that are held in memory, which are all but the snapshot.
_MOST_BYTES = 32 << 20
_ANOTHER = "Use another backup: `keelwright backup list` shows them."


class Member(Stored):
    bytes: int
    sha256: str


class Manifest(Stored):
    format: int
    taken: AwareDatetime
    cluster_name: str
    cluster_uid: str
    host: str
    kubernetes_version: str
    etcd_version: str = Field(pattern=r"^[0-9]{1,4}\.[0-9]{1,4}\.[0-9]{1,4}$")
    revision: int
    files: Mapping[str, Member]


@dataclass(frozen=True)
class Contents:
    manifest: Manifest
    record: Record
    history: tuple[str, ...]


def damaged(location: str, cause: str) -> RefusedError:
    return RefusedError(f"{location} is damaged or is no backup: {cause}.", _ANOTHER, code=Code.BAD_BACKUP)


def read_archive(
    source: BufferedIOBase,
    location: str,
    on_snapshot: Callable[[bytes], object],
    on_manifest: Callable[[Manifest], object] = lambda _: None,
) -> Contents:
    """The parts of the snapshot can be trusted only once this has returned."""
    try:
        with zstd.ZstdFile(source) as plain, tarfile.open(fileobj=plain, mode="r|", bufsize=CHUNK) as tar:
            contents = _Members(tar, location).read(on_snapshot, on_manifest)
            # zstd's own checksum comes last, and covers what the manifest cannot: the manifest.
            while padding := plain.read(CHUNK):
                if padding.strip(b"\0"):
                    raise damaged(location, "something follows its end")
    except EOFError:
        raise damaged(location, "it ends too soon") from None
    except (zstd.ZstdError, tarfile.TarError, ValueError) as error:
        raise damaged(location, str(error).partition("\n")[0]) from None
    return contents


class _Members:
    def __init__(self, tar: tarfile.TarFile, location: str) -> None:
        self._tar, self._location = tar, location

    def read(self, on_snapshot: Callable[[bytes], object], on_manifest: Callable[[Manifest], object]) -> Contents:
        manifest = self._manifest(self._small(MANIFEST)[0])
        on_manifest(manifest)
        text, record_member = self._small(RECORD)
        found = {
            RECORD: record_member,
            CLUSTER_FILE: self._small(CLUSTER_FILE)[1],
            SNAPSHOT: self._copy(SNAPSHOT, on_snapshot, sys.maxsize),
        }
        history = b""
        if HISTORY in manifest.files:
            history, found[HISTORY] = self._small(HISTORY)
        for name, member in found.items():
            if member != manifest.files.get(name):
                raise damaged(self._location, f"{name} does not match its digest in {MANIFEST}")
        if self._tar.next():
            raise damaged(self._location, f"it holds more than {MANIFEST} lists")
        sealed = records.decode(text.decode(), self._location)
        if sealed is None or sealed.record.cluster_uid != manifest.cluster_uid:
            raise damaged(self._location, "the record in it is damaged or of another cluster")
        return Contents(manifest, sealed.record, tuple(each.decode(errors="replace") for each in history.splitlines()))

    def _manifest(self, text: bytes) -> Manifest:
        try:
            version = json.loads(text)["format"]
            if version <= FORMAT:
                return Manifest.model_validate_json(text)
        except (ValueError, LookupError, TypeError):
            raise damaged(self._location, f"{MANIFEST} cannot be read") from None
        raise RefusedError(
            f"{self._location} has format {version}, and this Keelwright reads up to {FORMAT}.",
            "Upgrade Keelwright on this workstation.",
            code=Code.NEWER_BACKUP,
        )

    def _small(self, name: str) -> tuple[bytes, Member]:
        parts: list[bytes] = []
        member = self._copy(name, parts.append, _MOST_BYTES)
        return b"".join(parts), member

    def _copy(self, name: str, write: Callable[[bytes], object], most_bytes: int) -> Member:
        entry = self._tar.next()
        is_expected = entry and entry.name == name and entry.isfile() and entry.size <= most_bytes
        if not (entry and is_expected and (file := self._tar.extractfile(entry))):
            raise damaged(self._location, f"{name} is not where it belongs")
        digest = hashlib.sha256()
        while chunk := file.read(CHUNK):
            digest.update(chunk)
            write(chunk)
        return Member(bytes=entry.size, sha256=digest.hexdigest())
