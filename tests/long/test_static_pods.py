"""The control plane as static pods: there and back, and what can happen to it meanwhile."""

import json

import pytest

from tests.lab.harness import eventually, running_lab

CONTROL_PLANE = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler")
MANIFESTS = "/etc/kubernetes/manifests"


@pytest.fixture(scope="module")
def lab():
    with running_lab("test-pods") as lab:
        yield lab


def run_as(lab, runtime):
    with lab.editing() as spec:
        spec["kubernetes"]["runtime"] = runtime


def ready_pods(lab, selector="tier=control-plane"):
    pods = lab.get("pods", "--all-namespaces", "-l", selector)["items"]
    statuses = {pod["metadata"]["name"]: pod["status"].get("containerStatuses", [{}])[0] for pod in pods}
    return {name for name, status in statuses.items() if status.get("ready")}


def process_of(lab, host, component):
    return lab.ssh(host, f"pgrep -f '^/[^ ]*/{component} '; true")


def test_a_cluster_becomes_pods_unnoticed(lab):
    run_as(lab, "pods")
    lab.witnessed("conversion to pods", "apply")
    wanted = {f"{component}-{host}" for component in CONTROL_PLANE for host in lab.hosts("control-plane")}
    eventually(lambda: ready_pods(lab) == wanted, "all are ready pods")
    assert "kubepods" in lab.ssh("cp1", f"cat /proc/{process_of(lab, 'cp1', 'etcd')}/cgroup")
    assert set(lab.versions("kube-apiserver").values()) == {lab.spec()["kubernetes"]["version"]}
    assert lab.json("plan")["steps"] == []


def test_a_pod_that_dies_or_hangs_comes_back_and_so_does_its_host(lab):
    before = {name: process_of(lab, "cp2", name) for name in ("etcd", "kube-scheduler")}
    lab.ssh("cp2", f"kill -KILL {before['etcd']}; kill -STOP {before['kube-scheduler']}")
    lab.run("lab", "kill", "cp3")
    lab.run("lab", "start", "cp3")
    eventually(
        lambda: all(process_of(lab, "cp2", name) not in ("", old) for name, old in before.items()), "new ones run"
    )
    lab.await_health()


def test_a_copy_of_a_manifest_is_refused(lab):
    lab.ssh("w1", f"echo 'keelwright.local/component' >{MANIFESTS}/etcd.yaml.backup")
    assert "etcd.yaml.backup is a copy" in lab.apply(code=3)["error"]["message"]
    lab.ssh("w1", f"rm {MANIFESTS}/etcd.yaml.backup")


def test_the_users_own_pod_comes_and_goes_by_role(lab):
    container = {"name": "a", "image": "keelwright.local/probe:1", "command": ["sleep", "inf"]}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "own", "labels": {"own": "yes"}}}
    pod["spec"] = {"containers": [container], "terminationGracePeriodSeconds": 0}
    (lab.folder / "own.json").write_text(json.dumps(pod))
    with lab.editing() as spec:
        spec["staticPods"] = [{"name": "own", "roles": ["worker"], "source": "own.json"}]
    lab.apply()
    eventually(lambda: ready_pods(lab, "own") == {"own-w1"}, "it runs on the worker")
    with lab.editing() as spec:
        del spec["staticPods"]
    lab.apply()
    eventually(lambda: not ready_pods(lab, "own"), "it is gone")


def test_the_pods_become_units_again_unnoticed(lab):
    run_as(lab, "systemd")
    lab.witnessed("conversion to units", "apply")
    eventually(lambda: not ready_pods(lab), "no pod is left")
    assert [lab.ssh(host, f"ls {MANIFESTS}") for host in lab.hosts()] == [""] * 4
