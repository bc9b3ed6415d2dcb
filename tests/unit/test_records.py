"""The record's file."""

import hashlib
import json

import pytest

from keelwright.errors import KeelwrightError, RefusedError
from keelwright.hoststate.records import FORMAT, decode, decode_identity, encode
from keelwright.model.state.record import seal
from tests.unit.samples import founded, record

TEXT = encode(founded())
HEADER, BODY = TEXT.splitlines()


def intact(body, version=FORMAT):
    return f"{json.dumps({'format': version, 'sha256': hashlib.sha256(body.encode()).hexdigest()})}\n{body}\n"


def test_a_record_comes_back_as_it_was_written():
    settings = {
        "extraArgs": {"repeated": ["a", "b"], "dropped": None},
        "env": {"QUOTES": "'\"\\$"},
        "files": [{"path": "/etc/extra", "content": "two\nlines\r\n\u2028 é 🚢", "mode": "0644"}],
    }
    sealed = seal(record(etcd=settings), founded(), lock_token=1_800_000_000_000)
    read = decode(encode(sealed), "cp1")
    assert read == sealed
    assert read.record.spec.etcd.files[0].content == settings["files"][0]["content"]


def test_a_copy_passed_on_keeps_its_bytes_even_if_we_would_write_it_otherwise():
    spaced = intact(json.dumps(json.loads(BODY), sort_keys=True))
    assert encode(decode(spaced, "cp1")) == spaced != TEXT


DAMAGED = {
    "empty": "",
    "zeroed": "\0" * len(TEXT),
    "only the header": f"{HEADER}\n",
    "only the body": f"{BODY}\n",
    "edited by hand": TEXT.replace('"generation":1', '"generation":9'),
    "written twice": TEXT * 2,
    "a header that is a list": f"[1]\n{BODY}\n",
    "a header without a checksum": f'{{"format": 1}}\n{BODY}\n',
    "a format that is a word": intact(BODY, "one"),
    "a format that is no finite number": intact(BODY, float("inf")),
}


@pytest.mark.parametrize("text", DAMAGED.values(), ids=DAMAGED)
def test_a_damaged_copy_counts_as_none(text):
    assert decode(text, "cp1") is None


def test_a_copy_cut_short_anywhere_counts_as_none():
    assert [length for length in range(len(TEXT) - 1) if decode(TEXT[:length], "cp1")] == []


NEWER = {
    "a higher format": intact(BODY, FORMAT + 1),
    "a higher format with another kind of checksum": json.dumps({"format": FORMAT + 1, "blake3": "00"}) + "\n?\n",
    "an unknown field": intact(json.dumps(json.loads(BODY) | {"rotation": "half done"})),
    "an unknown stage": intact(json.dumps(json.loads(BODY) | {"stage": "migrating"})),
}


@pytest.mark.parametrize("text", NEWER.values(), ids=NEWER)
def test_a_newer_record_is_refused_and_not_taken_for_damage(text):
    with pytest.raises(RefusedError, match=r"^cp2: .* newer Keelwright") as raised:
        decode(text, "cp2")
    assert raised.value.code == "newer-record"


@pytest.mark.parametrize(
    ("text", "exit_code", "words"),
    [('{"format": 2, "more": 1}', 3, "newer Keelwright"), ('{"format": 1}', 1, "damaged"), ("[", 1, "damaged")],
)
def test_an_identity_that_cannot_be_read_is_either_newer_or_damaged(text, exit_code, words):
    with pytest.raises(KeelwrightError, match=words) as raised:
        decode_identity(text, "cp1")
    assert raised.value.exit_code == exit_code
