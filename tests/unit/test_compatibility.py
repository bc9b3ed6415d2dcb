"""The promises of docs/reference/compatibility.md, against what `scripts.freeze` kept of each release."""

import asyncio
import hashlib
import json
from pathlib import Path

import pytest

from keelwright import config
from keelwright.bundle.opened import LocalBundle
from keelwright.clients.etcd.key_file import KeyFileReader
from keelwright.cluster.backups import open_backup
from keelwright.hoststate import records
from keelwright.model.catalog.artifacts import Artifact
from keelwright.model.catalog.version_rules import default_etcd
from keelwright.model.spec.ssh import Ssh
from keelwright.model.state.backups import parse_last_backup
from keelwright.model.state.record import Identity
from keelwright.plan.operations.apply import ApplyRequest, desired_record
from keelwright.render.addons.storage import entry_in, package_in
from scripts.surface import breaks, surface
from tests.unit.bundle_samples import program_text


@pytest.fixture(params=sorted(Path(__file__).with_name("frozen").iterdir()), ids=lambda folder: folder.name)
def release(request):
    return request.param


def leaves(value, path=()):
    if not isinstance(value, dict | list):
        return {(path, value)}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {leaf for key, inner in items for leaf in leaves(inner, (*path, key))}


def test_nothing_that_a_release_offered_is_gone_and_nothing_new_is_required(release):
    assert breaks(set((release / "surface.txt").read_text().splitlines()), surface()) == []


def test_a_rename_and_a_new_demand_are_breaks_and_an_addition_is_none():
    frozen = {"command a: --x", "command a: needs --x"}
    assert breaks(frozen, {"command a: --x", "command a: --y", "command b: needs --z"}) == []
    renamed = {"command a: --y", "command a: needs --y"}
    assert breaks(frozen, renamed) == ["gone: command a: --x", "new: command a: needs --y"]


def test_the_record_opens_whole_and_its_cluster_file_is_no_change_to_it(release):
    sealed = records.decode((release / "record").read_text(), "cp1")
    lost = leaves(json.loads(sealed.body)) - leaves(sealed.record.model_dump(mode="json"))
    # A host's settings are no longer spelt out where it has none of its own.
    said_nothing = {("containerd", "managed"), *((name, None) for name in Ssh.model_json_schema()["properties"])}
    assert {(path[-1], value) for path, value in lost} <= said_nothing
    assert all({"hosts", "departed", "fenced"} & set(path) for path, _ in lost)
    assert desired_record(ApplyRequest(config.load(release / "cluster.yaml"), "later"), sealed.record) == sealed.record
    identity = Identity.model_validate_json((release / "identity.json").read_text())
    assert (identity.cluster_uid, identity.host_uid) == (sealed.record.cluster_uid, sealed.record.hosts["cp1"].uid)


def test_the_records_cluster_gets_the_default_etcd_after_its_next_kubernetes(release):
    record, file = records.decode((release / "record").read_text(), "cp1").record, config.load(release / "cluster.yaml")
    older = record.spec.model_copy(update={"etcd": record.spec.etcd.model_copy(update={"version": "3.4.23"})})
    record = record.model_copy(update={"spec": older})
    file = file.model_copy(update={"etcd": file.etcd.model_copy(update={"version": None})})
    assert desired_record(ApplyRequest(file, "later"), record) == record
    file = file.model_copy(update={"kubernetes": file.kubernetes.model_copy(update={"version": "1.34.99"})})
    first, *_, last = desired_record(ApplyRequest(file, "later"), record).journal.upgrade.hops
    assert (first.new, last.new) == ("1.34.99", default_etcd("1.34.99", older.artifacts.source))


def test_the_backup_and_the_hints_of_its_control_plane_node_open(release):
    async def read():
        backup = await open_backup(str(release / "backup.tar.zst.age"), [release / "age-identity.txt"], None, None)
        return backup, b"".join([chunk async for chunk in backup.snapshot()])

    backup, snapshot = asyncio.run(read())
    assert hashlib.sha256(snapshot).hexdigest() == backup.snapshot_sha256
    assert f"k8s:enc:secretbox:v1:{backup.record.keys.encryption[0].name}:".encode() in snapshot
    assert parse_last_backup((release / "last-backup").read_text()).good.time == backup.taken
    assert records.decode_state_replicas((release / "keepers.json").read_text()) == backup.record.spec.control_planes


def test_the_export_opens(release):
    with (release / "registry.keys").open("rb") as file:
        reader = KeyFileReader(file, Path("registry.keys"))
        lease, *keys = reader.records()
    assert (reader.prefix, reader.revision, lease.id, lease.seconds_left) == (b"/registry/", 7, 5, 60)
    found = [(each.key, each.value, each.lease) for each in keys]
    assert found == [(b"/registry/events/a", b"\0leased", 5), (b"/registry/pods/b", b"plain", 0)]


def test_the_bundle_opens(release, tmp_path):
    kubectl = Artifact("kubectl", "1.34.3")
    asyncio.run(LocalBundle(release / "bundle.tar", lambda _: None).unpack(kubectl, tmp_path))
    assert (tmp_path / "kubectl").read_bytes() == program_text(kubectl, "kubectl", 100)


def test_the_addons_objects_open(release):
    config_map, *secrets = json.loads((release / "addon.json").read_text())
    assert leaves(json.loads(config_map["data"]["entry"])) <= leaves(entry_in(config_map).model_dump(mode="json"))
    package = package_in(secrets)
    assert (package.chart_files, package.values) == ({"Chart.yaml": "bmFtZTogYXBw"}, {"a": 1})
