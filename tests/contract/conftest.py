from contextlib import ExitStack

import pytest

from tests.contract.plain_etcd import VERSION, etcd_programs, running_etcd
from tests.contract.sshd import running_sshd


@pytest.fixture
def ssh_folder(tmp_path, monkeypatch):
    """~/.ssh of a user who has no such folder yet, and no agent."""
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    return tmp_path / "home/.ssh"


@pytest.fixture
def host(ssh_folder, tmp_path_factory):
    with running_sshd(tmp_path_factory.mktemp("sshd")) as server:
        yield server


@pytest.fixture
def other_host(ssh_folder, tmp_path_factory):
    with running_sshd(tmp_path_factory.mktemp("sshd")) as server:
        yield server


@pytest.fixture
def start_etcd(tmp_path_factory):
    with ExitStack() as running:

        def start(*flags, version=VERSION):
            binaries, data = etcd_programs(tmp_path_factory.getbasetemp(), version), tmp_path_factory.mktemp("etcd")
            return running.enter_context(running_etcd(binaries, data, "--unsafe-no-fsync", *flags))

        yield start
