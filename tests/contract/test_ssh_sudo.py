"""Becoming root through the real sudo, from logins of every temper."""

import asyncio
import os
import pty
import re
import subprocess
import sys
import termios
import time
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest

from keelwright.clients.ssh import Dialer, SudoPasswords
from keelwright.errors import KeelwrightError, UnreachableError
from tests.contract.sshd import running_sshd
from tests.contract.sudoer import PASSWORD, SHELLS, WITH_PASSWORD, WITHOUT_PASSWORD, running_sudoer

pytestmark = pytest.mark.timeout(300)

WORLD = "id -u; pwd; umask; env | grep -v -e ^PWD= -e ^OLDPWD= -e ^SHLVL= -e ^_= | sort | cut -d/ -f1"
SAME_WORLD = "0\n/\n0077\nHOME=\nLC_ALL=C\nPATH=\n"
_EXPORTS = {"http_proxy": "http://proxy.invalid", "BASH_ENV": "/run/trap", "ENV": "/run/trap", "LC_ALL": "tr_TR.x"}
_NOISE = "echo Welcome; echo 'a warning' >/dev/stderr; /usr/bin/printf unended; cd /tmp; "
_SH = _NOISE + "umask 027; export PATH=/nowhere " + " ".join(f"{a}={b}" for a, b in _EXPORTS.items()) + "; set -x\n"
RC_FILES = {
    "bash": (".bashrc", _SH),
    "zsh": (".zshenv", _SH),
    "tcsh": (".tcshrc", _NOISE + "".join(f"setenv {a} {b}; " for a, b in _EXPORTS.items()) + "umask 027; set echo\n"),
    "fish": (".config/fish/config.fish", _NOISE + "".join(f"set -gx {a} {b}; " for a, b in _EXPORTS.items())),
}


@pytest.fixture
def sudoer(ssh_folder, tmp_path_factory):
    with ExitStack() as running:
        yield lambda *how: running.enter_context(running_sudoer(tmp_path_factory.mktemp("sshd"), *how))


def edit(host, path, old, new):
    host.path(path).write_text(host.path(path).read_text().replace(old, new))


def cause(host, **how):
    with pytest.raises(UnreachableError) as raised:
        host.run("touch /run/ran", **{"user": "ops", **how})
    assert (raised.value.code, host.path("/run/ran").exists()) == ("login", False)
    return raised.value.message


def is_sudo_on(host, process):
    with suppress(OSError):
        return (process / "exe").samefile(host.path("/usr/local/bin/sudo"))
    return False


def wrong_tries(host):
    """sudo logs them when it gives up, which is some time after we have hung up on it."""
    deadline = time.monotonic() + 60
    while any(map(partial(is_sudo_on, host), Path("/proc").glob("[0-9]*"))):
        assert time.monotonic() < deadline, "sudo has not ended"
        time.sleep(0.05)
    return sum(map(int, re.findall(r"(\d+) incorrect password", host.path("/run/sudo.log").read_text())))


async def dial_all(dialer, host, count, **how):
    async def one(number):
        with closing(await dialer.dial(f"w{number}", replace(host.access, user="ops", **how))) as shell:
            return await shell.run("id -u", "count")

    return await asyncio.gather(*map(one, range(count)), return_exceptions=True)


@pytest.mark.parametrize("shell", ["bash", *SHELLS])
def test_a_script_sees_the_same_world_whatever_the_login_shell_and_the_way_to_root(sudoer, shell):
    # This sudo keeps the whole environment, and warns that it has no name for the host.
    host = sudoer(f"Defaults !env_reset, fqdn\n{WITH_PASSWORD}")
    if shell != "bash":
        edit(host, "/etc/passwd", "/bin/bash", f"/usr/local/bin/{shell}")
    for home in ("/run/root", "/run/ops"):
        host.put(f"{home}/{RC_FILES[shell][0]}", RC_FILES[shell][1])
    assert host.run(WORLD) == SAME_WORLD
    assert host.run(WORLD, user="ops", sudo_password=PASSWORD) == SAME_WORLD
    edit(host, "/etc/sudoers", WITH_PASSWORD, WITHOUT_PASSWORD)
    assert host.run(WORLD, user="ops") == SAME_WORLD
    with pytest.raises(KeelwrightError, match=r"^cp1: could not do the job: the disk is full$"):
        host.run("echo 'the disk is full' >&2; exit 1", user="ops")


def test_the_password_goes_only_to_a_sudo_that_asks(sudoer):
    host = sudoer(WITH_PASSWORD)
    host.put("/run/ops/.bashrc", "set -x; exec < <(tee /run/ops/wire)\n")

    async def heard(shell):
        async with shell.converse("cat /proc/[0-9]*/cmdline /proc/[0-9]*/environ - || true", "listen") as script:
            await script.send(b"data")
            output = await script.finish()
        assert output.endswith("data") and PASSWORD not in output
        return host.path("/run/ops/wire").read_text()

    async def scenario():
        async with host.login(user="ops", sudo_password=PASSWORD) as shell:
            assert (await heard(shell)).startswith(f"{PASSWORD}\n{{")
            edit(host, "/etc/sudoers", WITH_PASSWORD, WITHOUT_PASSWORD)
            assert PASSWORD not in await heard(shell)

    asyncio.run(scenario())


OBSTACLES = {
    "no password": (WITH_PASSWORD, None, "sudo wants a password of ops: set ssh.sudoPassword"),
    "wrong password": (WITH_PASSWORD, "wrong", "sudo rejected the password of ops"),
    "wrong, with one try": (f"Defaults passwd_tries=1\n{WITH_PASSWORD}", "wrong", "sudo rejected the password of ops"),
    "not in sudoers": ("root ALL=(ALL) ALL", PASSWORD, "sudoers does not let ops run every command"),
    "only some commands": ("ops ALL=(root) /usr/bin/id", PASSWORD, "sudoers does not let ops run every command"),
    "requiretty": (f"Defaults requiretty\n{WITHOUT_PASSWORD}", None, "sudo demands a terminal"),
}


@pytest.mark.parametrize(("sudoers", "password", "expected"), OBSTACLES.values(), ids=OBSTACLES)
def test_what_sudo_refuses_is_named_at_the_login(sudoer, sudoers, password, expected):
    assert cause(sudoer(sudoers), sudo_password=password).startswith(f"cp1: {expected}")


def test_accounts_that_get_no_shell_are_told_why(sudoer):
    host = sudoer(WITHOUT_PASSWORD, "UsePAM yes")
    edit(host, "/etc/shadow", ":20000:", ":0:")
    assert cause(host).startswith("cp1: the password of ops has expired")
    edit(host, "/etc/shadow", ":0:", ":20000:")
    host.put("/run/ops/.bashrc", "exec sh\n")
    assert "starts another shell" in cause(host)
    host.put("/run/ops/.bashrc", "")
    host.path("/usr/local/bin/sudo").unlink()
    if not host.path("/usr/bin/sudo").exists():
        assert cause(host).startswith("cp1: sudo is not installed")
    edit(host, "/etc/passwd", "/run/ops:/bin/bash", "/run/ops:/usr/sbin/nologin")
    assert cause(host).startswith("cp1: ops has no login shell")


def test_a_forced_command_is_quoted(host):
    keys = host.path("/run/keys/authorized")
    keys.write_text(f'no-port-forwarding,command="echo Log in as admin; exit 142" {keys.read_text()}')
    assert "ends without a root shell (Log in as admin)" in cause(host, user="root")


def test_a_wrong_password_is_tried_once_however_many_hosts_and_dials(sudoer):
    host = sudoer(WITH_PASSWORD)

    async def scenario():
        dialer = Dialer()
        return [error for _ in range(2) for error in await dial_all(dialer, host, 3, sudo_password="wrong")]

    errors = asyncio.run(scenario())
    assert all("sudo rejected the password of ops" in error.message for error in errors)
    assert sum("was not tried here" in error.message for error in errors) == 4
    assert wrong_tries(host) == 1


def test_a_password_that_is_changed_during_a_run_is_not_tried_again(sudoer):
    host = sudoer(WITH_PASSWORD)

    async def scenario():
        async with host.login(user="ops", sudo_password=PASSWORD) as shell:
            edit(host, "/etc/shadow", "$keelwright$", "$otherwise$")
            for _ in range(3):
                with pytest.raises(UnreachableError, match="sudo rejected the password"):
                    await shell.run("true", "go on")

    asyncio.run(scenario())
    assert wrong_tries(host) == 1


@pytest.mark.parametrize(("sudoers", "questions"), [(WITH_PASSWORD, ["ops"]), (WITHOUT_PASSWORD, [])])
def test_the_operator_is_asked_once_and_only_if_sudo_asks(sudoer, sudoers, questions):
    host, asked = sudoer(sudoers), []

    async def ask(user, _):
        asked.append(user)
        await asyncio.sleep(0.05)
        return PASSWORD

    passwords = SudoPasswords(ask)
    for _ in range(2):
        assert asyncio.run(dial_all(Dialer(passwords=passwords), host, 3)) == ["0\n"] * 3
    assert asked == questions


def test_on_a_terminal_the_password_is_typed_unseen(sudoer, tmp_path):
    host = sudoer(WITH_PASSWORD)
    (tmp_path / "cluster.yaml").write_text(host.cluster_file(user="ops"))
    command = [sys.executable, "-m", "keelwright", "status"]
    ours, theirs = pty.openpty()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=tmp_path, stdin=theirs, **pipes) as process:
        try:
            question = b"sudo password of ops (asked by cp1): "
            assert process.stderr.read(len(question)) == question
            assert not termios.tcgetattr(theirs)[3] & termios.ECHO
            os.write(ours, f"{PASSWORD}\n".encode())
            output = b"".join(process.communicate()).decode()
            assert termios.tcgetattr(theirs)[3] & termios.ECHO
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)
    # Only a script that ran as root can have found that out.
    assert "does not run systemd" in output and PASSWORD not in output


@pytest.mark.parametrize("most", [1, 2])
def test_scripts_that_wait_for_each_other_finish_however_few_sessions_sshd_allows(ssh_folder, tmp_path, most):
    def meeting(number):
        return f"touch /run/met/{number}; until [ $(ls /run/met | wc -l) -ge 4 ]; do sleep 0.02; done; echo {number}"

    async def scenario():
        async with host.login() as shell, shell.converse("cat", "hold the lock"):
            return await asyncio.gather(*(shell.run(meeting(number), "count") for number in range(20)))

    with running_sshd(tmp_path, f"MaxSessions {most}") as host:
        host.path("/run/met").mkdir()
        assert asyncio.run(scenario()) == [f"{number}\n" for number in range(20)]


@pytest.mark.parametrize(
    ("setting", "expected"),
    [("MaxSessions 0", "raise MaxSessions"), ("AllowTcpForwarding no", "its sshd forbids TCP forwarding")],
)
def test_an_sshd_that_is_too_strict_is_told_what_to_allow(ssh_folder, tmp_path, setting, expected):
    with running_sshd(tmp_path, setting) as host:
        assert expected in cause(host, user="root")
