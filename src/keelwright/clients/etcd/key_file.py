"""The file of `etcd export`. The manual describes its format."""

import hashlib
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from keelwright.clients.etcd.client import OWN_PREFIX
from keelwright.clients.etcd.keyspace import Entry, shown
from keelwright.errors import Code, InputError
from keelwright.model.reports.results import Tally

FORMAT = 1
_SIGNATURE = b"keelwright-etcd-keys "
_HEAD = struct.Struct(">qI")
_LEASE = struct.Struct(">qq")
_KEY = struct.Struct(">qII")
_END = struct.Struct(">Q")
# Far above what etcd can hold in one key. A damaged length must not decide how much memory is taken.
_LONGEST_FIELD = 64 << 20


class LeaseRecord(NamedTuple):
    id: int
    seconds_left: int


class KeyFileWriter:
    def __init__(self, out: BinaryIO, prefix: bytes, revision: int) -> None:
        self._out, self._revision = out, revision
        self._hash = hashlib.sha256()
        self._keys = self._bytes = self._leases = 0
        self._write(b"%s%d\n" % (_SIGNATURE, FORMAT) + _HEAD.pack(revision, len(prefix)) + prefix)

    def add_lease(self, lease: LeaseRecord) -> None:
        """Before its first key."""
        self._write(b"L" + _LEASE.pack(*lease))
        self._leases += 1

    def add_key(self, entry: Entry) -> None:
        """In ascending order."""
        self._write(b"K" + _KEY.pack(entry.lease, len(entry.key), len(entry.value)) + entry.key + entry.value)
        self._keys += 1
        self._bytes += entry.size

    def end(self) -> Tally:
        self._write(b"E" + _END.pack(self._keys))
        self._out.write(self._hash.digest())
        return Tally(self._keys, self._bytes, self._leases, self._revision)

    def _write(self, chunk: bytes) -> None:
        self._hash.update(chunk)
        self._out.write(chunk)


class KeyFileReader:
    """One pass from the start. Nothing that it gives can be trusted before `records` has ended."""

    def __init__(self, content: BinaryIO, name: Path) -> None:
        self._content, self._name = content, name
        content.seek(0)
        line = content.readline(len(_SIGNATURE) + 10)
        if not (signed := re.fullmatch(_SIGNATURE + rb"([1-9]\d*)\n", line)):
            raise InputError(
                f"{name}: it does not begin as an export of etcd keys does.",
                "Name a file that `keelwright etcd export` wrote, and that was not converted or compressed since.",
                code=Code.FOREIGN_FILE,
            )
        if int(signed[1]) > FORMAT:
            raise InputError(
                f"{name}: it has format {int(signed[1])}, and this Keelwright reads up to {FORMAT}.",
                "Use a newer Keelwright.",
                code=Code.NEWER_FORMAT,
            )
        self._hash, self._record_start = hashlib.sha256(line), len(line)
        self.revision, length = self._unpack(_HEAD)
        self.prefix = self._read(length)
        if not self.prefix.endswith(b"/"):
            raise self._damaged("its prefix is not one")
        self.checksum = ""

    def records(self) -> Iterator[Entry | LeaseRecord]:
        leases, last_key, count = {0}, b"", 0
        while (kind := self._next_kind()) != b"E":
            if kind == b"L":
                lease = LeaseRecord(*self._unpack(_LEASE))
                leases.add(lease.id)
                yield lease
            elif kind == b"K":
                lease_id, key_length, value_length = self._unpack(_KEY)
                key = self._read(key_length)
                if key <= last_key or not key.startswith(self.prefix) or key.startswith(OWN_PREFIX):
                    raise self._damaged(f"the key {shown(key[:60])} is out of place")
                if lease_id not in leases:
                    raise self._damaged(f"the key {shown(key[:60])} has an unknown lease")
                yield Entry(key, self._read(value_length), lease_id)
                last_key, count = key, count + 1
            else:
                raise self._damaged("no record begins there")
        self._check_end(count)

    def _check_end(self, count: int) -> None:
        (promised,) = self._unpack(_END)
        digest = self._hash.digest()
        if promised != count:
            raise self._damaged(f"it holds {count} keys, and its end record says {promised}")
        if self._read(len(digest)) != digest:
            raise self._damaged("the checksum there does not fit what comes before")
        if self._content.read(1):
            raise self._damaged("something follows the end record")
        self.checksum = digest.hex()

    def _next_kind(self) -> bytes:
        self._record_start = self._content.tell()
        return self._read(1)

    def _unpack(self, layout: struct.Struct) -> tuple[Any, ...]:
        return layout.unpack(self._read(layout.size))

    def _read(self, length: int) -> bytes:
        if length > _LONGEST_FIELD:
            raise self._damaged(f"a length of {length} bytes cannot be right")
        chunk = self._content.read(length)
        if len(chunk) < length:
            raise self._damaged("the file ends before its end record is complete")
        self._hash.update(chunk)
        return chunk

    def _damaged(self, cause: str) -> InputError:
        return InputError(
            f"{self._name}: it is damaged or cut short, at byte {self._record_start}: {cause}.",
            "Copy it again from where it was made, or export again.",
            code=Code.DAMAGED_FILE,
        )
