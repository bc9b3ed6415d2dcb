"""Backups, with the real script on a real sshd, and real etcd, age, rclone and S3."""

import asyncio
import base64
import hashlib
import io
import json
import random
import shlex
import socket
import stat
import subprocess
import tarfile
from contextlib import AsyncExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from pyrage import x25519
from ruamel.yaml import YAML
from typer.testing import CliRunner

from keelwright.artifacts import default_cache_folder
from keelwright.cli import app
from keelwright.cluster.backups import Backups, open_backup
from keelwright.errors import InputError, KeelwrightError, RefusedError
from keelwright.fleet import Fleet
from keelwright.model import paths
from keelwright.model.reports.events import Note, ignore
from keelwright.model.spec.cluster import ClusterSpec
from keelwright.model.state.backups import DEFAULT_FOLDER, BackupName, series_of
from keelwright.providers.existing import ExistingMachines
from keelwright.render.components import backup
from keelwright.render.components.backup_script import WORK, rclone_environment
from keelwright.render.context import RenderContext
from tests.contract.backup_node import (
    AGE,
    ETCD,
    NEW_RCLONE,
    OLD_ETCD,
    RCLONE,
    BackupNode,
    running_etcd,
    stored_secret,
    unpack_programs,
)
from tests.contract.s3_front import running_front
from tests.contract.s3_server import BUCKET, KEY_ID, SECRET, running_s3
from tests.contract.sshd import running_sshd, until

AWKWARD = 'it\'s a "$(echo b)" `c` %s;é\\n'
KEY = x25519.Identity.generate()
RECIPIENTS = [str(KEY.to_public())]
# Several of age's chunks and zstd's blocks.
BULK = random.Random(1).randbytes(400_000)


@pytest.fixture(autouse=True)
def _bare_environment(monkeypatch):
    for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN", "ENDPOINT_URL", "REGION"):
        monkeypatch.delenv(f"AWS_{name}", raising=False)
    monkeypatch.delenv("KEELWRIGHT_AGE_IDENTITY", raising=False)


@pytest.fixture(scope="module")
def binaries(tmp_path_factory):
    return unpack_programs(tmp_path_factory.mktemp("programs"))


@pytest.fixture(scope="module")
def etcd(binaries, tmp_path_factory):
    with running_etcd(binaries / "etcd" / ETCD.version, tmp_path_factory.mktemp("etcd"), "https") as member:
        member.ctl("put", "/registry/secrets/shop/password", stdin=stored_secret())
        member.ctl("put", "/registry/configmaps/shop/bulk", stdin=BULK)
        yield member


# It takes no write in its first 15 s, so it starts first and its tests come last.
@pytest.fixture(scope="module", autouse=True)
def s3(tmp_path_factory):
    with running_s3(tmp_path_factory.mktemp("s3") / "log") as server:
        yield server


@pytest.fixture(scope="module")
def identity(tmp_path_factory):
    path = tmp_path_factory.mktemp("age") / "key.txt"
    path.write_text(f"# public key: {RECIPIENTS[0]}\n{KEY}\n")
    return path


@pytest.fixture
def control_plane(host, binaries):
    return BackupNode(host, binaries)


@pytest.fixture
def second_node(other_host, binaries):
    return BackupNode(other_host, binaries, "cp2")


@pytest.fixture(scope="module")
def samples(etcd, binaries, tmp_path_factory):
    """The bytes of a plain backup and of an encrypted one."""
    made = {}
    with running_sshd(tmp_path_factory.mktemp("sshd")) as server:
        control_plane = BackupNode(server, binaries)
        for kind, settings in {"plain": {}, "encrypted": {"recipients": RECIPIENTS}}.items():
            control_plane.found(etcd, settings)
            made[kind] = control_plane.file_at(control_plane.back_up()).read_bytes()
    return made


@pytest.fixture
def closed_url():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield f"https://127.0.0.1:{closed.getsockname()[1]}"


def opened(location, identities=(), spec=None):
    """The backup, and its snapshot."""

    async def read():
        async with AsyncExitStack() as stack:
            if fleet := spec and Fleet(ExistingMachines(spec, Path(), ignore)):
                stack.push_async_callback(fleet.close)
            found = await open_backup(str(location), identities, spec, fleet)
            return found, b"".join([chunk async for chunk in found.snapshot()])

    return asyncio.run(read())


def members_of(archive: bytes) -> dict[str, bytes]:
    plain = subprocess.run(["zstd", "-dc"], input=archive, capture_output=True, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(plain)) as tar:
        return {entry.name: tar.extractfile(entry).read() for entry in tar}


def packed(members: dict[str, bytes], path: Path) -> Path:
    plain = io.BytesIO()
    with tarfile.open(fileobj=plain, mode="w") as tar:
        for name, content in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
    subprocess.run(["zstd", "-qfo", path], input=plain.getvalue(), check=True)
    return path


def with_manifest(members, **fields):
    return members | {"manifest.json": json.dumps(json.loads(members["manifest.json"]) | fields).encode()}


def name_of(location: str) -> str:
    return location.rpartition("/")[2]


def names_in(folder: Path) -> list[str]:
    return sorted(path.name for path in folder.iterdir())


def bystanders(record) -> tuple[list[str], str]:
    """Files that pruning must leave, and one that it must take: the partial file of a writer long dead."""
    series, now = series_of(record), datetime.now(UTC)
    old = BackupName(series, now - timedelta(days=3), encrypted=False)
    kept = [
        "notes.txt",
        f"{old}.copy",
        f"x{old}",
        str(BackupName("prod-00000000", old.taken, encrypted=False)),
        str(BackupName(series, now - timedelta(minutes=5), encrypted=True, partial=True)),
        str(BackupName(series, now + timedelta(days=3), encrypted=False)),
    ]
    return kept, f"{old}.partial"


def test_a_host_sends_no_faster_than_its_backup_is_read(host):
    script = "echo begun; for n in $(seq 48); do head -c 1048576 /dev/zero; echo $n >>/run/sent; done"

    async def read_slowly():
        received = lead = 0
        async with host.login() as shell, shell.converse(script, "send") as sender:
            await sender.read_line()
            while chunk := await sender.read_bytes():
                received += len(chunk)
                await asyncio.sleep(0.05)
                if host.path("/run/sent").exists():
                    lead = max(lead, len(host.path("/run/sent").read_text().split()) - (received >> 20))
        return received >> 20, lead

    megabytes, lead = asyncio.run(read_slowly())
    assert megabytes == 48 and lead <= 12


def test_a_control_plane_nodes_backup_opens_with_plain_tools_and_in_python(control_plane, etcd):
    record = control_plane.found(etcd, verify={"commands": [f"echo {AWKWARD} {{[,:]}}\n"]})
    log = {f"{paths.STATE}/history/{record.cluster_uid}/kubeconfigs/a": "on disk"}
    log[f"{paths.RUN}/history/{record.cluster_uid}/runs/b"] = "in memory"
    for path, text in (*log.items(), (f"{paths.STATE}/history/another/runs/c", "of another cluster")):
        control_plane.server.put(path, text)
    before = datetime.now(UTC) - timedelta(milliseconds=1)
    location = control_plane.back_up()
    assert location.startswith(f"host://cp1{DEFAULT_FOLDER}/prod-")
    file = control_plane.file_at(location)
    assert (stat.S_IMODE(file.stat().st_mode), names_in(file.parent)) == (0o600, [file.name])
    assert not control_plane.server.path(WORK).exists()

    members = members_of(file.read_bytes())
    assert list(members) == ["manifest.json", "record", "cluster.yaml", "snapshot.db", "history.jsonl"]
    assert members["record"] == control_plane.server.path(paths.RECORD).read_bytes()
    assert ClusterSpec.model_validate(YAML().load(members["cluster.yaml"])) == record.spec
    manifest = json.loads(members["manifest.json"])
    expected = {"format": 2, "clusterName": "prod", "clusterUid": record.cluster_uid, "kubernetesVersion": "1.34.3"}
    assert {key: manifest[key] for key in expected} == expected

    found, snapshot = opened(location, spec=control_plane.spec)
    assert (found.record, found.location, found.etcd_version, found.revision) == (record, location, ETCD.version, 3)
    assert (snapshot, found.snapshot_bytes) == (members["snapshot.db"], len(snapshot))
    assert found.snapshot_sha256 == hashlib.sha256(snapshot).hexdigest()
    assert found.history == tuple(log.values())
    assert before <= found.taken <= datetime.now(UTC)
    assert (control_plane.last_backup.good.time, control_plane.last_backup.good.location) == (found.taken, location)


def test_what_age_encrypts_on_a_control_plane_node_python_opens_and_the_other_way_round(
    control_plane, etcd, binaries, identity, tmp_path
):
    record = control_plane.found(etcd, {"recipients": RECIPIENTS})
    by_node = control_plane.back_up(f"/var/lib/{AWKWARD}")
    assert by_node.startswith(f"host://cp1/var/lib/{AWKWARD}/") and by_node.endswith(".age")
    assert control_plane.last_backup.good.location == by_node
    assert opened(by_node, [identity], control_plane.spec)[0].record == record

    created = asyncio.run(control_plane.backups.create(str(tmp_path / AWKWARD)))
    command = [binaries / "age" / AGE.version / "age", "-d", "-i", identity, created.location]
    members = members_of(subprocess.run(command, capture_output=True, check=True).stdout)
    assert members["snapshot.db"] == opened(created.location, [identity])[1]
    assert (created.encrypted, created.bytes) == (True, Path(created.location).stat().st_size)
    assert control_plane.last_backup.good.location == created.location

    beside = asyncio.run(control_plane.backups.create(f"host://cp1/var/lib/{AWKWARD}", keep=1))
    assert (beside.pruned, names_in(control_plane.file_at(by_node).parent)) == (
        (by_node,),
        [name_of(beside.location)],
    )


# A program, what stands in for it, and the complaint. Each spoils another stage.
FAULTS = [
    ("stat", 'if [ "$3" = "%a * %S" ]; then echo "9 * 4096"; else exec $real "$@"; fi', "MB free, and a backup needs"),
    ("head", 'if [ "$2" = -32 ]; then echo other; else exec $real "$@"; fi', "does not match its checksum"),
    ("tar", '$real "$@" | head -c 200000; echo "tar: read error" >&2; exit 2', "tar: read error"),
    ("zstd", '$real "$@" | head -c 9000; echo "zstd: no memory" >&2; exit 1', "zstd: no memory"),
]
LYING_DISK = 'case $1 in *.partial) truncate --size=-1 "$1" ;; esac'


@pytest.mark.parametrize("route", ["node", "workstation"])
def test_failed_backups_never_push_out_a_good_one(control_plane, etcd, route):
    def back_up():
        return control_plane.back_up() if route == "node" else asyncio.run(control_plane.backups.create()).location

    record = control_plane.found(etcd, {"to": "/var/lib/backups", "unencrypted": True, "keep": 2})
    folder = control_plane.server.path("/var/lib/backups")
    kept, abandoned = bystanders(record)
    for name in (*kept, abandoned):
        control_plane.server.put(f"/var/lib/backups/{name}", "")
    good = back_up()
    for binary, script, error_text in (*FAULTS, ("sync", LYING_DISK, "as it was written")):
        fault = control_plane.wrap(binary, script)
        with pytest.raises(KeelwrightError, match=error_text):
            back_up()
        fault.unlink()
        assert names_in(folder) == sorted([*kept, name_of(good)])
        assert not control_plane.server.path(WORK).exists()
        assert control_plane.last_backup.good.location == good
        assert route != "node" or error_text in control_plane.last_backup.failure.cause
    assert opened(good, spec=control_plane.spec)[0].record == record

    later = [name_of(back_up()) for _ in range(2)]
    assert names_in(folder) == sorted([*kept, *later])
    assert control_plane.last_backup.failure is None


@pytest.mark.parametrize("route", ["node", "workstation"])
def test_backups_whose_stamps_have_nine_digits_are_listed_and_pruned(control_plane, etcd, route):
    series = series_of(control_plane.found(etcd, {"to": "/var/lib/backups", "unencrypted": True, "keep": 2}))
    older, old = (f"{series}-2020010{day}T000000.123456789Z.tar.zst" for day in (1, 2))
    for name in (older, old):
        control_plane.server.put(f"/var/lib/backups/{name}", "")
    assert [name_of(each.location) for each in asyncio.run(control_plane.backups.list()).backups] == [old, older]
    new = control_plane.back_up() if route == "node" else asyncio.run(control_plane.backups.create()).location
    assert names_in(control_plane.server.path("/var/lib/backups")) == [old, name_of(new)]
    assert BackupName.parse(name_of(new)).more_digits == ""


def test_a_backup_and_a_note_with_nine_digits_open(control_plane, etcd):
    control_plane.found(etcd)
    control_plane.wrap("sed", 'case $1 in *1Z/) exec "$real" "s/$/Z/" ;; esac; exec "$real" "$@"')
    location = control_plane.back_up()
    assert len(BackupName.parse(name_of(location)).more_digits) == 6
    assert opened(location, spec=control_plane.spec)[0].taken == control_plane.last_backup.good.time


def test_another_folder_is_pruned_only_on_request(control_plane, etcd, tmp_path):
    control_plane.found(etcd, {"to": "/var/lib/backups", "unencrypted": True, "keep": 1})
    backups, folder = control_plane.backups, tmp_path / "new" / "folder"
    first, second = (asyncio.run(backups.create(str(folder), unencrypted=True)) for _ in range(2))
    listing = asyncio.run(Backups().list(str(folder)))
    assert [each.location for each in listing.backups] == [second.location, first.location]
    assert stat.S_IMODE(Path(first.location).stat().st_mode) == 0o600
    assert any(isinstance(note, Note) and "not encrypted" in note.text for note in control_plane.events)
    third = asyncio.run(backups.create(str(folder), keep=1, unencrypted=True))
    assert (third.pruned, names_in(folder)) == ((first.location, second.location), [name_of(third.location)])


def test_a_control_plane_node_that_cannot_is_passed_over(control_plane, second_node, etcd):
    control_plane.found(etcd, {"to": "/var/lib/backups", "unencrypted": True}, others=[second_node])
    control_plane.server.path(paths.unpacked(ETCD)).unlink()
    created = asyncio.run(control_plane.backups.create())
    assert created.location.startswith("host://cp2/var/lib/backups/")
    control_plane.server.power_off()
    listing = asyncio.run(control_plane.backups.list())
    assert [each.location for each in listing.backups] == [created.location]
    assert [each.host for each in listing.unreachable] == ["cp1"]


def test_a_dead_member_is_passed_over_and_a_damaged_record_is_not_saved(control_plane, etcd, closed_url):
    control_plane.found(etcd, endpoints=[closed_url, etcd.url])
    assert control_plane.file_at(control_plane.back_up()).exists()
    control_plane.found(etcd, endpoints=[closed_url])
    with pytest.raises(KeelwrightError, match=f"no etcd member gave a snapshot; {closed_url}: "):
        control_plane.back_up()
    control_plane.found(etcd)
    copy = control_plane.server.path(paths.RECORD)
    copy.write_text(copy.read_text().replace('"generation":1', '"generation":2'))
    with pytest.raises(KeelwrightError, match="record is damaged"):
        control_plane.back_up()


def test_verify_restores_and_decrypts_a_secret(samples, identity, tmp_path, monkeypatch):
    (tmp_path / "b").write_bytes(samples["encrypted"])
    monkeypatch.setenv("KEELWRIGHT_AGE_IDENTITY", str(identity))
    monkeypatch.setenv("ETCDCTL_ENDPOINTS", "unix://elsewhere:1")
    found = asyncio.run(Backups().verify(str(tmp_path / "b")))
    assert (found.cluster, found.revision, found.keys, found.secrets) == ("prod", 3, 2, 1)
    assert (found.decrypted_secret, found.caveat) == ("shop/password", None)
    assert not (default_cache_folder() / "scratch/verify").exists()


def test_a_full_old_etcd_without_tls_is_saved_and_verify_says_what_it_could_not_prove(
    control_plane, binaries, tmp_path
):
    def verified():
        return asyncio.run(control_plane.backups.verify(control_plane.back_up()))

    with running_etcd(binaries / "etcd" / OLD_ETCD.version, tmp_path, "http", "--quota-backend-bytes=600000") as old:
        control_plane.found(old)
        control_plane.server.path(paths.current("etcd")).symlink_to(OLD_ETCD.version)
        control_plane.server.path(paths.unpacked(ETCD)).unlink()
        old.ctl("put", "a", "b")
        found = verified()
        assert (found.etcd_version, found.secrets, found.decrypted_secret) == (OLD_ETCD.version, 0, None)
        assert "held no Secret" in found.caveat

        old.ctl("put", "/registry/secrets/a/b", stdin=stored_secret(base64.b64encode(bytes(32)).decode()))
        old.ctl("put", "too-much", stdin=2 * BULK, check=False)
        assert b"NOSPACE" in old.ctl("alarm", "list").stdout
        with pytest.raises(KeelwrightError, match="none of its encryption keys opens the Secret a/b"):
            verified()


def test_verify_fails_a_snapshot_that_only_etcd_can_tell_is_bad(samples, tmp_path):
    members = members_of(samples["plain"])
    members["snapshot.db"] = bad = members["snapshot.db"].replace(BULK[:99], bytes(99))
    files = json.loads(members["manifest.json"])["files"]
    files["snapshot.db"]["sha256"] = hashlib.sha256(bad).hexdigest()
    with pytest.raises(KeelwrightError, match=r"does not restore: .*sha256"):
        asyncio.run(Backups().verify(str(packed(with_manifest(members, files=files), tmp_path / "b"))))


def test_verify_says_where_it_cannot_run_etcd(samples, tmp_path, monkeypatch):
    (tmp_path / "b").write_bytes(samples["plain"])
    monkeypatch.setattr("platform.system", lambda: "Darwin")
    with pytest.raises(KeelwrightError, match=r"cannot run a scratch etcd: .* Darwin"):
        asyncio.run(Backups().verify(str(tmp_path / "b")))


@pytest.mark.parametrize("kind", ["plain", "encrypted"])
def test_a_truncated_or_altered_backup_is_refused(samples, identity, tmp_path, kind):
    whole, dice, file = samples[kind], random.Random(kind), tmp_path / "b"
    size = len(whole)
    places = [
        0,
        3,
        30,
        200,
        size - 17,
        size - 4,
        size - 1,
        *dice.sample(range(size), 25),
        *dice.sample(range(8, 3000), 15),
    ]
    spoilt = [whole[:place] for place in places] + [whole + b"more", whole + whole]
    spoilt += [whole[:at] + bytes([whole[at] ^ 0xFF]) + whole[at + 1 :] for at in places]
    for content in spoilt:
        file.write_bytes(content)
        with pytest.raises((RefusedError, InputError), match=r"is damaged|No key in"):
            opened(file, [identity])


@pytest.mark.parametrize(
    ("change", "error_text"),
    [
        (lambda all_: all_ | {"snapshot.db": all_["snapshot.db"][:-1]}, "snapshot.db does not match"),
        (lambda all_: all_ | {"record": all_["record"].replace(b"prod", b"test")}, "record does not match"),
        (lambda all_: all_ | {"cluster.yaml": b""}, "cluster.yaml does not match"),
        (lambda all_: all_ | {"history.jsonl": b"{}"}, "history.jsonl does not match"),
        (lambda all_: all_ | {"more": b""}, "holds more"),
        (lambda all_: all_ | {"manifest.json": b"[]"}, "manifest.json cannot be read"),
        (lambda all_: dict(list(all_.items())[:3]), "snapshot.db is not where it belongs"),
        (lambda all_: with_manifest(all_, clusterUid="other"), "of another cluster"),
        (lambda all_: {"manifest.json": b'{"format": 3}', "new": b""}, "has format 3"),
    ],
)
def test_a_repacked_or_newer_backup_is_refused(samples, tmp_path, change, error_text):
    with pytest.raises(RefusedError, match=error_text):
        opened(packed(change(members_of(samples["plain"])), tmp_path / "b"))


def test_a_backup_of_format_1_opens_and_restores_without_a_history(samples, tmp_path):
    members = members_of(samples["plain"])
    files = json.loads(members["manifest.json"])["files"]
    del members["history.jsonl"], files["history.jsonl"]
    file = packed(with_manifest(members, format=1, files=files), tmp_path / "b")
    found, snapshot = opened(file)
    assert (snapshot, found.history) == (members["snapshot.db"], ())
    assert asyncio.run(Backups().verify(str(file))).decrypted_secret


def test_a_backup_that_changes_after_it_was_opened_fails_its_stream(samples, identity, tmp_path):
    async def swap_and_stream():
        found = await open_backup(str(tmp_path / "b"), [identity], None, None)
        abandoned = found.snapshot()
        assert await anext(abandoned)
        await abandoned.aclose()
        (tmp_path / "b").write_bytes(samples["plain"])
        async for _ in found.snapshot():
            pass

    (tmp_path / "b").write_bytes(samples["encrypted"])
    with pytest.raises(RefusedError, match="has changed since"):
        asyncio.run(swap_and_stream())


def test_only_a_right_identity_opens_it(samples, identity, tmp_path):
    file, other, junk = tmp_path / "b", tmp_path / "other", tmp_path / "junk"
    file.write_bytes(samples["encrypted"])
    other.write_text(str(x25519.Identity.generate()))
    junk.write_text(str(KEY)[:-1])
    for identities, error_text in [
        ([], "is encrypted"),
        ([other], "No key in"),
        ([junk], "is not an age identity"),
        ([file], "is not an age identity"),
        ([tmp_path / "gone"], "Cannot read"),
        ([Path(str(KEY))], "in place of"),
    ]:
        with pytest.raises(InputError, match=error_text) as caught:
            opened(file, identities)
        assert "AGE-SECRET-KEY" not in caught.value.message
    assert opened(file, [other, identity])[0].revision == 3


def test_the_commands_print_json_and_need_the_file_only_for_hosts(control_plane, etcd, tmp_path, monkeypatch):
    def run(*words, status=0):
        result = CliRunner().invoke(app, ["backup", *words], catch_exceptions=False)
        assert result.exit_code == status, result.stderr
        return json.loads(result.stdout) if "json" in words else result.stdout + result.stderr

    monkeypatch.chdir(tmp_path)
    control_plane.found(etcd)
    head = {"apiVersion": "keelwright/v1", "kind": "Cluster", "name": "prod", "kubernetes": {"version": "1.34.3"}}
    Path("prod.yaml").write_text(
        json.dumps(head | {"hosts": [control_plane.as_host | {"roles": ["control-plane", "etcd"]}]})
    )
    location = run("create", "-f", "prod.yaml", "--to", "here", "--unencrypted", "-o", "json")["location"]
    assert Path(location).parent == tmp_path / "here"
    for place in (["here"], ["--from", "here"], ["--to", "here"]):
        assert [each["location"] for each in run("list", *place, "-o", "json")["backups"]] == [location]
    assert location in run("list", "here")
    assert "The Secret shop/password was decrypted" in run("verify", location)
    assert run("list", "-f", "prod.yaml", "-o", "json") == {"backups": [], "unreachable": []}
    for words, error_text in [
        ("create -f prod.yaml --to here", "or pass --unencrypted"),
        ("create -f prod.yaml --to host://cp1/var/lib/b", "or pass --unencrypted"),
        ("create -f prod.yaml --to here --recipient gone.pub", "--recipient: This is neither"),
        ("create -f prod.yaml --to here --keep 0", "would leave no backup"),
        ("create -f prod.yaml --to gs://bucket", "is not a location"),
        ("create -f prod.yaml --to host://cp9/b --unencrypted", "has no host cp9"),
        ("verify -f prod.yaml host://cp1/gone", "There is no backup at"),
        ("verify host://cp1/b", "cluster.yaml does not exist"),
        ("verify here", "There is no backup at"),
        ("list gone", "is not a folder"),
    ]:
        assert error_text in run(*words.split(), status=2)
    assert "Not a directory" in run("create", "-f", "prod.yaml", "--to", "prod.yaml/b", "--unencrypted", status=1)
    assert "is no backup" in run("verify", "prod.yaml", status=3)


@pytest.mark.parametrize("rclone", [RCLONE, NEW_RCLONE], ids=str)
def test_what_rclone_stores_python_reads_and_each_prunes_the_others(
    control_plane, binaries, etcd, s3, identity, rclone
):
    (link := control_plane.server.path(paths.unpacked(RCLONE))).unlink()
    link.symlink_to(binaries / rclone.name / rclone.version)
    # This server takes a backslash for a slash.
    prefix = f"{rclone.version}/{AWKWARD}".replace("\\", "")
    to = f"s3://{BUCKET}/{prefix}/"
    record = control_plane.found(etcd, {"recipients": RECIPIENTS, "s3": s3.settings})
    kept, abandoned = bystanders(record)
    kept.append(f"deeper/{abandoned.removesuffix('.partial')}")
    for name in (*kept, abandoned):
        s3.store.put(f"{prefix}/{name}", b"not ours to judge")

    first = control_plane.back_up(to)
    assert first == f"s3://{BUCKET}/{prefix}/{name_of(first)}"
    assert opened(first, [identity], control_plane.spec)[0].record == record
    second = asyncio.run(control_plane.backups.create(to, keep=2)).location
    assert s3.names(prefix) == sorted([*kept, name_of(first), name_of(second)])
    fetch = [f"{paths.unpacked(RCLONE)}/rclone", "--config=/dev/null", "cat", second.replace("s3://", ":s3:")]
    printed = control_plane.server.run(f"{rclone_environment(record.spec.backup.s3)}{shlex.join(fetch)} | sha256sum")
    assert printed.split()[0] == hashlib.sha256(s3.store.get(f"{prefix}/{name_of(second)}").bytes()).hexdigest()

    third = asyncio.run(control_plane.backups.create(to, keep=2))
    assert third.pruned == (first,)
    fourth = control_plane.back_up(to)
    assert s3.names(prefix) == sorted([*kept, name_of(third.location), name_of(fourth)])
    listed = [each.location for each in asyncio.run(control_plane.backups.list(to)).backups]
    assert listed[1:3] == [fourth, third.location] and len(listed) == 5


def test_a_bucket_gets_one_backup_a_period_whichever_control_plane_node_is_dead(control_plane, second_node, etcd, s3):
    settings = {"to": f"s3://{BUCKET}/turns", "schedule": "daily", "recipients": RECIPIENTS, "s3": s3.settings}
    render_context = RenderContext(control_plane.found(etcd, settings, others=[second_node]))
    for each in (control_plane, second_node):
        for file in backup.backup_schedule(render_context, each.host).files:
            assert file.secret or not any(word in file.content for word in (KEY_ID, "s3cr3t"))
            each.server.put(file.path, file.content, file.mode)

    # The second one's turn comes when the first has ended.
    waiting = second_node.wrap("sleep", ": >/run/waits; until [ -e /run/turn ]; do $real 0.1; done")

    async def both():
        async with control_plane.server.login() as one, second_node.server.login("cp2") as two:
            second = asyncio.create_task(two.run(f"sh {backup.SCRIPT}", "back up"))
            await until(second_node.server.path("/run/waits").exists)
            first = await one.run(f"sh {backup.SCRIPT}", "back up")
            second_node.server.put("/run/turn", "")
            return first, await second

    by_first, by_second = asyncio.run(both())
    assert by_first == by_second == f"s3://{BUCKET}/turns/{s3.names('turns')[0]}\n" and len(s3.names("turns")) == 1
    assert second_node.last_backup == control_plane.last_backup

    waiting.unlink()
    stale = BackupName(series_of(render_context.record), datetime.now(UTC) - timedelta(days=1), encrypted=True)
    s3.store.put(f"alone/{stale}", b"yesterday's")
    alone = second_node.back_up(f"s3://{BUCKET}/alone", rank=1, turn_seconds=0)
    assert s3.names("alone") == [str(stale), name_of(alone)]


def test_the_files_own_bucket_is_reached_by_its_own_key_and_pruned(control_plane, etcd, s3, closed_url, monkeypatch):
    to = f"s3://{BUCKET}/own"
    control_plane.found(etcd, {"to": to, "keep": 1, "recipients": RECIPIENTS, "s3": s3.settings})
    with monkeypatch.context() as misleading:
        misleading.setenv("AWS_ENDPOINT_URL_S3", closed_url)
        misleading.setenv("AWS_SESSION_TOKEN", "of-another-account")
        first, second = asyncio.run(control_plane.backups.create()), asyncio.run(control_plane.backups.create(f"{to}/"))
    assert second.pruned == (first.location,)
    control_plane.wrap("zstd", FAULTS[-1][1])
    for back_up in (control_plane.back_up, lambda: asyncio.run(control_plane.backups.create())):
        with pytest.raises(KeelwrightError, match="no memory"):
            back_up()
        assert s3.names("own") == [name_of(second.location)]


def test_a_locked_bucket_with_kms_gets_each_backup_once(control_plane, etcd, s3):
    """tests/long/test_buckets.py has each rule by itself, and many more."""
    with running_front(s3, has_kms=True, is_versioned=True, has_default_retention=True) as front:
        settings = {"to": f"s3://{BUCKET}/locked", "keep": 1, "recipients": RECIPIENTS, "s3": front.settings}
        control_plane.found(etcd, settings)
        first, second = control_plane.back_up(), asyncio.run(control_plane.backups.create()).location
    assert [f"s3://{BUCKET}/{key}" for key in front.versions] == [first, second]
    assert s3.names("locked") == [name_of(second)]


def test_s3_needs_recipients_credentials_and_a_bucket(control_plane, etcd, s3, identity, monkeypatch):
    def create(bucket=BUCKET):
        return asyncio.run(control_plane.backups.create(f"s3://{bucket}"))

    control_plane.found(etcd, {"s3": s3.settings})
    with pytest.raises(InputError, match="unencrypted"):
        create()
    control_plane.found(etcd, {"recipients": RECIPIENTS})
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3.endpoint)
    with pytest.raises(InputError, match="no credentials"):
        create()
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEY_ID)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(KeelwrightError, match=r"Cannot list s3://backups/ at .*: SignatureDoesNotMatch\.$"):
        create()
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    with pytest.raises(KeelwrightError, match="NoSuchBucket"):
        create("other")
    assert opened(create().location, [identity])[0].record == control_plane.record
    with pytest.raises(InputError, match="There is no backup at s3://backups/gone"):
        opened(f"s3://{BUCKET}/gone")

    wrong = s3.settings | {"secretAccessKey": "wrong"}
    control_plane.found(etcd, {"to": f"s3://{BUCKET}/denied", "recipients": RECIPIENTS, "s3": wrong})
    with pytest.raises(KeelwrightError, match=r"could not list s3://backups/denied: .*SignatureDoesNotMatch"):
        control_plane.back_up()
