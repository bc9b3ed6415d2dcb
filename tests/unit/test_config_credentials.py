"""Credentials in the cluster file: where they come from, what is checked, and that no error shows them."""

import base64
import json
import os

import pytest
from cryptography.hazmat.primitives import serialization

from keelwright import pki
from keelwright.config import load
from keelwright.errors import ClusterFileError
from keelwright.model.certificates import Leaf
from keelwright.model.spec.cluster import ClusterSpec
from keelwright.model.state.record import Trust
from tests.unit import samples
from tests.unit.test_config_fields import SCHEMA, backup, external

AUTHORITY = samples.keys().authorities[Trust.ETCD]
CLIENT = pki.derive(Leaf("client", Trust.ETCD, "client"), samples.keys(), "host")
KEY_LINES = CLIENT.private.splitlines(keepends=True)


def traditional(pem, protection):
    key = serialization.load_pem_private_key(pem.encode(), None)
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, protection
    ).decode()


def without_second_line(pem):
    first, _, *rest = pem.splitlines(keepends=True)
    return "".join((first, *rest))


def tls(**changes):
    fields = {"endpoints": ["https://e1"], "ca": AUTHORITY.public, "cert": CLIENT.public, "key": CLIENT.private}
    return external(json.dumps(fields | changes)[1:-1])


def secret(written):
    return backup(f"s3: {{accessKeyId: a, secretAccessKey: {written}}}")


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "cluster.yaml").write_text(text)
        return load(tmp_path / "cluster.yaml")

    return read


@pytest.fixture
def problem(read):
    def problem(text):
        with pytest.raises(ClusterFileError) as raised:
            read(text)
        (problem,) = raised.value.problems
        assert problem.remedy
        return problem

    return problem


@pytest.mark.parametrize(
    "written",
    [
        "client.pem",
        {"file": "client.pem"},
        {"file": "~/client.pem"},
        {"env": "CLIENT_KEY"},
        CLIENT.private.strip(),
        CLIENT.private.replace("\n", " "),
        CLIENT.private.replace("\n", "\\n"),
        f"Bag Attributes\n  name: x\n{CLIENT.public}{CLIENT.private}",
    ],
    ids=["path", "file", "home", "env", "unended", "folded", "escaped", "combined"],
)
def test_every_way_to_give_a_key_records_the_same_text(read, tmp_path, monkeypatch, written):
    (tmp_path / "client.pem").write_text(CLIENT.private, "utf-16", newline="\r\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("CLIENT_KEY", CLIENT.private)
    spec = read(tls(key=written))
    assert spec.etcd.external.key == CLIENT.private
    assert ClusterSpec.model_validate_json(spec.model_dump_json()) == spec
    assert KEY_LINES[1].strip() not in repr(spec)
    dumped = spec.model_dump(mode="json")
    dumped["etcd"]["external"]["key"] = written
    SCHEMA.validate(dumped)


def test_a_certificate_keeps_its_chain_and_sheds_its_key(read):
    spec = read(tls(cert=CLIENT.private + CLIENT.public + AUTHORITY.public))
    assert spec.etcd.external.cert == CLIENT.public + AUTHORITY.public


def test_a_key_may_be_in_openssl_s_older_format(read):
    key = traditional(CLIENT.private, serialization.NoEncryption())
    assert read(tls(key=key)).etcd.external.key == key


def test_https_needs_no_client_certificate(read):
    assert read(tls(cert=None, key=None)).etcd.external.ca == AUTHORITY.public


@pytest.mark.parametrize("written", ["hunter2", "{env: S3_SECRET}", "{file: s3}"])
def test_a_secret_is_recorded_as_one_line_of_text(read, tmp_path, monkeypatch, written):
    (tmp_path / "s3").write_bytes(b"\xef\xbb\xbfhunter2\r\n")
    monkeypatch.setenv("S3_SECRET", "hunter2\n")
    spec = read(secret(written))
    assert spec.backup.s3.secret_access_key == "hunter2"
    assert "hunter2" not in repr(spec)


BAD_TLS = [
    ({"key": None}, "key", "`cert` needs `key`"),
    ({"cert": None}, "cert", "`key` needs `cert`"),
    ({"endpoints": ["http://e1"], "ca": None, "cert": None}, "key", "no TLS"),
    ({"key": AUTHORITY.private}, "key", "does not belong"),
    ({"key": samples.keys().service_account.private}, "key", "does not belong"),
    ({"cert": AUTHORITY.public + CLIENT.public}, "key", "before those of its issuers"),
    ({"key": pki.encrypted(CLIENT.private, b"x")}, "key", "encrypted"),
    ({"key": traditional(CLIENT.private, serialization.BestAvailableEncryption(b"x"))}, "key", "encrypted"),
    ({"key": CLIENT.public}, "key", "no private key"),
    ({"key": CLIENT.private + AUTHORITY.private}, "key", "more than one"),
    ({"key": "".join(KEY_LINES[:-1])}, "key", "END line"),
    ({"key": "".join(KEY_LINES[1:-1])}, "key", "not PEM"),
    ({"key": KEY_LINES[1]}, "key", "Cannot read the file"),
    ({"key": "".join(KEY_LINES[1:-1]).replace("\n", "") * 30}, "key", "Cannot read the file"),
    ({"key": base64.b64encode(CLIENT.private.encode()).decode()}, "key", "base64 -d"),
    ({"key": CLIENT.private.replace("\n", "\n>", 1)}, "key", "damaged"),
    ({"key": without_second_line(CLIENT.private)}, "key", "cannot be parsed"),
    ({"key": ["a"]}, "key", "single value"),
    ({"cert": CLIENT.private}, "cert", "no certificate"),
    ({"cert": without_second_line(CLIENT.public)}, "cert", "cannot be parsed"),
    ({"ca": AUTHORITY.public + without_second_line(CLIENT.public)}, "ca", "cannot be parsed"),
    ({"ca": AUTHORITY.public + CLIENT.public[:100]}, "ca", "END line"),
    ({"ca": "missing.crt"}, "ca", "No such file"),
    ({"ca": ""}, "ca", "empty"),
]


@pytest.mark.parametrize(("changes", "field", "words"), BAD_TLS, ids=[row[2] for row in BAD_TLS])
def test_a_bad_certificate_or_key_is_one_problem_that_shows_none_of_it(problem, changes, field, words):
    found = problem(tls(**changes))
    assert found.field == f"etcd.external.{field}"
    assert words in f"{found.message} {found.remedy}"
    assert KEY_LINES[1][:30] not in str(found)


@pytest.mark.parametrize(
    ("saved", "words"),
    [(b"\n", "empty"), (b"\x30\x82\xff", "not text"), (b"x" * 2**21, "too large"), (b"hunter2\nb\n", "line break")],
    ids=["empty", "binary", "large", "two lines"],
)
def test_a_file_that_holds_no_secret(problem, tmp_path, saved, words):
    (tmp_path / "s3").write_bytes(saved)
    assert words in problem(secret("{file: s3}")).message


def test_a_pipe_is_not_waited_for(problem, tmp_path):
    os.mkfifo(tmp_path / "s3")
    assert "not a regular file" in problem(secret("{file: s3}")).message


def test_a_variable_without_a_value_is_named(problem, monkeypatch):
    monkeypatch.setenv("S3_SECRET", "")
    assert "S3_SECRET is empty" in problem(secret("{env: S3_SECRET}")).message
    monkeypatch.delenv("S3_SECRET")
    assert "S3_SECRET is not set" in problem(secret("{env: S3_SECRET}")).message


@pytest.mark.parametrize(
    "text",
    [
        *map(secret, ("x,hunter2", "{hunter2}", "{hunter2: 1, hunter2: 2}", "[hunter2]", "*hunter2", "!hunter2 ")),
        *map(secret, ("{env: hunter2/x}", "{file: hunter2}", '"hunter2\\tx"')),
        backup("recipients: [AGE-SECRET-KEY-1hunter2]"),
        backup("to: 's3://id:hunter2@bucket'"),
        external("endpoints: ['https://root:hunter2@e1']"),
    ],
)
def test_no_message_repeats_a_secret(read, text):
    with pytest.raises(ClusterFileError) as raised:
        read(text)
    assert "hunter2" not in str(raised.value.problems)
