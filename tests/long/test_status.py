"""One cluster through each failure that `status` must diagnose. Its next command is pasted as it was printed.

Run it with -s to read the reports.
"""

import json
import os
import pty
import re
import shlex
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import pytest

from keelwright.model import paths
from tests.lab.damage import damage_database, raise_alarm
from tests.lab.harness import eventually, running_lab

HOSTS = ("cp1", "cp2", "cp3", "w1")
IMAGE = "keelwright.local/probe:1"
BALLAST = f"{paths.STATE}/a forgotten dump"


class Operator:
    """Has one home folder, `keelwright` on PATH, a terminal, and a cluster file whose name needs quoting."""

    def __init__(self, lab, *, over_plain_ssh=False):
        self.lab, self.environment = lab, lab.environment()
        folder = Path(tempfile.mkdtemp(dir=lab.folder))
        self.file = folder / "night shift's.yaml"
        spec = {key: value for key, value in lab.spec().items() if not (over_plain_ssh and key == "provider")}
        self.file.write_text(json.dumps(spec))
        (folder / "keelwright").write_text(f'#!/bin/sh\nexec {shlex.join(lab.binary)} "$@"\n')
        (folder / "keelwright").chmod(0o755)
        self.environment["PATH"] = f"{folder}:{self.environment['PATH']}"

    def status(self, *options):
        words = [*self.lab.binary, "status", "-f", self.file, *options]
        done = subprocess.run(words, env=self.environment, capture_output=True, text=True, stdin=subprocess.DEVNULL)
        assert done.returncode in (0, 1) and "Traceback" not in done.stderr, done.stderr
        return done.stdout

    def report(self):
        return json.loads(self.status("-o", "json"))

    def diagnosis(self, code, host):
        """Returns the first finding, and the first command of the text."""
        eventually(lambda: code in {each["code"] for each in self.report()["findings"]}, f"status reports {code}", 60)
        report, text = self.report(), self.status()
        sys.stdout.write(f"\n{text}\n")
        first, line = report["findings"][0], re.search(r"^  next: (.*)$", text, re.MULTILINE)[1]
        assert (report["healthy"], first["code"], first["host"], first["next"]) == (False, code, host, line), report
        assert "pending" not in {each["code"] for each in report["findings"]}
        return first, line

    def paste(self, line):
        keyboard, terminal = pty.openpty()
        try:
            os.write(keyboard, b"y\n")
            done = subprocess.run(
                ["sh", "-c", line], env=self.environment, stdin=terminal, capture_output=True, text=True, timeout=300
            )
        finally:
            os.close(keyboard)
            os.close(terminal)
        assert done.returncode == 0, f"{line}\n{done.stdout}\n{done.stderr[-5000:]}"
        return done.stdout

    def await_health(self):
        try:
            eventually(lambda: self.report()["healthy"], "the cluster is healthy", 90)
        finally:
            sys.stdout.write(f"\nAfterwards:\n{self.status()}\n")
        report = self.report()
        assert (report["operation"], report["tolerance"]["failures"]) == (None, 1)
        assert not any(host["cordoned"] for host in report["hosts"])


@pytest.fixture(scope="module")
def cluster():
    with running_lab("test-status") as lab:
        lab.mark("first")
        yield lab


@pytest.fixture
def lab(cluster, request):
    """After a case that failed, the cluster is repaired by all means, so that the next one starts healthy."""
    failed = request.session.testsfailed
    yield cluster
    if request.session.testsfailed == failed:
        return
    cluster.run("lab", "start", *HOSTS, code=None)
    cluster.run("lab", "heal")
    for host in HOSTS:
        cluster.ssh(host, f"rm -f {shlex.quote(BALLAST)} /run/reboot-required; {_MEND_SCHEDULER}; sync", code=None)
    cluster.kubectl("delete", "deployment,pdb,pod", "--all", "--wait=false", check=False)
    cluster.kubectl("uncordon", "w1", check=False)
    if cluster.run("apply", "--yes", code=None).returncode == 3:
        cluster.run("recover", "--yes", code=None)
    with suppress(AssertionError):
        eventually(lambda: cluster.status()["healthy"], "the cluster is healthy", 45)


_DROP_IN = "/run/systemd/system/kube-scheduler.service.d"
_MEND_SCHEDULER = f"rm -rf {_DROP_IN}; systemctl daemon-reload"


def words_of(line):
    """Without the program and the file."""
    words = shlex.split(line)[1:]
    return " ".join(words[: words.index("-f")] + words[words.index("-f") + 2 :])


@contextmanager
def watching(lab):
    """Yields a function that reads reports until one satisfies a condition."""
    # A shell's background jobs, and all that they start, ignore SIGINT.
    interruptible = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with lab.start("status", "--watch", "--interval", "2s", "-o", "json", preexec_fn=interruptible) as process:
        try:
            yield lambda condition: next(each for each in map(json.loads, process.stdout) if condition(each))
            process.send_signal(signal.SIGINT)
            assert (process.communicate(timeout=30)[1], process.returncode) == ("", 130)
        finally:
            process.kill()


def test_an_unknown_host_key(lab):
    operator = Operator(lab, over_plain_ssh=True)
    finding, line = operator.diagnosis("unreachable", "cp1")
    fingerprint = re.search(r"SHA256:\S+", finding["message"])[0]
    assert fingerprint in lab.ssh("cp1", re.search(r"`(ls .*?)`", finding["advice"])[1])
    assert words_of(line) == "status --trust-new-host-keys"
    operator.paste(line)
    operator.await_health()


@pytest.mark.timeout(240)
def test_a_dead_control_plane_node_which_a_watch_outlives(lab):
    operator, (holder,) = Operator(lab), lab.status()["endpoint"]["holders"]
    with watching(lab) as until:
        until(lambda report: report["healthy"])
        lab.run("lab", "kill", holder)
        assert until(lambda report: not report["healthy"])["tolerance"]["failures"] == 0
        _, line = operator.diagnosis("unreachable", holder)
        operator.paste(line)
        operator.await_health()
        until(lambda report: report["healthy"] and report["tolerance"]["failures"] == 1)


def test_a_control_plane_node_that_is_cut_off(lab):
    operator = Operator(lab)
    lab.run("lab", "isolate", "cp3")
    _, line = operator.diagnosis("unreachable", "cp3")
    operator.paste(line)
    operator.await_health()


def test_a_full_disk(lab):
    operator = Operator(lab)
    lab.ssh("cp2", f"fallocate -l 1T {shlex.quote(BALLAST)}; systemctl --no-block restart etcd")
    finding, line = operator.diagnosis("disk", "cp2")
    assert (words_of(line), f"{BALLAST} is not Keelwright's" in finding["advice"]) == ("apply", True)
    operator.paste(line)
    operator.await_health()
    (warning,) = (each for each in operator.report()["findings"] if each["code"] == "disk")
    assert "no reserve is left" in warning["message"] and BALLAST in operator.paste(warning["next"])
    lab.ssh("cp2", f"rm {shlex.quote(BALLAST)} && sync")


def test_a_damaged_member(lab):
    operator, before = Operator(lab), lab.members()
    damage_database(lab, "cp3")
    raise_alarm(lab, "cp2", "CORRUPT", before["cp3"])
    _, line = operator.diagnosis("etcd-damaged", "cp3")
    operator.paste(line)
    operator.await_health()
    assert [name for name, member in lab.members().items() if member != before[name]] == ["cp3"]


def test_a_stalled_drain(lab):
    operator = Operator(lab)
    lab.kubectl("create", "deployment", "db", f"--image={IMAGE}", "--", "sleep", "inf")
    lab.kubectl("create", "pdb", "db", "--selector=app=db", "--min-available=1")
    eventually(lambda: lab.get("pdb", "db").get("status", {}).get("currentHealthy"), "the pod is ready")
    with lab.start("reboot", "w1", "--yes", "--drain-patience", "15s") as colleague:
        eventually(lambda: lab.get("node", "w1")["spec"].get("unschedulable"), "the node is cordoned")
        # A run that is suspended keeps its lock for 30 s.
        colleague.send_signal(signal.SIGSTOP)
        try:
            report, text = operator.report(), operator.status()
        finally:
            colleague.send_signal(signal.SIGCONT)
        errors = colleague.communicate(timeout=120)[1]
    sys.stdout.write(f"\n{text}\n")
    assert f"process {colleague.pid}," in report["lockHolder"] and "keelwright apply" not in text
    assert "the drain has stalled" in errors
    finding, line = operator.diagnosis("drain", "w1")
    assert "the disruption budget default/db" in finding["message"]
    assert operator.report()["operation"]["outcome"] == "failed"
    operator.paste(line)
    operator.await_health()
    lab.kubectl("delete", "deployment,pdb", "db", "--wait=false")


def test_a_quorum_that_was_lost_with_the_power(lab):
    operator = Operator(lab)
    for host in ("cp1", "cp3"):
        lab.run("lab", "kill", host)
    finding, line = operator.diagnosis("etcd-quorum", None)
    (recovery,) = finding["alternatives"]
    assert (words_of(line), words_of(recovery["next"])) == ("lab start cp1 cp3", "recover --fenced cp1 --fenced cp3")
    operator.paste(line)
    operator.await_health()


def test_a_quorum_that_was_lost_with_the_disks(lab):
    operator = Operator(lab)
    for host in ("cp2", "cp3"):
        lab.run("lab", "wipe", host)
    finding, line = operator.diagnosis("etcd-quorum", None)
    assert (words_of(line), "may be given up" in finding["precondition"]) == ("recover", True)
    operator.paste(line)
    operator.await_health()
    assert "first" in lab.marks()


def test_a_cordon_a_pending_reboot_a_stranger_and_crash_loops(lab):
    def causes():
        return {(each["code"], each["host"]): each for each in operator.report()["findings"] if not each["causedBy"]}

    operator = Operator(lab)
    stranger = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "stranger"}}
    on_w1 = json.dumps({"spec": {"nodeName": "w1"}})
    lab.kubectl("run", "crasher", f"--image={IMAGE}", f"--overrides={on_w1}", "--command", "--", "sh", "-c", "exit 1")
    lab.kubectl("cordon", "w1")
    lab.kubectl("create", "-f", "-", stdin=json.dumps(stranger))
    lab.ssh("cp3", "touch /run/reboot-required")
    failing = r"[Service]\nExecStart=\nExecStart=/bin/false\n"
    lab.ssh("cp1", f"mkdir -p {_DROP_IN}; printf '{failing}' >{_DROP_IN}/fail.conf; systemctl daemon-reload")
    lab.ssh("cp1", "systemctl --no-block restart kube-scheduler")
    expected = {("crash-loop", "cp1"), ("reboot", "cp3"), ("cordoned", "w1"), ("unknown-node", "stranger")}
    try:
        eventually(lambda: {*expected, ("pod-crash-loop", None)} <= causes().keys(), "status shows them all", 90)
    finally:
        sys.stdout.write(f"\n{operator.status()}\n")
    found, counted = causes(), operator.report()["hosts"][0]["restarts"]["kube-scheduler"]
    assert 3 <= counted <= int(lab.ssh("cp1", "systemctl show --value -p NRestarts kube-scheduler"))
    assert "status=1/FAILURE" in operator.paste(found["crash-loop", "cp1"]["next"])
    assert "stranger" in operator.paste(found["unknown-node", "stranger"]["next"])
    lab.kubectl("delete", "node", "stranger")
    assert "Unschedulable" in operator.paste(found["cordoned", "w1"]["next"])
    operator.paste(found["cordoned", "w1"]["alternatives"][0]["next"])
    lab.ssh("cp1", _MEND_SCHEDULER)
    lab.ssh("cp3", "rm /run/reboot-required")
    lab.kubectl("delete", "pod", "crasher", "--wait=false")
    operator.await_health()
