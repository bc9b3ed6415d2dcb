"""Logging in to a real sshd, and whether its key is believed."""

import asyncio
import socket
import stat
import subprocess

import pytest

from keelwright.errors import InputError, RefusedError, UnreachableError
from tests.contract.sshd import new_key, running_sshd

pytestmark = pytest.mark.timeout(60)


def logs_in(host, **how):
    return host.run("echo in", **{"host_key": None, **how}) == "in\n"


def refusal(host, **how):
    with pytest.raises(RefusedError) as raised:
        logs_in(host, **how)
    return raised.value


def entry(host, key=None):
    return f"[127.0.0.1]:{host.access.port} {key or host.access.host_key}\n"


def write(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text, errors="surrogateescape")
    return path


def keygen(*words, stdin=None):
    return subprocess.run(["ssh-keygen", *words], input=stdin, capture_output=True, text=True, check=True).stdout


def test_an_unknown_key_is_refused_with_the_fingerprint_that_openssh_shows(host, ssh_folder):
    error = refusal(host)
    assert error.code == "host-key-unknown"
    assert keygen("-lf", "-", stdin=host.access.host_key).split()[1] in error.message
    assert "--trust-new-host-keys" in error.remedy
    assert not ssh_folder.exists()


def test_a_key_trusted_on_request_is_remembered_where_openssh_finds_it(host, ssh_folder):
    assert logs_in(host, trust_new_key=True)
    assert logs_in(host)
    assert host.access.host_key in keygen("-F", f"[127.0.0.1]:{host.access.port}", "-f", ssh_folder / "known_hosts")
    assert stat.S_IMODE(ssh_folder.stat().st_mode) == 0o700


@pytest.mark.parametrize("line", ["other.test KEY", "cut-short\n", "@nonsense a b\n", "# caf\udce9\n", "|1|x KEY\n"])
def test_other_lines_of_known_hosts_stay_even_if_they_make_no_sense(host, ssh_folder, line):
    line = line.replace("KEY", host.access.host_key)
    known = write(ssh_folder / "known_hosts", line)
    assert logs_in(host, trust_new_key=True)
    assert known.read_text(errors="surrogateescape") == f"{line.rstrip()}\n{entry(host)}"


def test_first_logins_at_the_same_time_remember_each_key_once(host, other_host, ssh_folder):
    async def first(server):
        async with server.login(host_key=None, trust_new_key=True):
            pass

    async def scenario():
        await asyncio.gather(*map(first, (host, other_host, host)))

    asyncio.run(scenario())
    remembered = (ssh_folder / "known_hosts").read_text().splitlines(keepends=True)
    assert sorted(remembered) == sorted([entry(host), entry(other_host)])


def test_a_stray_comma_does_not_make_another_hosts_key_good_for_all(host, ssh_folder):
    write(ssh_folder / "known_hosts", f"other.test, {host.access.host_key}\n")
    assert refusal(host).code == "host-key-unknown"


def test_a_hashed_entry_is_recognised(host, ssh_folder):
    known = write(ssh_folder / "known_hosts", entry(host))
    keygen("-H", "-f", known)
    assert "127.0.0.1" not in known.read_text()
    assert logs_in(host)


@pytest.mark.parametrize(("kind", "hashed"), [("ed25519", False), ("ed25519", True), ("ecdsa", False)])
def test_a_changed_key_is_refused_even_on_request(host, ssh_folder, tmp_path, kind, hashed):
    known = write(ssh_folder / "known_hosts", entry(host, new_key(tmp_path / "old", kind)))
    if hashed:
        keygen("-H", "-f", known)
    before = known.read_text()
    error = refusal(host, trust_new_key=True)
    assert (error.code, known.read_text()) == ("host-key-changed", before)
    assert f"ssh-keygen -R '[127.0.0.1]:{host.access.port}'" in error.remedy


def test_of_a_hosts_several_keys_the_known_one_is_asked_for(ssh_folder, tmp_path):
    second = new_key(tmp_path / "second", "ecdsa")
    with running_sshd(tmp_path, f"HostKey {tmp_path}/second") as host:
        for key in (second, host.access.host_key):
            write(ssh_folder / "known_hosts", entry(host, key))
            assert logs_in(host)
            assert logs_in(host, host_key=key)


def test_a_revoked_key_is_refused_even_on_request(host, ssh_folder):
    write(ssh_folder / "known_hosts", f"@revoked * {host.access.host_key}\n")
    assert "revoked" in refusal(host, trust_new_key=True).message


def test_the_key_in_the_cluster_file_is_believed_over_known_hosts(host, ssh_folder, tmp_path):
    write(ssh_folder / "known_hosts", entry(host, new_key(tmp_path / "old")))
    assert logs_in(host, host_key=host.access.host_key)


@pytest.mark.parametrize("kind", ["ed25519", "ecdsa"])
def test_another_key_than_the_cluster_files_is_refused_whatever_known_hosts_says(host, ssh_folder, tmp_path, kind):
    write(ssh_folder / "known_hosts", entry(host))
    error = refusal(host, host_key=new_key(tmp_path / "old", kind), trust_new_key=True)
    assert error.code == "host-key-changed"
    assert "ssh.hostKey" in error.message


def test_an_alias_takes_everything_from_ssh_config(host, ssh_folder):
    settings = f"HostName 127.0.0.1\nPort {host.access.port}\nUser root\nIdentityFile {host.access.identity_file}\n"
    write(ssh_folder / "config", f"Host cp1.invalid\n{settings}")
    assert logs_in(host, address="cp1.invalid", port=None, user=None, identity_file=None, trust_new_key=True)
    assert (ssh_folder / "known_hosts").read_text() == entry(host)


def test_the_cluster_file_wins_over_ssh_config(host, other_host, ssh_folder):
    write(ssh_folder / "config", f"User stranger\nPort {other_host.access.port}\n")
    assert logs_in(host, host_key=host.access.host_key)


def test_a_host_key_alias_is_the_name_that_is_remembered(host, ssh_folder):
    write(ssh_folder / "config", "HostKeyAlias first-master\n")
    assert logs_in(host, trust_new_key=True)
    assert logs_in(host)
    assert "first-master" in (ssh_folder / "known_hosts").read_text()


def test_a_new_key_goes_to_the_known_hosts_file_that_ssh_config_names(host, ssh_folder):
    write(ssh_folder / "config", "UserKnownHostsFile ~/.ssh/work ~/.ssh/absent\n")
    assert logs_in(host, trust_new_key=True)
    assert logs_in(host)
    assert (ssh_folder / "work").read_text() == entry(host)
    assert not (ssh_folder / "known_hosts").exists()


def test_a_changed_key_is_refused_by_the_known_hosts_file_that_ssh_config_names(host, ssh_folder, tmp_path):
    write(ssh_folder / "config", "UserKnownHostsFile ~/.ssh/work\n")
    known = write(ssh_folder / "work", entry(host, new_key(tmp_path / "old")))
    error = refusal(host, trust_new_key=True)
    assert (error.code, str(known) in error.message) == ("host-key-changed", True)
    assert not (ssh_folder / "known_hosts").exists()


def test_without_a_known_hosts_file_a_key_is_trusted_only_on_request_and_only_for_now(host, ssh_folder):
    write(ssh_folder / "config", "UserKnownHostsFile none\n")
    assert logs_in(host, trust_new_key=True)
    assert refusal(host).code == "host-key-unknown"


def test_a_broken_ssh_config_is_bad_input_except_for_a_self_contained_login(host, ssh_folder):
    write(ssh_folder / "config", "ServerAliveCountMax many\n")
    with pytest.raises(InputError, match=r"\.ssh/config line 1: "):
        logs_in(host)
    assert logs_in(host, host_key=host.access.host_key, self_contained=True)


def test_a_refused_login_names_the_fields_to_check(host, tmp_path):
    new_key(tmp_path / "unlisted")
    for wrong in ({"user": "stranger"}, {"identity_file": str(tmp_path / "unlisted")}):
        with pytest.raises(UnreachableError, match=r"refused the login: check ssh\.user and ssh\.identityFile"):
            host.run("true", **wrong)


def test_a_key_file_that_cannot_be_used_is_bad_input(host, tmp_path):
    keygen("-t", "ed25519", "-a", "1", "-N", "a passphrase", "-f", tmp_path / "locked")
    for name in ("absent", "locked", "locked.pub"):
        with pytest.raises(InputError, match=f"^cp1: cannot use the SSH key .*/{name}: "):
            host.run("true", identity_file=str(tmp_path / name))


def test_a_closed_port_is_unreachable(host):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(UnreachableError, match=r"^SSH to 127\.0\.0\.1 failed: Connection refused$"):
            host.run("true", port=closed.getsockname()[1])
