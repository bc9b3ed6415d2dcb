"""What keeps backups safe when the file says little: encryption, bounds, and the checks of members and keys."""

import asyncio
import base64
import json
import subprocess

import pytest

from keelwright.errors import InputError, KeelwrightError
from keelwright.hoststate import records
from keelwright.model import paths
from keelwright.model.state.backups import DEFAULT_FOLDER, series_of
from keelwright.model.state.record import seal
from keelwright.plan.recording import with_journal
from keelwright.render.components.backup import backup_schedule
from keelwright.render.context import RenderContext
from tests.contract.backup_node import ETCD, BackupNode, running_etcd, stored_secret, unpack_programs
from tests.contract.sshd import new_key


@pytest.fixture(scope="module")
def binaries(tmp_path_factory):
    return unpack_programs(tmp_path_factory.mktemp("programs"))


@pytest.fixture
def start_etcd(binaries, tmp_path_factory):
    return lambda: running_etcd(binaries / "etcd" / ETCD.version, tmp_path_factory.mktemp("etcd"), "http")


@pytest.fixture
def control_plane(host, binaries):
    return BackupNode(host, binaries)


def test_ssh_keys_open_what_a_host_and_the_workstation_encrypt(control_plane, start_etcd, tmp_path):
    in_file = new_key(tmp_path / "one")
    new_key(tmp_path / "two", "rsa")
    with start_etcd() as etcd:
        control_plane.found(etcd, {"recipients": [f"{in_file} ada@laptop"]})
        by_host = control_plane.back_up()
        created = asyncio.run(control_plane.backups.create(str(tmp_path / "b"), recipients=[str(tmp_path / "two.pub")]))
    for location, key in ((by_host, "one"), (created.location, "two")):
        assert location.endswith(".age")
        assert asyncio.run(control_plane.backups.verify(location, [tmp_path / key])).cluster == "prod"
    subprocess.run(["ssh-keygen", "-qp", "-N", "a passphrase", "-f", tmp_path / "one"], check=True)
    with pytest.raises(InputError, match="is not an age identity"):
        asyncio.run(control_plane.backups.verify(created.location, [tmp_path / "one"]))
    with pytest.raises(InputError, match="This is a private key"):
        asyncio.run(control_plane.backups.create(recipients=[str(tmp_path / "two")]))


def test_an_unencrypted_backup_stays_in_the_state_folder(control_plane, start_etcd):
    with start_etcd() as etcd:
        record = control_plane.found(etcd, {"to": "/var/lib/elsewhere"})
        start_timer = backup_schedule(RenderContext(record), control_plane.host).files[0]
        control_plane.wrap("systemctl", '[ "$1" = --no-block ] || { shift; printf "inactive\\n%.0s" "$@"; exit 3; }')
        control_plane.server.run(start_timer.content)
        since = control_plane.last_backup.scheduled_since
        location = control_plane.back_up()
        with pytest.raises(InputError, match="would reach /var/lib/elsewhere unencrypted"):
            asyncio.run(control_plane.backups.create())
    assert (
        location.startswith(f"host://cp1{DEFAULT_FOLDER}/")
        and not control_plane.server.path("/var/lib/elsewhere").exists()
    )
    assert [each.location for each in asyncio.run(control_plane.backups.list()).backups] == [location]
    assert since and control_plane.last_backup.scheduled_since == since


def test_default_backups_give_way_on_a_small_disk_but_not_the_one_that_an_upgrade_took(control_plane, start_etcd):
    with start_etcd() as etcd:
        control_plane.server.run(f"mkdir -p {paths.STATE}; mount -n -t tmpfs -o size=1g tmpfs {paths.STATE}")
        record = control_plane.found(etcd)
        old = [f"{series_of(record)}-2020010{day}T000000.000Z.tar.zst" for day in range(1, 5)]
        for name in old:
            control_plane.server.put(f"{DEFAULT_FOLDER}/{name}", "")
        upgraded = with_journal(record, backup=f"host://cp1{DEFAULT_FOLDER}/{old[0]}")
        control_plane.server.put(paths.RECORD, records.encode(seal(upgraded, None, 1)))
        new = control_plane.file_at(control_plane.back_up())
    assert sorted(path.name for path in new.parent.iterdir()) == [old[0], old[3], new.name]


def test_no_backup_is_taken_from_a_member_whose_data_differs(control_plane, start_etcd):
    """Three etcd clusters of one member each, with the same history but for one value."""
    with start_etcd() as odd, start_etcd() as one, start_etcd() as two:
        for member in (odd, one, two):
            member.ctl("put", "key", "rotten-value" if member is odd else "sound-value")
        control_plane.found(odd, endpoints=[odd.url, one.url, two.url])
        archive = subprocess.run(
            ["zstd", "-dc", control_plane.file_at(control_plane.back_up())], capture_output=True, check=True
        )
        assert b"sound-value" in archive.stdout and b"rotten-value" not in archive.stdout
        control_plane.found(odd, endpoints=[odd.url, one.url])
        with pytest.raises(KeelwrightError, match="its data differs"):
            control_plane.back_up()


def test_verify_tries_every_secret_and_the_shelved_keys(control_plane, start_etcd):
    other = base64.b64encode(bytes(32)).decode()
    with start_etcd() as etcd:
        record = control_plane.found(etcd)
        puts = "".join(f"put /registry/secrets/a/{number} {json.dumps('plain')}\n" for number in range(120))
        etcd.ctl("txn", stdin=f"\n{puts}\n\n".encode())
        etcd.ctl("put", "/registry/secrets/a/-first", stdin=stored_secret())
        etcd.ctl("put", "/registry/secrets/z/last", stdin=stored_secret(other))
        with pytest.raises(KeelwrightError, match="opens the Secret z/last"):
            asyncio.run(control_plane.backups.verify(control_plane.back_up()))
        shelved = record.keys.encryption[0].model_copy(update={"secret": other})
        keys = record.keys.model_copy(update={"shelved_encryption": (shelved,)})
        control_plane.server.put(paths.RECORD, records.encode(seal(record.model_copy(update={"keys": keys}), None, 1)))
        assert asyncio.run(control_plane.backups.verify(control_plane.back_up())).secrets == 122
