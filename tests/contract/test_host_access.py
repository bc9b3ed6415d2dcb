"""`exec`, `ssh` and `logs` through the command line, on real sshds with the real sudo. The journal is in the lab's."""

import asyncio
import json
import os
import pty
import random
import select
import shutil
import signal
import subprocess
import sys
import termios
import time
from contextlib import aclosing, contextmanager
from datetime import UTC, datetime
from pathlib import Path

import pytest

from keelwright import Cluster, InputError
from keelwright.cluster.access.commands import MOST_BYTES
from tests import peak_memory
from tests.contract.ports import free_port
from tests.contract.sshd import TIMEOUT, new_key
from tests.contract.sudoer import PASSWORD, SHELLS, WITH_PASSWORD, WITHOUT_PASSWORD, running_sudoer
from tests.contract.test_ssh_sudo import RC_FILES, edit

pytestmark = pytest.mark.timeout(300)

KEELWRIGHT = (sys.executable, "-m", "keelwright")
AS_OPS = {"user": "ops", "sudoPassword": PASSWORD}
POD_LOGS = "/var/log/pods/kube-system_etcd-cp1_1234/etcd"


@pytest.fixture(autouse=True)
def folder(ssh_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def sudoer(ssh_folder, tmp_path_factory):
    with running_sudoer(tmp_path_factory.mktemp("sshd"), f"Defaults use_pty\n{WITH_PASSWORD}") as server:
        yield server


def describe(host, own=None, **ssh):
    """cp1, w1 and w2 are all this one server, unless `own` has other SSH settings for them."""
    hosts = [{"name": "cp1", "address": "192.0.2.11", "roles": ["control-plane", "etcd"]}]
    hosts += [{"name": f"w{n}", "address": f"192.0.2.2{n}", "roles": ["worker"], "pool": "gpu"} for n in (1, 2)]
    for each in hosts:
        each["ssh"] = {"host": host.access.address} | (own or {}).get(each["name"], {})
    Path("cluster.yaml").write_text(host.cluster_file({"pools": [{"name": "gpu"}], "hosts": hosts}, host=None, **ssh))


def run(*words, code=0, stdin=b""):
    done = subprocess.run([*KEELWRIGHT, *words], input=stdin, capture_output=True)
    assert (done.returncode, b"Traceback" in done.stderr) == (code, False), done.stderr
    return done


def is_running(host, program):
    return host.run(f"cat /proc/[0-9]*/comm 2>/dev/null | grep -cx {program} || true") != "0\n"


def test_output_is_by_host_through_a_jump_host_and_sudo_without_the_logins_noise(sudoer, other_host):
    sudoer.put("/run/ops/.bashrc", RC_FILES["bash"][1])
    via = other_host.access
    jump = {"host": via.address, "port": via.port, "user": "root", "hostKey": via.host_key}
    describe(sudoer, jump=jump | {"identityFile": via.identity_file}, **AS_OPS)
    done = run("exec", "--pool", "gpu", "--", "id -u; sleep 0.2; umask; cat; printf unended >&2")
    assert done.stdout == b"w1: 0\nw1: 0022\nw2: 0\nw2: 0022\n"
    assert (done.stderr, other_host.logins()) == (b"w1: unended\nw2: unended\nSucceeded on 2 hosts.\n", 1)
    assert run("exec", "w2", "--", "echo", "$HOME; --all", "--", "-o").stdout == b"w2: $HOME; --all -- -o\n"


def test_a_failure_an_unreachable_host_or_an_unknown_key_fails_the_command_and_spares_the_others(host, tmp_path):
    describe(host, {"w1": {"port": free_port()}, "w2": {"hostKey": new_key(tmp_path / "other")}})
    report = json.loads(run("exec", "--all", "-o", "json", "--", "echo out; echo err >&2; exit 7", code=1).stdout)
    cp1, w1, w2 = report["hosts"]
    assert (cp1["outcome"], cp1["exitCode"], cp1["stdout"], cp1["stderr"]) == ("failed", 7, "out\n", "err\n")
    assert (w1["outcome"], w1["exitCode"], "refused" in w1["error"]) == ("unreachable", None, True)
    assert (w2["outcome"], "host key" in w2["error"], report["succeeded"]) == ("unreachable", True, False)
    done = run("exec", "w1", "cp1", "--", "echo here", code=1)
    assert (done.stdout, done.stderr.splitlines()[0]) == (b"cp1: here\n", b"Failed on 1 of 2 hosts:")
    run("ssh", "w1", "--", "true", code=1)
    run("logs", "w2", "kubelet", code=3)


@pytest.mark.parametrize(
    "words",
    [
        "exec --all uptime",
        "exec -- uptime",
        "exec --all --parallel 0 -- uptime",
        "exec --all --timeout soon -- uptime",
        "ssh w3",
        "ssh w1 --tty -- top",
        "logs w1 kublet",
        "logs w1 kubelet --since yesterday",
        "logs w1 kubelet --lines -1",
    ],
)
def test_bad_input_is_refused_before_any_login(host, words):
    describe(host)
    assert (run(*words.split(), code=2).stderr[:7], host.logins()) == (b"error: ", 0)


def test_no_more_commands_run_at_once_than_asked_and_no_fewer(host):
    describe(host)
    run("exec", "--all", "--parallel", "1", "--", "mkdir /run/busy && sleep 0.2 && rmdir /run/busy")
    meet = "touch /run/met.$$; until [ $(ls /run/met.* | wc -l) = 3 ]; do sleep 0.05; done"
    run("exec", "--all", "--parallel", "3", "--timeout", "1m", "--", meet)


def test_a_timeout_ends_the_command_with_its_children_and_keeps_its_output(sudoer):
    describe(sudoer, **AS_OPS)
    stubborn = "trap '' TERM; printf begun; tail -f /dev/null & wait"
    (result,) = asyncio.run(Cluster.load("cluster.yaml").exec(stubborn, ["w1"], timeout=4)).hosts
    assert (result.outcome, result.exit_code, result.stdout) == ("timed-out", None, "begun")
    assert not is_running(sudoer, "tail")


@pytest.mark.parametrize("words", [("exec", "--all"), ("ssh", "w1")])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_command_on_the_hosts(host, words, number):
    describe(host)
    command = ["env", "--default-signal", *KEELWRIGHT, *words, "--", "echo begun; exec sleep 1000"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(number)
        assert (process.wait(), process.stderr.read()) == (128 + number, b"")
    assert not is_running(host, "sleep")


async def cancel_when(host, path, command, *, again=False):
    """The workstation is busy, so the host is always ahead of it."""
    work = asyncio.create_task(Cluster.load("cluster.yaml").exec(command, ["w1"]))
    while not host.path(path).exists():
        assert not work.done(), work.result()
        await asyncio.sleep(0)
        time.sleep(0.02)
    work.cancel()
    while again and work.cancel():
        await asyncio.sleep(0)
    with pytest.raises(asyncio.CancelledError):
        await work


@pytest.mark.parametrize("again", [False, True])
def test_a_command_that_has_only_just_begun_is_ended_however_often_it_is_cancelled(host, again):
    describe(host)
    asyncio.run(cancel_when(host, "/run/begun", "touch /run/begun; exec sleep 1000", again=again))
    assert not is_running(host, "sleep")


def test_a_command_that_is_cancelled_while_a_slow_host_prepares_it_never_begins(sudoer):
    describe(sudoer, **AS_OPS)
    slow = "#!/bin/sh\ntouch /run/preparing\nuntil [ -e /run/prepared ]; do sleep 0.05; done\n"
    sudoer.put("/usr/local/bin/timeout", f'{slow}exec {shutil.which("timeout")} "$@"\n', 0o755)
    asyncio.run(cancel_when(sudoer, "/run/preparing", "touch /run/begun"))
    sudoer.run("touch /run/prepared; while grep -qs '/run/begu[n]' /proc/[0-9]*/cmdline; do sleep 0.1; done")
    assert not sudoer.path("/run/begun").exists()


def test_a_host_that_dies_under_the_command_has_no_exit_code(host):
    describe(host)
    work = Cluster.load("cluster.yaml").exec("echo begun; sleep 1000", ["w1"], on_output=lambda *_: host.power_off())
    (result,) = asyncio.run(work).hosts
    assert (result.outcome, result.exit_code, "connection was lost" in result.error) == ("unreachable", None, True)


def test_huge_output_is_printed_whole_in_bounded_memory_and_json_keeps_its_end(host):
    describe(host)
    size = 150_000_000
    command = [*KEELWRIGHT, "exec", "--pool", "gpu", "--", f"head -c {size} /dev/zero | tr '\\0' x"]
    with subprocess.Popen([*peak_memory.COMMAND, *command], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        printed = sum(chunk.count(b"x") for chunk in iter(lambda: process.stdout.read(1 << 20), b""))
        peak = int(process.stderr.read().split()[-1])
    assert (process.returncode, printed) == (0, 2 * size)
    assert peak < printed
    (result,) = json.loads(run("exec", "w1", "-o", "json", "--", "seq 1000000").stdout)["hosts"]
    assert (len(result["stdout"]), result["stdout"][-8:]) == (MOST_BYTES, "1000000\n")
    assert result["omittedBytes"] == 6_888_896 - MOST_BYTES


def test_control_characters_from_a_host_are_printed_as_text(host):
    describe(host)
    done = run("exec", "w1", "--", r"printf '\033[2Ja\rb\302\233\377é\n' | tee /dev/stderr")
    assert done.stdout.decode() == "w1: \\x1b[2Ja\\rb\\x9b\\xffé\n"
    assert done.stderr.startswith(done.stdout)


def test_ssh_passes_input_output_and_the_exit_code_on_unchanged(sudoer, tmp_path):
    describe(sudoer, **AS_OPS)
    data = random.Random(0).randbytes(5_000_000)
    done = run("ssh", "w1", "--", "cat; echo err >&2; exit 42", stdin=data, code=42)
    assert (done.stdout == data, done.stderr) == (True, b"err\n")
    assert run("ssh", "w1", "--", "head", "-c", "3", stdin=data).stdout == data[:3]
    run("ssh", "w1", "--", "kill -KILL $$", code=128 + signal.SIGKILL)
    (tmp_path / "script").write_text("id -u\n")
    with (tmp_path / "script").open() as script:
        assert subprocess.check_output([*KEELWRIGHT, "ssh", "w1"], stdin=script) == b"0\n"


class Window:
    def __init__(self, ours, process):
        self._ours, self.process = ours, process
        self.seen = b""

    def type(self, keys, then):
        os.write(self._ours, keys.encode())
        start = len(self.seen)
        while then.encode() not in self.seen[start:]:
            assert select.select([self._ours], [], [], 3 * TIMEOUT)[0], self.seen
            self.seen += os.read(self._ours, 4096)

    def resize(self, rows, columns):
        termios.tcsetwinsize(self._ours, (rows, columns))


@contextmanager
def window(*words):
    """Keelwright on a terminal, which it must leave as it found it."""
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(ours, (30, 100))
    before, streams = termios.tcgetattr(theirs), dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    command = ["setsid", "--ctty", "env", "--default-signal", "TERM=vt100", *KEELWRIGHT, *words]
    with subprocess.Popen(command, **streams) as process:
        try:
            yield Window(ours, process)
            process.wait(TIMEOUT)
            assert termios.tcgetattr(ours) == before
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)


@pytest.mark.parametrize("way", ["root", "sudo", "password in the file", "typed password"])
def test_ssh_is_a_terminal_with_a_size_ctrl_c_and_an_exit_code(sudoer, way):
    if way == "sudo":
        edit(sudoer, "/etc/sudoers", WITH_PASSWORD, WITHOUT_PASSWORD)
    describe(sudoer, **{"root": {}, "password in the file": AS_OPS}.get(way, {"user": "ops"}))
    with window("ssh", "w1") as shell:
        if way == "typed password":
            shell.type("", "sudo password of ops")
        shell.type(f"{PASSWORD}\n" * (way == "typed password"), "# ")
        shell.type("echo $(id -u) $TERM $PWD $(stty size)\r", "0 vt100 /run/root 30 100")
        shell.resize(40, 120)
        shell.type("until [ \"$(stty size)\" = '40 120' ]; do sleep 0.1; done; echo re''sized\r", "resized")
        shell.type("sh -c 'echo as''\"\"leep; exec sleep 1000'\r", "asleep")
        shell.type("\x03", "# ")
        shell.type("exit 9\r", "logout")
    assert (shell.process.returncode, PASSWORD.encode() in shell.seen) == (9, False)


@pytest.mark.parametrize("login_shell", ["bash", *SHELLS])
def test_a_command_gets_a_terminal_whatever_the_login_shell(sudoer, login_shell):
    if login_shell != "bash":
        edit(sudoer, "/etc/passwd", "/bin/bash", f"/usr/local/bin/{login_shell}")
    sudoer.put(f"/run/ops/{RC_FILES[login_shell][0]}", RC_FILES[login_shell][1])
    describe(sudoer, **AS_OPS)
    with window("ssh", "w1", "--tty", "--", 'test -t 0 && echo "it\'s! $(id -u)"') as shell:
        shell.type("", "\n")
    assert (shell.process.returncode, shell.seen) == (0, b"it's! 0\r\n")


@pytest.mark.parametrize("end", ["signal", "lost host"])
def test_the_terminal_is_restored_after_a_sudden_end(host, end):
    describe(host)
    with window("ssh", "w1") as shell:
        shell.type("", "# ")
        if end == "signal":
            shell.process.terminate()
        else:
            host.power_off()
            shell.type("", "error: w1: the connection was lost")
    assert shell.process.returncode == (143 if end == "signal" else 1)


@pytest.fixture
def kubeadms_etcd(host):
    """A pod that has crashed once. Its log is in files, since no unit of ours copies it."""
    describe(host)
    host.put("/etc/kubernetes/manifests/etcd.yaml", "")
    host.put(f"{POD_LOGS}/0.log", "2026-01-01T08:00:00.1Z stderr F first\n2026-01-01T09:00:00.1Z stderr F panic\n")
    os.utime(host.path(f"{POD_LOGS}/0.log"), (0, 0))
    host.put(f"{POD_LOGS}/1.log", "2026-01-01T10:00:00.1Z stderr F \x1b[2Jagain\n")
    return host


def test_logs_are_cut_by_time_and_count(kubeadms_etcd):
    def last_words(*options):
        return [line.split()[-1] for line in run("logs", "cp1", "etcd", *options).stdout.decode().splitlines()]

    assert last_words() == ["first", "panic", "\\x1b[2Jagain"]
    assert last_words("--lines", "2") == last_words("--since", "2026-01-01T10:30+02:00") == ["panic", "\\x1b[2Jagain"]
    log = json.loads(run("logs", "cp1", "etcd", "-o", "json", "-n", "1").stdout)
    assert log == {"host": "cp1", "component": "etcd", "lines": ["2026-01-01T10:00:00.1Z stderr F \x1b[2Jagain"]}


def test_a_followed_log_brings_new_lines_and_leaves_no_process(kubeadms_etcd):
    async def follow():
        since = datetime(2026, 1, 1, 10, tzinfo=UTC)
        async with aclosing(Cluster.load("cluster.yaml").logs("cp1", "etcd", follow=True, since=since)) as log:
            assert (await anext(log)).endswith("again")
            with kubeadms_etcd.path(f"{POD_LOGS}/1.log").open("a") as file:
                file.write("2026-01-01T11:00:00.1Z stderr F new\n")
            assert (await anext(log)).endswith("new")

    asyncio.run(follow())
    assert not is_running(kubeadms_etcd, "tail")


def test_a_component_that_a_host_never_had_is_an_error_and_no_empty_log(host):
    async def read():
        return [line async for line in Cluster.load("cluster.yaml").logs("w1", "apiserver")]

    describe(host)
    host.put("/etc/keelwright/kubelet/manifest", "")
    with pytest.raises(InputError, match="w1 has no kube-apiserver") as raised:
        asyncio.run(read())
    assert raised.value.remedy == "It has kubelet."
