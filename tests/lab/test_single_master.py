"""One master and one worker on the oldest Kubernetes, run by a wheel installed outside the checkout."""

import signal

import pytest

from keelwright.providers.lab.lab import labs_folder
from tests.lab.harness import ETCDCTL, links, running_lab, traces_of
from tests.lab.installing import build_wheel, install
from tests.lab.support_archive import check_support_archive


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder, before = tmp_path_factory.mktemp("wheel"), links()
    binary = install(folder, build_wheel(folder))
    with running_lab("test-single", "--control-planes", "1", "--kubernetes", "1.31.4", binary=binary) as lab:
        yield lab
    assert (traces_of(lab.name), links()) == ([], before)


def test_it_is_healthy_and_its_controllers_hold_leases(lab):
    status = lab.json("status")
    assert status["leaders"] == {"controllerManager": "cp1", "scheduler": "cp1"}
    assert {host["kubeletVersion"] for host in status["hosts"]} == {"v1.31.4"}


def test_a_support_archive_has_the_logs_and_no_secret(lab):
    check_support_archive(lab)


def test_a_restart_of_the_only_api_server_needs_permission(lab):
    written = lab.file.read_text()
    with lab.editing() as spec:
        spec["kubernetes"]["apiServer"] = {"extraArgs": {"v": 1}}
    assert any(step["outage"] for step in lab.json("plan")["steps"])
    error = lab.apply(code=3)["error"]
    lab.file.write_text(written)
    assert "--allow-outage" in error["remedy"]
    assert lab.json("plan")["steps"] == []


@pytest.mark.parametrize(
    ("old", "new"),
    [("name: w1", "name: w2"), ("kubernetes:", "network: {pods: 10.9.0.0/16}\nkubernetes:")],
)
def test_what_a_cluster_is_built_on_cannot_be_changed(lab, old, new):
    written = lab.file.read_text()
    lab.file.write_text(written.replace(old, new))
    lab.apply(code=3)
    lab.file.write_text(written)
    assert lab.json("plan")["steps"] == []


def test_deleted_and_edited_files_are_put_back_without_a_restart(lab):
    before = lab.process_ids("cp1")
    lab.ssh(
        "cp1",
        "rm /etc/kubernetes/pki/apiserver.key /opt/keelwright/kube-scheduler/current/kube-scheduler; "
        "echo junk >>/etc/keelwright/kubelet/config.json; truncate -s 100 /var/lib/keelwright/pki/ca.crt",
    )
    lab.apply()
    assert lab.json("plan")["steps"] == []
    assert lab.process_ids("cp1") == before


def test_the_ssh_provider_sees_the_same_cluster(lab, tmp_path):
    plain = tmp_path / "plain.yaml"
    plain.write_text(lab.file.read_text().replace("provider: {type: lab}\n", ""))
    assert lab.json("plan", "-f", plain, code=3)["error"]["code"] == "host-key-unknown"
    assert lab.json("status", "-f", plain, "--trust-new-host-keys")["healthy"]


@pytest.mark.long
def test_the_only_master_is_replaced_while_the_workers_pods_carry_on(lab):
    lab.kubectl("run", "stayer", "--image=keelwright.local/probe:1", "--", "sleep", "inf")
    lab.kubectl("wait", "--for=condition=Ready", "pod/stayer", "--timeout=60s")

    def identities():
        container = lab.get("pod", "stayer")["status"]["containerStatuses"][0]["containerID"]
        return container, lab.get("node", "cp1")["metadata"]["uid"], lab.members()

    before = identities()
    lab.ssh("cp1", "mkdir -p /etc/kubernetes/manifests; touch /etc/kubernetes/manifests/mine.yaml")
    assert [file["path"] for file in lab.json("audit", code=1)["files"]] == ["/etc/kubernetes/manifests/mine.yaml"]
    assert lab.json("replace", "cp1", "--yes", code=3)["error"]["code"] == "outage"
    checks = lab.json("replace", "cp1", "--yes", "--allow-outage")["checks"]
    assert {check["outcome"] for check in checks} == {"passed"}
    assert identities() == before
    assert lab.json("audit")["files"] == []
    lab.kubectl("delete", "pod", "stayer", "--grace-period=1")


def test_the_users_checks_gate_a_change_and_ctrl_c_stops_one_safely(lab):
    written, labelled = lab.file.read_text(), "kubectl get node w1 --show-labels | grep tier=bad"
    with lab.editing() as spec:
        spec["hosts"][-1]["labels"] = {"tier": "bad"}
        spec["verify"] = {"commands": [f"PATH={labs_folder() / lab.name}/bin:$PATH; ! {labelled}"]}
    with lab.start("apply", "--yes") as process:
        next(line for line in process.stderr if "baseline ..." in line)
        process.send_signal(signal.SIGINT)
        output = process.communicate()[1]
    assert (process.returncode, "baseline: done" in output, "write-record begun ..." in output) == (4, True, False)
    error = lab.apply(code=1)["error"]
    lab.file.write_text(written)
    assert ("command-1" in error["message"], "was undone" in error["remedy"]) == (True, True)
    assert "tier" not in lab.get("node", "w1")["metadata"]["labels"]


@pytest.mark.long
def test_a_new_encryption_key_takes_over_every_secret(lab):
    def key_of_the_secret():
        return lab.ssh("cp1", f"{ETCDCTL} get /registry/secrets/default/old | grep -ao 'secretbox:v1:[-a-z0-9]*'")

    lab.mark("old")
    before = key_of_the_secret()
    lab.run("rotate", "encryption-key", "--yes", "--allow-outage")
    assert key_of_the_secret() != before
    assert before.rpartition(":")[2] not in lab.ssh("cp1", "cat /var/lib/keelwright/pki/encryption.json")
    assert lab.marks() == {"old"}


def test_a_minor_upgrade_goes_on_after_a_kill_and_then_has_no_way_back(lab):
    with lab.editing() as spec:
        spec["kubernetes"]["version"] = "1.32.3"
    lab.kill_at("w1: drain ...", "apply", "--yes", "--allow-outage")
    lab.apply()
    assert lab.versions("kube-apiserver") == {"cp1": "1.32.3"}
    assert {node["status"]["nodeInfo"]["kubeletVersion"] for node in lab.get("nodes")["items"]} == {"v1.32.3"}
    assert lab.ssh("cp1", "pgrep -c -f -- '--emulated-versio[n]'; true") == "0"
    backup = lab.json("backup", "list")["backups"][0]
    assert backup["location"] in lab.json("rollback", "--yes", code=3)["error"]["remedy"]
