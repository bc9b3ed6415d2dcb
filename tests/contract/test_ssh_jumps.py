"""The way to a host: jump hosts, ssh_config, keys and the agent. Every hop is a real sshd."""

import asyncio
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

import pytest

from keelwright.clients.ssh import Dialer
from keelwright.errors import InputError, RefusedError, UnreachableError
from tests.contract.ports import free_port
from tests.contract.sshd import new_key, running_sshd, until
from tests.contract.test_ssh_trust import entry, keygen, write

pytestmark = pytest.mark.timeout(120)

BY_ALIAS = {"address": "cp1.invalid", "port": None, "user": None, "identity_file": None}


@pytest.fixture
def start(ssh_folder, tmp_path_factory):
    with ExitStack() as running:
        yield lambda *how: running.enter_context(running_sshd(tmp_path_factory.mktemp("sshd"), *how))


@pytest.fixture
def agent(ssh_folder, tmp_path_factory, monkeypatch):
    """Adds a key. With `prompt`, the agent runs that shell for each signature, as it would wait for a touch."""

    def add(key, prompt=None):
        write(askpass, f"#!/bin/sh\n{prompt}\n")
        askpass.chmod(0o755)
        subprocess.run(["ssh-add", "-q", *(["-c"] if prompt else []), key], check=True)

    socket = tmp_path_factory.mktemp("agent") / "s"
    askpass = socket.with_name("askpass")
    environment = os.environ | {"SSH_ASKPASS": str(askpass), "SSH_ASKPASS_REQUIRE": "force", "DISPLAY": "none"}
    with subprocess.Popen(["ssh-agent", "-D", "-a", socket], stdout=subprocess.PIPE, env=environment) as process:
        process.stdout.readline()
        monkeypatch.setenv("SSH_AUTH_SOCK", str(socket))
        yield add
        process.terminate()


def block(name, server, *more):
    access = server.access
    lines = ("HostName 127.0.0.1", f"Port {access.port}", "User root", f"IdentityFile {access.identity_file}", *more)
    return f"Host {name}\n" + "".join(f"  {line}\n" for line in lines)


def failure(host, kind=UnreachableError, **how):
    with pytest.raises(kind) as raised:
        host.run("true", **how)
    return raised.value


async def dial_all(dialer, access, count):
    async def one(number):
        with closing(await dialer.dial(f"w{number}", access)) as shell:
            return await shell.run("echo in", "count")

    return await asyncio.gather(*map(one, range(count)), return_exceptions=True)


def at_once(access, count, rounds=1):
    async def scenario():
        with closing(Dialer()) as dialer:
            return [result for _ in range(rounds) for result in await dial_all(dialer, access, count)]

    return asyncio.run(scenario())


def test_fifteen_hosts_share_one_login_to_a_jump_host_with_its_own_key(start):
    gate, host = start("MaxStartups 3\nMaxAuthTries 1\nMaxSessions 0"), start()
    assert at_once(replace(host.access, jumps=(gate.access,)), 15) == ["in\n"] * 15
    assert (gate.logins(), host.logins()) == (1, 15)


def test_fifteen_hosts_get_through_a_proxy_command_to_a_jump_host_that_takes_three_at_a_time(start, ssh_folder):
    gate, host = start("MaxStartups 3"), start()
    known = write(ssh_folder / "known_hosts", entry(gate))
    own = write(ssh_folder / "gate", block("gate.invalid", gate, f"UserKnownHostsFile {known}", "LogLevel VERBOSE"))
    write(ssh_folder / "config", f"ProxyCommand ssh -F $HOME/.ssh/{own.name} -W '[%h]:%p' gate.invalid\n")
    assert at_once(host.access, 15) == ["in\n"] * 15
    assert gate.logins() == 15
    children = Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()
    assert "ssh\n" not in [Path(f"/proc/{child}/comm").read_text() for child in children]


def test_a_proxy_command_that_fails_is_quoted(host, ssh_folder):
    write(ssh_folder / "config", "ProxyCommand sh -c 'echo no token for %r >&2'\n")
    assert "through its ProxyCommand (which said: no token for root)" in failure(host).message
    assert host.run("echo in", jumps=()) == "in\n"


def test_a_proxy_command_whose_login_is_refused_is_not_run_again(host, other_host, ssh_folder):
    known = write(ssh_folder / "known_hosts", entry(other_host))
    own = write(ssh_folder / "gate", block("gate.invalid", other_host, f"UserKnownHostsFile {known}"))
    write(ssh_folder / "config", f"ProxyCommand ssh -F {own} -W '[%h]:%p' stranger@gate.invalid\n")
    assert "Permission denied" in failure(host).message
    assert other_host.log.read_text().count("Invalid user stranger") == 1


@pytest.mark.parametrize("name", ["cp1..invalid", f"{'a' * 64}.invalid"])
def test_a_name_that_cannot_be_looked_up_is_named(host, name):
    assert failure(host, address=name).message == f"SSH to {name} failed: {name} is not a valid host name"


def test_each_hop_of_a_chain_is_named_when_it_fails(start):
    first, second, host, shut = start(), start(), start(), start("AllowTcpForwarding no")
    one, two = first.access, second.access
    assert host.run("echo in", jumps=(one, two)) == "in\n"
    assert (first.logins(), second.logins()) == (1, 1)

    def output(*jumps, **how):
        return failure(host, jumps=jumps, **how).message

    gate = "the jump host 127.0.0.1"
    assert output(replace(one, port=free_port()), two) == f"SSH to {gate} failed: Connection refused"
    assert output(one, replace(two, port=free_port())).startswith(f"SSH to {gate} through {gate} failed")
    assert output(one, port=free_port()) == f"SSH to 127.0.0.1 through {gate} failed: Connection refused"
    assert output(replace(one, user="stranger")).startswith(f"{gate} refused the login: check ssh.jump.user")
    assert output(one, user="stranger").startswith("127.0.0.1 refused the login: check ssh.user")
    assert output(shut.access).startswith(f"{gate} forbids TCP forwarding")


def test_a_jump_host_that_refuses_us_is_asked_once_and_one_that_was_lost_again(host, other_host):
    errors = at_once(replace(host.access, jumps=(replace(other_host.access, user="stranger"),)), 3, rounds=2)
    assert {error.code for error in errors} == {"login"}
    assert other_host.log.read_text().count("Invalid user stranger") == 1

    async def scenario():
        with closing(Dialer()) as dialer:
            shell = await dialer.dial("cp1", access := replace(host.access, jumps=(other_host.access,)))
            # In the jump host's own process namespace, where its one other login is ours.
            async with other_host.login() as gate:
                await gate.run("kill $(pgrep -P 1 sshd | grep -vx $PPID)", "drop the login")
            await until(lambda: not shell.is_open)
            assert await dial_all(dialer, access, 2) == ["in\n"] * 2

    asyncio.run(scenario())


def test_a_login_to_a_jump_host_that_died_unnoticed_is_made_again(host, other_host):
    async def scenario():
        with closing(Dialer()) as dialer:
            await dial_all(dialer, access := replace(host.access, jumps=(other_host.access,)), 1)
            # This blocks the loop, so the loss is noticed only in the next dial.
            with ThreadPoolExecutor() as aside:
                aside.submit(other_host.run, "kill $(pgrep -P 1 sshd | grep -vx $PPID)").result()
            with closing(await dialer.dial("w0", access)) as shell:
                return await shell.run("echo in", "answer")

    assert asyncio.run(scenario()) == "in\n"


def test_a_jump_hosts_key_is_trusted_only_on_request_and_never_when_changed(host, other_host, ssh_folder, tmp_path):
    jumps = (replace(other_host.access, host_key=None),)
    error = failure(host, RefusedError, jumps=jumps)
    assert error.message.startswith("cp1: the SSH host key of the jump host 127.0.0.1 SHA256:")
    assert (error.code, "ssh.jump.hostKey" in error.remedy) == ("host-key-unknown", True)
    host.run("true", jumps=jumps, trust_new_key=True)
    assert (ssh_folder / "known_hosts").read_text() == entry(other_host)
    write(ssh_folder / "known_hosts", entry(other_host, new_key(tmp_path / "old")))
    assert failure(host, RefusedError, jumps=jumps, trust_new_key=True).code == "host-key-changed"


def test_a_jump_host_without_a_login_of_its_own_gets_that_of_ssh_config_or_else_the_hosts(host, other_host, ssh_folder):
    jumps = (replace(other_host.access, user=None, identity_file=None),)
    other_host.put("/run/keys/authorized", host.path("/run/keys/authorized").read_text())
    # The host has no sudo for this user, which shows that the way to it was open.
    assert "sudo" in failure(host, user="ops", jumps=jumps).message
    assert "Accepted publickey for ops" in other_host.log.read_text()
    write(ssh_folder / "config", "User root\n")
    failure(host, user="ops", jumps=jumps)
    assert "Accepted publickey for root" in other_host.log.read_text()


def test_ssh_config_is_read_as_ssh_reads_it(start, ssh_folder):
    outer, inner, host = start(), start(), start()
    write(ssh_folder / "config", f"Include {ssh_folder}/parts/*\nHost *\n  Port 1 # for all others\n")
    write(
        ssh_folder / "parts/2", block("outer.invalid", outer) + block("inner.invalid", inner, "ProxyJump outer.invalid")
    )
    write(ssh_folder / "parts/1", 'Match originalhost cp1.* exec "test %n = cp1.invalid"\n  ProxyJump=inner.invalid\n')
    write(ssh_folder / "parts/3", block("cp1.invalid", host, "IdentityFile ~/.ssh/absent-%h", "RemoteCommand tmux"))
    assert "jump host outer.invalid" in failure(host, RefusedError, **BY_ALIAS).message
    assert host.run("echo in", **BY_ALIAS, trust_new_key=True) == "in\n"
    assert (ssh_folder / "known_hosts").read_text() == entry(outer) + entry(inner)
    assert (outer.logins(), inner.logins()) == (1, 1)


def test_jump_hosts_in_a_circle_are_bad_input(host, ssh_folder):
    write(ssh_folder / "config", "Host a.invalid\n  ProxyJump b.invalid\nHost *\n  ProxyJump a.invalid\n")
    assert "in a circle" in failure(host, InputError).message


def test_a_key_with_a_passphrase_is_taken_from_the_agent_ahead_of_its_other_keys(start, agent, ssh_folder, tmp_path):
    host = start("MaxAuthTries 2")
    key = Path(host.access.identity_file)
    for number in range(3):
        new_key(tmp_path / f"other{number}")
        agent(tmp_path / f"other{number}")
    agent(key)
    keygen("-p", "-a", "1", "-N", "a passphrase", "-f", key)
    assert "refused the login" in failure(host, identity_file=None).message
    assert host.run("echo in", identity_file=f"{key}.pub") == "in\n"
    key.with_suffix(".pub").unlink()
    assert host.run("echo in") == "in\n"
    write(ssh_folder / "config", f"IdentityFile {key}\n")
    assert host.run("echo in", identity_file=None) == "in\n"


@pytest.mark.parametrize("setting", ["IdentitiesOnly yes", "IdentityAgent none"])
def test_the_agents_keys_are_offered_unless_ssh_config_says_no(host, agent, ssh_folder, setting):
    agent(host.access.identity_file)
    assert host.run("echo in", identity_file=None) == "in\n"
    write(ssh_folder / "config", f"{setting}\n")
    assert failure(host, identity_file=None).code == "login"


def test_the_time_for_a_touch_counts_neither_against_the_host_nor_against_those_in_line(host, agent, monkeypatch):
    monkeypatch.setattr("keelwright.clients.ssh.settings.DIAL_SECONDS", 3)
    monkeypatch.setattr("keelwright.clients.ssh.agent.SECONDS_TO_SIGN", 3)
    agent(host.access.identity_file, prompt="sleep 0.5")

    async def dial():
        with closing(Dialer()) as dialer:
            return await dial_all(dialer, replace(host.access, identity_file=None), 8)

    assert asyncio.run(dial()) == ["in\n"] * 8


@pytest.mark.parametrize("prompt", ["exit 1", "sleep 3"], ids=["declined", "never touched"])
def test_a_signature_that_does_not_come_is_not_blamed_on_the_host(host, agent, monkeypatch, prompt):
    monkeypatch.setattr("keelwright.clients.ssh.agent.SECONDS_TO_SIGN", 0.2)
    agent(host.access.identity_file, prompt=prompt)
    assert "ssh-agent did not sign" in failure(host, InputError, identity_file=None).message


def test_certificates_vouch_for_the_user_and_for_the_host(agent, ssh_folder, tmp_path):
    authority, signing = new_key(tmp_path / "ca"), ("-q", "-s", tmp_path / "ca", "-I", "test", "-n")
    for name in ("user", "certified"):
        new_key(tmp_path / name)
    keygen(*signing, "root", tmp_path / "user.pub")
    keygen(*signing, "127.0.0.1", "-h", tmp_path / "certified.pub")
    settings = f"TrustedUserCAKeys {tmp_path}/ca.pub\nHostKey {tmp_path}/certified\n"
    with running_sshd(tmp_path, f"{settings}HostCertificate {tmp_path}/certified-cert.pub") as host:
        user = {"identity_file": str(tmp_path / "user"), "host_key": None}
        assert failure(host, RefusedError, **user).code == "host-key-unknown"
        write(ssh_folder / "known_hosts", f"@cert-authority *.test,[127.0.0.1]:* {authority}\n")
        assert host.run("echo in", **user) == "in\n"
        (tmp_path / "user-cert.pub").rename(tmp_path / "elsewhere")
        assert failure(host, **user).code == "login"
        write(ssh_folder / "config", f"CertificateFile {tmp_path}/elsewhere\n")
        assert host.run("echo in", **user) == "in\n"
        agent(tmp_path / "user")
        assert host.run("echo in", identity_file=None, host_key=None) == "in\n"


def test_a_known_key_counts_although_its_certificate_names_another_host(ssh_folder, tmp_path):
    authority, key = new_key(tmp_path / "ca"), new_key(tmp_path / "certified", "ecdsa")
    keygen("-q", "-s", tmp_path / "ca", "-I", "test", "-n", "cp1.test", "-h", tmp_path / "certified.pub")
    with running_sshd(tmp_path, f"HostKey {tmp_path}/certified\nHostCertificate {tmp_path}/certified-cert.pub") as host:
        vouching = f"@cert-authority * {authority}\n"
        write(ssh_folder / "known_hosts", vouching + entry(host, key))
        assert host.run("echo in", host_key=None) == "in\n"
        for more in ("", entry(host, new_key(tmp_path / "old")), f"{entry(host, key)}@revoked * {authority}\n"):
            write(ssh_folder / "known_hosts", vouching + more)
            failure(host, RefusedError, host_key=None, trust_new_key=True)


def test_the_key_at_port_22_does_not_make_a_forwarded_ports_key_a_changed_one(host, ssh_folder, tmp_path):
    write(ssh_folder / "known_hosts", f"127.0.0.1 {new_key(tmp_path / 'router')}\n")
    assert failure(host, RefusedError, host_key=None).code == "host-key-unknown"


def test_a_recorded_user_who_is_turned_away_gives_way_to_this_operators(host):
    assert host.run("echo in", user="stranger", second_user="root") == "in\n"


def test_the_program_ssh_is_needed_only_to_read_a_configuration(host, ssh_folder, monkeypatch):
    monkeypatch.setenv("PATH", str(ssh_folder))
    assert host.run("echo in") == "in\n"
    write(ssh_folder / "config", "ProxyJump gate.invalid\n")
    assert "OpenSSH's client" in failure(host, InputError).remedy
