"""The takeover's shell functions that only move files, in a temporary folder."""

import shlex
import subprocess

import pytest

from keelwright import hostscripts


@pytest.fixture
def run(tmp_path):
    names = ("PARKED", "LEFT_KEYS", "RUN", "PKI", "STATIC_PODS")
    places = {name: tmp_path / name.lower() for name in names} | {"KUBEADM_PKI": tmp_path / "kubernetes/pki"}
    functions = hostscripts.call("takeover/functions.sh", **places)

    def run(*command):
        script = functions + shlex.join(map(str, command))
        return subprocess.run(["sh", "-euc", script], capture_output=True, text=True, check=False)

    return run


def put(path, text="data"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def test_etcds_data_is_in_one_place_at_a_time_and_comes_back_with_its_changes(run, tmp_path):
    theirs, ours = tmp_path / "kubeadm's etcd", tmp_path / "ours"
    put(theirs / "member/wal/0.wal", "old")
    assert [run("copy_etcd_data", theirs, ours).returncode for _ in range(2)] == [0, 0]
    assert ((ours / "member/wal/0.wal").read_text(), (theirs / "member").exists()) == ("old", False)
    put(ours / "member/wal/0.wal", "new")
    assert [run("return_etcd_data", ours, theirs).returncode for _ in range(2)] == [0, 0]
    assert ((theirs / "member/wal/0.wal").read_text(), (ours / "member").exists()) == ("new", False)


def test_a_copy_that_was_killed_before_its_last_rename_is_given_back(run, tmp_path):
    put(tmp_path / "ours/.incoming/wal/0.wal")
    assert run("return_etcd_data", tmp_path / "ours", tmp_path / "theirs").returncode == 0
    assert (tmp_path / "theirs/member/wal/0.wal").exists()


def test_kubeadms_member_is_not_given_an_empty_folder(run, tmp_path):
    done = run("return_etcd_data", tmp_path / "ours", tmp_path / "theirs")
    assert (done.returncode, done.stderr) == (1, "its member has no data\n")


def test_certificates_are_parked_behind_a_link_and_come_back(run, tmp_path):
    folder = tmp_path / "kubernetes/pki"
    put(folder / "ca.crt")
    assert [run("park_certificates").returncode for _ in range(2)] == [0, 0]
    assert (folder.readlink(), (tmp_path / "parked/pki/ca.crt").exists()) == (tmp_path / "pki", True)
    assert run("unpark_certificates").returncode == 0
    assert (folder.is_symlink(), (folder / "ca.crt").read_text()) == (False, "data")
    assert not (tmp_path / "parked/pki").exists()


@pytest.mark.parametrize(("probe", "stays"), [("true", False), ("false", True)])
def test_a_parked_manifest_stays_until_its_component_is_ready(run, tmp_path, probe, stays):
    put(tmp_path / "parked/etcd.yaml")
    assert run("forget_once_ready", "etcd.yaml", 0, probe).returncode == stays
    assert (tmp_path / "parked/etcd.yaml").exists() == stays


def test_kubesprays_link_is_not_taken_for_ours_and_comes_back(run, tmp_path):
    link, folder = tmp_path / "kubernetes/pki", tmp_path / "kubernetes/ssl"
    put(folder / "ca.crt")
    link.symlink_to(folder)
    assert [run("park_certificates").returncode for _ in range(2)] == [0, 0]
    assert (link.readlink(), (tmp_path / "left_keys").read_text()) == (tmp_path / "pki", f"{folder}\n")
    assert run("unpark_certificates").returncode == 0
    assert (link.readlink(), (link / "ca.crt").read_text()) == (folder, "data")
    assert not (tmp_path / "parked/pki").is_symlink()
