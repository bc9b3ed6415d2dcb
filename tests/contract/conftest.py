import pytest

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
