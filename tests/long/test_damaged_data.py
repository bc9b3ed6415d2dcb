"""One cluster through a damaged database, a damaged log, a wrong restore and the return of an old majority."""

import re

import pytest

from keelwright.model import paths
from keelwright.providers.lab import faults
from keelwright.providers.lab.lab import Lab as Machines
from tests.lab.damage import damage_database, reads_intact_value
from tests.lab.harness import eventually, running_lab

CONTROL_PLANES = ("cp1", "cp2", "cp3")


@pytest.fixture(scope="module")
def lab():
    with running_lab("test-damage") as lab:
        lab.mark("first")
        yield lab


def found(lab, code):
    return {each["host"] for each in lab.status()["findings"] if each["code"] == code}


def assert_only_rebuilt(lab, host, before):
    after = lab.members()
    assert [name for name in CONTROL_PLANES if after[name] != before[name]] == [host]
    assert reads_intact_value(lab, host)
    assert lab.ssh(host, f"ls -d {paths.SET_ASIDE}/*/etcd/member")
    lab.await_health()


def test_a_member_with_an_overwritten_value_is_named_and_rebuilt(lab):
    before = lab.members()
    assert lab.ssh("cp1", f"stat -c %s {paths.RESERVE}") == str(paths.RESERVE_BYTES)
    damage_database(lab, "cp1")
    assert found(lab, "etcd-damaged") == {"cp1"}
    lab.apply()
    assert_only_rebuilt(lab, "cp1", before)


def test_a_stopped_member_with_a_damaged_log_is_rebuilt_by_one_apply(lab):
    before = lab.members()
    assert faults.damage_wal(Machines(lab.name).machine("cp2"))
    lab.ssh("cp2", "systemctl stop etcd")
    lab.apply()
    assert_only_rebuilt(lab, "cp2", before)


def test_a_wrong_restore_is_undone(lab):
    backup = lab.json("backup", "create", "--to", f"host://cp1{paths.STATE}/backups")["location"]
    lab.mark("since")
    done = lab.run("backup", "restore", backup, "--yes")
    assert "since" not in lab.marks()
    way_back = re.search(r"host://\S+/before-restore/\S+\.zst", done.stderr + done.stdout)[0]
    lab.run("backup", "restore", way_back, "--yes")
    assert {"first", "since"} <= lab.marks()


def test_an_old_majority_that_comes_back_stays_down(lab):
    old = ("cp1", "cp3")
    for host in old:
        lab.run("lab", "kill", host)
    done = lab.run("recover", "--yes", "--fenced", "cp1", "--fenced", "cp3")
    assert "last written" in done.stderr + done.stdout
    for host in old:
        lab.run("lab", "start", host)
    eventually(lambda: all(lab.ssh(host, f"cat {paths.SUPERSEDED} 2>/dev/null; true") for host in old), "they know")
    assert not any("etcd" in lab.process_ids(host) for host in old)
    lab.apply()
    assert (tuple(lab.members()), "first" in lab.marks()) == (CONTROL_PLANES, True)
