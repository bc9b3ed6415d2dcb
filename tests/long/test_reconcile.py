"""`reconcile` on real clusters: routine repairs, two copies, an operator, and short certificates."""

import json
import signal
import subprocess
from contextlib import contextmanager
from datetime import UTC, datetime

import pytest

from keelwright.model import paths
from tests.lab import damage
from tests.lab.harness import ETCDCTL, eventually, running_lab

NOTIFY = "cat >>notices"


@pytest.fixture(scope="module")
def lab():
    with running_lab("test-reconcile") as lab:
        # It is never applied: only the local file's commands run.
        with lab.editing() as spec:
            spec["repair"] = {"notify": [NOTIFY]}
        yield lab


def notices(lab):
    """Those since the last call."""
    (file := lab.folder / "notices").touch()
    found = [json.loads(line) for line in file.read_text().splitlines()]
    file.unlink()
    return [(each["event"], each["kind"], each["host"]) for each in found]


def once(lab, *options, code=0):
    report = lab.json("reconcile", "--once", *options, code=code)
    print(json.dumps(report))  # noqa: T201 - a failing test shows it
    return report


def did(report):
    return [(each["kind"], each["host"], each["outcome"]) for each in report["actions"]]


def own_runs(lab):
    return [run for run in lab.json("history")["runs"] if run["command"] == "reconcile"]


@contextmanager
def looping(lab, every="2s"):
    """Yields a function that returns the reports so far."""
    out, err = lab.folder / "loop.out", lab.folder / "loop.err"
    with (
        out.open("w") as reports,
        err.open("w") as log,
        lab.start("reconcile", "--every", every, "-o", "json", stdout=reports, stderr=log) as process,
    ):
        try:
            yield lambda: [json.loads(line) for line in out.read_text().split("\n")[:-1]]
        finally:
            process.send_signal(signal.SIGTERM)
            try:
                process.wait(90)
            finally:
                process.kill()
                print(err.read_text()[-8000:], out.read_text()[-3000:])  # noqa: T201 - a failing test shows it
    assert process.returncode == 0


@pytest.mark.timeout(2700)
def test_a_drill_in_which_only_reconcile_repairs():
    with running_lab("test-reconcile-drill") as lab:
        done = lab.run("drill", "--reconcile", "--rounds", "7", "--keep-going", "--evidence", "seen", code=None)
        print(done.stderr, done.stdout)  # noqa: T201 - the figures
        rounds = json.loads((lab.folder / "seen/result.json").read_text())["rounds"]
        for run in (run for each in rounds if not each["passed"] for run in each["runs"][:8]):
            print(run, (lab.folder / "seen" / run["log"]).read_text()[-2500:])  # noqa: T201 - why it failed
        assert [(each["passed"], each["witness"]["lost"]) for each in rounds] == [(True, 0)] * 7
        assert {run["command"] for each in rounds for run in each["runs"]} == {"reconcile", "verify", "plan"}
        assert {run["command"] for run in lab.json("history")["runs"][1:]} == {"reconcile"}


def test_a_healthy_cluster_is_not_locked_and_gets_the_metrics(lab):
    token = lab.ssh("cp1", f"cat {paths.RUN}/token")
    report = once(lab, "--metrics-file", "reconcile.prom")
    assert (report["state"], report["actions"], notices(lab)) == ("healthy", [], [])
    assert lab.ssh("cp1", f"cat {paths.RUN}/token") == token
    assert 'keelwright_reconcile_state{state="healthy"} 1' in lab.ssh("cp2", f"cat {paths.REPAIR_METRICS}")
    assert f'{{cluster="{lab.name}",state="healthy"}} 1' in (lab.folder / "reconcile.prom").read_text()


def test_it_starts_and_puts_back_and_applies_no_edit(lab):
    written, before = lab.file.read_text(), lab.process_ids("cp2")
    with lab.editing() as spec:
        spec["kubernetes"]["scheduler"] = {"extraArgs": {"v": "3"}}
    lab.add_host("w9", 99, ["worker"])
    lab.ssh("w1", "systemctl stop kubelet")
    lab.ssh("cp2", f"rm {paths.PKI}/apiserver.crt; echo '# edited' >>{paths.UNITS}/kube-scheduler.service")
    try:
        report = once(lab)
    finally:
        lab.file.write_text(written)
    assert sorted(did(report)) == [("repair", "cp2", "done"), ("repair", "w1", "done")]
    assert sorted(notices(lab)) == [("done", "repair", "cp2"), ("done", "repair", "w1")]
    assert [run["outcome"] for run in own_runs(lab)] == ["done", "done"]
    assert lab.process_ids("cp2") == before
    assert [change["path"] for change in lab.json("plan")["changes"]] == ["repair.notify"]


def test_two_copies_rebuild_a_damaged_member_once(lab):
    before, runs = lab.members(), len(own_runs(lab))
    damage.damage_database(lab, "cp3")
    copies = [lab.start("reconcile", "--once", "-o", "json") for _ in range(2)]
    outputs = [copy.communicate(timeout=600) for copy in copies]
    assert [copy.returncode for copy in copies] == [0, 0], outputs
    assert [action for out, _ in outputs for action in did(json.loads(out))] == [("repair", "cp3", "done")], outputs
    assert [name for name, member in lab.members().items() if member != before[name]] == ["cp3"]
    assert (notices(lab), len(own_runs(lab))) == ([("done", "repair", "cp3")], runs + 1)


def test_a_blank_control_plane_node_is_rebuilt(lab):
    before = lab.members()
    lab.run("lab", "wipe", "cp2")
    assert did(once(lab)) == [("repair", "cp2", "done")]
    assert [name for name, member in lab.members().items() if member != before[name]] == ["cp2"]
    assert notices(lab) == [("done", "repair", "cp2")]


def test_a_failed_backup_gets_three_tries_and_a_bloated_etcd_is_defragmented(lab):
    folder = f"{paths.STATE}/backups"
    lab.ssh("cp1", f"rm -rf {folder}; touch {folder}; systemctl start keelwright-backup-run || true")
    reports = [once(lab, code=1) for _ in range(4)]
    assert [did(report) for report in reports] == [[("backup", "cp1", "failed")]] * 3 + [[]]
    assert notices(lab) == [("failed", "backup", "cp1")] * 3 + [("held", "gave-up", "cp1")]
    lab.ssh("cp1", f"rm {folder} {paths.REPAIR_MARKS}/tries:*")
    for host in ("cp2", "cp3"):
        lab.ssh(host, f"rm {paths.REPAIR_MARKS}/tries:*")
    lab.ssh(
        "cp1",
        f"for n in $(seq 80); do head -c 750000 /dev/urandom | base64 -w0 | ({ETCDCTL} put /bloat) >/dev/null; done; "
        f"revision=$({ETCDCTL} del /bloat -w json | grep -o '\"revision\":[0-9]*' | cut -d : -f 2); "
        f"{ETCDCTL} compact --physical $revision; sleep 1; {ETCDCTL} put /after compaction; sleep 1",
    )
    done = did(once(lab))
    assert done == [("backup", "cp1", "done"), ("defrag", None, "done")]
    assert [run["outcome"] for run in own_runs(lab)[-5:]] == ["failed"] * 3 + ["done"] * 2
    assert all(each["databaseBytes"] < 30 << 20 for each in lab.json("etcd", "members")["members"])
    notices(lab)


def test_it_makes_way_for_an_operator_who_arrives_during_a_repair(lab):
    """The unit cannot start until the operator has the lock, so the repair is certain to be under way."""
    drop_in = "/run/systemd/system/kube-scheduler.service.d"
    gate = f"until grep -q apply {paths.RUN}/holder; do sleep 1; done"
    lab.ssh(
        "cp2",
        f"mkdir -p {drop_in}; printf '[Service]\\nExecStartPre=/bin/sh -c \"{gate}\"\\n' >{drop_in}/gate.conf; "
        "systemctl daemon-reload; systemctl stop kube-scheduler",
    )
    before = {host: lab.process_ids(host) for host in ("cp1", "w1")}
    with looping(lab) as reports:
        eventually(lambda: "start kube-scheduler" in (lab.folder / "loop.err").read_text(), "the repair has begun")
        applied = lab.run("apply", "--yes")
        assert "asked to make way" in applied.stderr
        eventually(lambda: [each for each in reports() if each["state"] == "healthy"], "a pass finds nothing to do")
        assert [action for report in reports() for action in did(report)] == [("repair", "cp2", "interrupted")]
    lab.ssh("cp2", f"rm -r {drop_in}; systemctl daemon-reload")
    assert {host: lab.process_ids(host) for host in before} == before, "a change of `repair` restarts nothing"
    assert lab.json("plan")["steps"] == []


def test_its_unit_is_valid(lab):
    (file := lab.folder / "keelwright-reconcile.service").write_text(lab.run("reconcile", "--print-unit").stdout)
    script = 'cat >/run/unit.service; systemd-analyze verify /run/unit.service 2>&1 | grep -v "is not executable"; true'
    with (
        file.open() as unit,
        lab.start("lab", "ssh", "w1", "--", script, stdin=unit, stderr=subprocess.STDOUT) as check,
    ):
        assert "unit.service" not in check.communicate(timeout=60)[0]


@pytest.mark.timeout(1500)
def test_short_certificates_are_outlived_twice_and_no_request_fails(lab):
    """The witness watches until the second set of certificates has expired too."""
    with lab.editing() as spec:
        spec["pki"] = {"leafLifetime": "6m"}
    lab.apply()
    notices(lab)
    script = """
        expiry() { date -d "$("$@" status -o json | sed -n 's/.*"leavesExpire": "\\(.*\\)".*/\\1/p')" +%s; }
        renewals() { grep -sc '"done", "kind": "renew"' notices || true; }
        touch notices
        until [ "$(renewals)" -ge 1 ]; do sleep 2; [ $(($(date +%s) - BEGAN)) -lt 600 ]; done
        second=$(expiry "$@")
        until [ "$(renewals)" -ge 2 ] && [ "$(date +%s)" -gt $((second + 10)) ]; do
          sleep 2; [ $(($(date +%s) - BEGAN)) -lt 1000 ]
        done
    """.replace("BEGAN", f"{datetime.now(UTC).timestamp():.0f}")
    with looping(lab, "10s") as reports:
        lab.witnessed("two renewals", script=f"set +x\n{script}")
        eventually(lambda: reports()[-1]["state"] == "healthy" and lab.status()["healthy"], "all is well", 300)
        done = [action for report in reports() for action in report["actions"]]
    print(done)  # noqa: T201 - the figures
    assert [(each["kind"], each["outcome"]) for each in done[:2]] == [("renew", "done")] * 2
    assert {each["kind"] for each in done} == {"renew"}
