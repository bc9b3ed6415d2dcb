"""The file format of `etcd export`."""

import gzip
import hashlib
import io
from pathlib import Path

import pytest

from keelwright.clients.etcd.key_file import KeyFileReader, KeyFileWriter, LeaseRecord
from keelwright.clients.etcd.keyspace import Entry
from keelwright.errors import InputError

RECORDS = [Entry(b"/r/a", b""), LeaseRecord(7, 60), Entry(b"/r/\xff", b"\r\n", 7)]
# Spelled out, so that files of format 1 stay readable whatever becomes of the writer.
BODY = b"keelwright-etcd-keys 1\n" + bytes.fromhex(
    "0000000000000009 00000003 2f722f"
    "4b 0000000000000000 00000004 00000000 2f722f61"
    "4c 0000000000000007 000000000000003c"
    "4b 0000000000000007 00000004 00000002 2f722fff 0d0a"
    "45 0000000000000002"
)
WHOLE = BODY + hashlib.sha256(BODY).digest()


def written(records):
    out = io.BytesIO()
    writer = KeyFileWriter(out, b"/r/", 9)
    for record in records:
        (writer.add_key if isinstance(record, Entry) else writer.add_lease)(record)
    writer.end()
    return out.getvalue()


def read(content):
    return list(KeyFileReader(io.BytesIO(content), Path("keys")).records())


def refusal_of(content):
    with pytest.raises(InputError, match=r"^keys: ") as refusal:
        read(content)
    assert refusal.value.remedy
    return refusal.value.code


def test_format_1_is_written_and_read():
    assert written(RECORDS) == WHOLE
    assert read(WHOLE) == RECORDS


def test_every_cut_every_flipped_bit_and_every_addition_is_refused():
    cuts = [WHOLE[:length] for length in range(len(WHOLE))]
    flips = [WHOLE[:i] + bytes([byte ^ 1 << bit]) + WHOLE[i + 1 :] for i, byte in enumerate(WHOLE) for bit in range(8)]
    codes = {refusal_of(content) for content in (*cuts, *flips, WHOLE + b"\n", WHOLE * 2)}
    assert codes == {"foreign-file", "newer-format", "damaged-file"}


def test_a_foreign_file_and_a_newer_one_are_told_from_a_damaged_one():
    for content in (b"", b'{"kvs": []}', gzip.compress(WHOLE), WHOLE.replace(b"\n", b"\r\n")):
        assert refusal_of(content) == "foreign-file"
    assert refusal_of(b"keelwright-etcd-keys 2\n") == "newer-format"


def test_records_that_break_the_rules_are_refused_despite_their_checksum():
    for records in ([Entry(b"/other/a", b"")], [RECORDS[0]] * 2, [Entry(b"/r/a", b"", 7)]):
        assert refusal_of(written(records)) == "damaged-file"
