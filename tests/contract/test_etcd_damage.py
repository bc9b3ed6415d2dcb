"""What the drill's two kinds of damage do to a real etcd."""

import asyncio
import os
import subprocess
from contextlib import contextmanager

import pytest

from keelwright.artifacts import ArtifactCache, default_cache_folder
from keelwright.model.catalog.artifacts import Artifact
from keelwright.providers.lab import etcd_damage
from tests.contract.bare_api import LOOPBACK, free_ports, running
from tests.lab.harness import eventually


class Member:
    def __init__(self, folder):
        self.folder = folder
        self._url, peers = (f"http://{LOOPBACK}:{port}" for port in free_ports(2))
        self._flags = {"listen-client-urls": self._url, "advertise-client-urls": self._url, "data-dir": "data"}
        self._flags |= {"listen-peer-urls": peers, "initial-advertise-peer-urls": peers}
        self._flags["initial-cluster"] = f"default={peers}"

    def running(self):
        return running(self.folder / "etcd", self._flags)

    def ask(self, *words):
        argv = [self.folder / "etcdctl", f"--endpoints={self._url}", *words]
        return subprocess.run(argv, capture_output=True, check=False).stdout.strip()

    @contextmanager
    def files(self):
        folder = os.open(self.folder / "data/member", os.O_RDONLY)
        yield folder
        os.close(folder)


@pytest.fixture
def member(tmp_path):
    asyncio.run(ArtifactCache(default_cache_folder()).unpack(Artifact("etcd", "3.5.16"), tmp_path))
    yield Member(tmp_path)
    for binary in ("etcd", "etcdctl", "etcdutl"):
        (tmp_path / binary).unlink(missing_ok=True)


def test_a_member_with_a_damaged_database_serves_another_value(member):
    with member.running():
        eventually(lambda: member.ask("put", "other", "1"), "etcd answers")
        with member.files() as files:
            assert not etcd_damage.overwrite_value(files)
            member.ask("put", "key", etcd_damage.VALUE)
            eventually(lambda: etcd_damage.overwrite_value(files), "the value is on the disk")
        # Until the next write, etcd answers from its buffer of recent ones.
        member.ask("put", "other", "2")
        assert member.ask("get", "key", "--print-value-only") == b"X" + etcd_damage.VALUE[1:]


def test_a_member_with_a_damaged_log_does_not_start_again(member):
    with member.running():
        for key in "ab":
            eventually(lambda key=key: member.ask("put", key, key * 100), "etcd answers")
        with member.files() as files:
            assert etcd_damage.overwrite_record(files)
    with member.running() as etcd:
        assert etcd.wait(120) != 0
    assert "crc mismatch" in (member.folder / "etcd.log").read_text()
