"""The script that copies the reference plugins to /opt/cni/bin, run over folders of the test's own."""

import subprocess

import pytest

from keelwright import hostscripts

NAMES = ("bridge", "loopback", "portmap", "tuning")


class Node:
    def __init__(self, folder):
        self.folder, self.bin, self.current = folder, folder / "bin", folder / "releases/current"
        self.release("1")

    def release(self, version):
        unpacked = self.current.with_name(version)
        unpacked.mkdir(parents=True)
        for name in NAMES:
            (unpacked / name).write_text(f"ours {version}")
            (unpacked / name).chmod(0o755)
        self.current.unlink(missing_ok=True)
        self.current.symlink_to(version)

    def run(self, verb, needed=""):
        (self.folder / "settings").write_text(
            hostscripts.settings(PLUGINS=self.current, FOLDER=self.bin, NEEDED=needed)
        )
        (self.folder / "script").write_text(hostscripts.script("files/cni-plugins.sh"))
        subprocess.run(["sh", self.folder / "script", verb], check=True)
        return {path.name: path.read_text() for path in self.bin.iterdir()}


@pytest.fixture
def node(tmp_path):
    return Node(tmp_path)


def test_every_plugin_is_copied_once_and_follows_the_release(node):
    assert node.run("install") == dict.fromkeys(NAMES, "ours 1")
    copy = (node.bin / "bridge").stat().st_ino
    node.run("install")
    assert (node.bin / "bridge").stat().st_ino == copy
    node.release("2")
    assert node.run("install") == dict.fromkeys(NAMES, "ours 2")


def test_what_a_pod_network_installs_stays_and_leaves_our_release_whole(node):
    node.run("install")
    (node.bin / "portmap").write_text("written in place")
    (node.bin / "new").write_text("renamed")
    (node.bin / "new").replace(node.bin / "loopback")
    (node.bin / "calico").write_text("their own")
    theirs = {"portmap": "written in place", "loopback": "renamed", "calico": "their own"}
    assert (node.current / "portmap").read_text() == "ours 1"
    node.release("2")
    assert node.run("install") == {"bridge": "ours 2", "tuning": "ours 2", **theirs}
    assert node.run("remove") == theirs


def test_the_builtin_network_replaces_the_plugins_that_it_runs_on(node):
    node.bin.mkdir()
    for name in ("bridge", "tuning"):
        (node.bin / name).write_text("left over")
    found = node.run("install", needed="bridge portmap")
    assert (found["bridge"], found["tuning"]) == ("ours 1", "left over")


def test_a_link_into_our_release_becomes_a_copy(node):
    node.bin.mkdir()
    (node.bin / "portmap").symlink_to(node.current / "portmap")
    assert node.run("install")["portmap"] == "ours 1"
    assert not (node.bin / "portmap").is_symlink()
