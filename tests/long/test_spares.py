"""Dead hosts with nobody there: only `reconcile` runs, on a `provider: ssh` cluster with two spares."""

import json
import shlex
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

from keelwright.model.catalog.artifacts import PROBE_IMAGE
from keelwright.providers.lab.lab import Lab as Machines
from keelwright.render.objects.node import OUT_OF_SERVICE
from tests.lab.harness import ETCDCTL, eventually, running_lab

THRESHOLD = 30
# Kubernetes gives a Node up after 50 s, and no host is dead before that.
LONG_ENOUGH = 70
CONTROL_PLANES = ("cp1", "cp2", "cp3")
# As a pod of a StatefulSet does, it stays on a lost Node until that is known to be off.
PINNED = {
    "apiVersion": "v1",
    "kind": "Pod",
    "metadata": {"name": "pinned"},
    "spec": {"nodeName": "w1", "containers": [{"name": "a", "image": PROBE_IMAGE, "command": ["sleep", "9999"]}]},
}


@pytest.fixture(scope="module")
def lab():
    with running_lab("test-spares", "--hosts-only", "--control-planes", "3", "--workers", "1") as lab:
        lab.add_host("cp4", 14)
        lab.add_host("w2", 32, ["worker"])
        with lab.editing() as spec:
            for host in spec["hosts"][-2:]:
                host["spare"] = True
        lab.up("--hosts-only")
        switch_off = shlex.join((*lab.binary, "lab", "kill", "--name", lab.name))
        with lab.editing() as spec:
            del spec["provider"]
            for host in spec["hosts"]:
                host["ssh"] = {"hostKey": Machines(lab.name).machine(host["name"]).host_key}
            spec["repair"] = {
                "unhealthyAfterSeconds": THRESHOLD,
                "fence": f'test -e fence-works && {switch_off} "$KEELWRIGHT_HOST"',
                "notify": "cat >>notices",
            }
        lab.apply()
        yield lab


def on(lab, host, script):
    """Cheaper than `lab ssh`, which would take processor time from what is being measured."""
    command = Machines(lab.name).ssh_command(host, [script])
    return subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL).stdout.strip()


def notices(lab, event="done"):
    lines = path.read_text().splitlines() if (path := lab.folder / "notices").exists() else ()
    return [(each["kind"], each["host"]) for each in map(json.loads, lines) if each["event"] == event]


@contextmanager
def reconciling(lab):
    (lab.folder / "notices").unlink(missing_ok=True)
    log = lab.folder / "reconcile.log"
    with log.open("w") as output, lab.start("reconcile", "--every", "3s", stdout=output, stderr=output) as process:
        try:
            yield log
            assert process.poll() is None
        finally:
            process.kill()
            sys.stdout.write(f"\nreconcile said:\n{log.read_text()[-20000:]}\n")
    assert "Traceback" not in log.read_text()


def record_of(lab, host):
    return on(lab, host, "head -n 1 /var/lib/keelwright/record")


def spares(lab):
    return {each["name"]: each["state"] for each in lab.status()["spares"]}


def test_a_spare_runs_nothing_and_holds_no_secret(lab):
    assert (spares(lab), lab.json("plan")["steps"]) == ({"cp4": "ready", "w2": "ready"}, [])
    assert {"containerd", "etcd", "kube-apiserver", "kubelet"} <= set(on(lab, "cp4", "ls /opt/keelwright").split())
    assert on(lab, "cp4", "find /etc/keelwright /etc/kubernetes /var/lib/keelwright -type f") == ""
    assert on(lab, "cp4", "pgrep -l 'etcd|kube|containerd|haproxy|keepalived'") == ""
    boot = on(lab, "w2", "cat /proc/sys/kernel/random/boot_id")
    lab.run("patch", "w2", "--run", "touch /root/patched", "--reboot", "always", "--yes")
    assert on(lab, "w2", "ls /root/patched") and on(lab, "w2", "cat /proc/sys/kernel/random/boot_id") != boot


def test_a_partition_of_the_reconciler_alone_changes_nothing(lab):
    rule = f"INPUT -s {lab.address(2)} -p tcp --dport 22 -j DROP"
    before = record_of(lab, "cp2"), lab.members()
    with reconciling(lab) as log:
        try:
            on(lab, "cp1", f"iptables -I {rule}")
            eventually(lambda: "cp1: " in log.read_text(), "the host is missed")
            time.sleep(THRESHOLD + 10)
            for host in lab.hosts():
                on(lab, host, f"iptables -C {rule} || iptables -I {rule}")
            eventually(lambda: ("refused", None) in notices(lab, "held"), "it says that it sees no host", 180)
        finally:
            for host in lab.hosts():
                on(lab, host, f"iptables -D {rule}")
    assert (notices(lab, "started"), notices(lab), (record_of(lab, "cp2"), lab.members())) == ([], [], before)


def test_two_dead_control_plane_nodes_change_nothing(lab):
    before = record_of(lab, "cp3"), lab.members()
    with reconciling(lab):
        for host in ("cp1", "cp2"):
            lab.run("lab", "kill", host)
        time.sleep(LONG_ENOUGH)
    assert (notices(lab, "started"), notices(lab), record_of(lab, "cp3")) == ([], [], before[0])
    assert ("too-many-unhealthy", None) in notices(lab, "held")
    for host in ("cp1", "cp2"):
        lab.run("lab", "start", host)
    lab.await_health()
    assert (lab.members(), spares(lab)["cp4"]) == (before[1], "ready")


def test_a_spare_takes_a_dead_control_plane_nodes_place_and_the_dead_one_is_quarantined(lab):
    dead = lab.make_holder_lead_etcd()
    survivor, file = min(set(CONTROL_PLANES) - {dead}), lab.file.read_text()
    members = shlex.join(Machines(lab.name).ssh_command(survivor, [f"{ETCDCTL} member list"]))
    script = f"""sleep 3; "$@" lab kill {dead}; date +%s.%N >killed
        until {members} </dev/null | grep -q ', started, cp4, .*, false$'; do sleep 1; done; date +%s.%N >voter
        until grep -q '"done"' notices; do sleep 1; done"""
    with reconciling(lab):
        command = ("timeout", "300", "sh", "-ec", script, "sh", *lab.binary)
        seen = witness(lab, command)
        figures = ("acknowledged", "failed", "deferred", "lost", "staleReads", "longestGapSeconds")
        sys.stdout.write(f"\nwitnessed a dead {dead}: {seen['command']} { ({key: seen[key] for key in figures}) }\n")
        assert (seen["command"]["exitCode"], seen["lost"], seen["staleReads"]) == (0, 0, 0)
        killed, voter = (float((lab.folder / name).read_text()) for name in ("killed", "voter"))
        sys.stdout.write(f"a voter {voter - killed - THRESHOLD:.0f} s after the threshold of {THRESHOLD} s\n")
        assert notices(lab) == [("swap", dead)]

        status = lab.status()
        assert status["healthy"] and not status["drift"], status["findings"]
        assert sorted(lab.members()) == sorted({*CONTROL_PLANES, "cp4"} - {dead})
        (advice,) = (each["advice"] for each in status["findings"] if each["code"] == "spare-in-use")
        assert f"remove the entry of {dead}; remove `spare: true` from cp4" in advice
        assert (lab.json("plan")["steps"], lab.file.read_text()) == ([], file)

        lab.run("lab", "start", dead)
        eventually(lambda: ("quarantine", dead) in notices(lab), "the dead host is quarantined", 180)
        assert on(lab, dead, "pgrep -l 'etcd|kube|keepalived'; ls /var/lib/keelwright/record") == ""
        eventually(lambda: lab.status()["lockHolder"] is None, "the run has ended")
    lab.run("backup", "create")
    listed = lab.json("backup", "list")
    assert listed["backups"] and not listed["unreachable"]

    running = {host: lab.process_ids(host) for host in (survivor, "cp4", "w1")}
    lab.drop_hosts(dead)
    with lab.editing() as spec:
        del next(host for host in spec["hosts"] if host["name"] == "cp4")["spare"]
    assert {step["action"] for step in lab.apply()["steps"]} <= {
        "baseline",
        "write-record",
        "verify",
        "prune-state-disk",
    }
    assert {host: lab.process_ids(host) for host in running} == running
    assert spares(lab) == {"w2": "ready"}


def witness(lab, command):
    done = lab.run("witness", "-o", "json", "--no-pod-traffic", "--", *command, code=None)
    assert done.stdout.startswith("{") and "error" not in json.loads(done.stdout), done.stdout + done.stderr
    return json.loads(done.stdout)


def test_a_worker_that_is_cut_off_keeps_its_pods_until_it_is_fenced(lab):
    def kubectl(words):
        return on(lab, lab.hosts("control-plane")[0], f"kubectl {words}")

    def phase():
        return kubectl("get pod pinned -o jsonpath={.status.phase}")

    kubectl(f"create -f - <<'END'\n{json.dumps(PINNED)}\nEND")
    eventually(lambda: phase() == "Running", "the pod runs")
    with reconciling(lab):
        lab.run("lab", "isolate", "w1")
        eventually(lambda: ("release-pods", "w1") in notices(lab, "failed"), "the fence has failed", 180)
        assert phase() == "Running" and OUT_OF_SERVICE.key not in kubectl("get node w1 -o yaml")
        (lab.folder / "fence-works").touch()
        eventually(lambda: {("swap", "w1"), ("release-pods", "w1")} <= set(notices(lab)), "w2 stands in", 240)
        assert not Machines(lab.name).machine("w1").is_on
        eventually(lambda: not phase(), "the pod is released")
        eventually(lambda: kubectl("get nodes -o name").count("node/w") == 1, "the Node is deleted", 180)
    assert lab.status()["healthy"] and spares(lab)["w2"] == "standing in"
