"""A cluster of the real kubeadm: adopted, given back, adopted again, upgraded, and with a node swapped."""

import base64
import json
from dataclasses import dataclass

import pytest

from tests.lab.adopted import Adopted
from tests.lab.harness import ETCDCTL, running_lab
from tests.lab.kubeadm_cluster import KubeadmCluster
from tests.lab.onlookers import deploy_shop

OLD, NEW = "1.33.4", "1.34.3"
POLICY, ENCRYPTION = "/etc/kubernetes/own-policy.json", "/etc/kubernetes/own-encryption.json"
AES = {"aescbc": {"keys": [{"name": "own", "secret": base64.b64encode(bytes(range(32))).decode()}]}}
FILES = {
    POLICY: json.dumps({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [{"level": "None"}]}),
    ENCRYPTION: json.dumps(
        {
            "apiVersion": "apiserver.config.k8s.io/v1",
            "kind": "EncryptionConfiguration",
            "resources": [{"resources": ["secrets"], "providers": [AES, {"identity": {}}]}],
        }
    ),
}
FLAGS = {"event-ttl": "7h", "audit-policy-file": POLICY, "encryption-provider-config": ENCRYPTION}


@dataclass
class Scene:
    kubeadm: KubeadmCluster
    lab: Adopted

    def servers(self):
        return [self.lab.ssh(host, "pgrep -a kube-apiserver") for host in self.lab.hosts("control-plane")]


@pytest.fixture(scope="module")
def scene():
    with running_lab("test-adopt", "--hosts-only") as machines:
        lab = Adopted(machines.name, machines.folder / "adopted")
        lab.folder.mkdir()
        machines.add_host("cp4", 104)
        machines.up("--hosts-only")
        kubeadm = KubeadmCluster(machines, OLD)
        kubeadm.create(FLAGS, FILES)
        deploy_shop(machines)
        machines.mark("old")
        yield Scene(kubeadm, lab)


def test_adopt_stops_where_control_plane_nodes_differ(scene):
    lab, address = scene.lab, scene.kubeadm.addresses["cp1"]
    lab.ssh("cp2", f"cp {POLICY} /root/policy; echo >>{POLICY}")
    differing = lab.adopt(address, code=3)["error"]["message"]
    lab.ssh("cp2", f"cat /root/policy >{POLICY}")
    assert f"The kube-apiserver of cp1 and that of cp2 differ in files {POLICY}" in differing
    assert "Name a control-plane node" in lab.adopt(scene.kubeadm.addresses["w1"], code=2)["error"]["remedy"]
    assert not lab.file.exists()


def test_adopt_writes_the_file_and_changes_nothing(scene):
    lab = scene.lab
    assert lab.adopt(scene.kubeadm.addresses["cp2"])["hosts"] == ["cp1", "cp2", "cp3", "w1"]
    assert lab.spec()["kubernetes"]["apiServer"]["extraArgs"]["event-ttl"] == "7h"
    assert AES["aescbc"]["keys"][0]["secret"] not in lab.file.read_text() + lab.run("plan", "--verbose").stdout
    assert [step["host"] for step in lab.json("plan")["steps"] if step["action"] == "take-over"].count("cp1") == 5
    assert lab.ssh("cp1", "ls /var/lib/keelwright /etc/keelwright 2>/dev/null | grep -v -e lost -e :; true") == ""


def test_a_takeover_that_is_killed_goes_on_and_is_given_back(scene):
    lab, before = scene.lab, scene.lab.workloads()
    manifests = lab.ssh("cp1", "cat /etc/kubernetes/manifests/*")
    for moment in ("cp2: take-over kubelet", "cp2: take-over kube-apiserver", "take-over etcd"):
        lab.kill_at(moment, "apply", "--yes", after_seconds=1)
    lab.apply()
    lab.kill_at("give-back kube-apiserver", "rollback", "--yes", after_seconds=1)
    lab.run("rollback", "--yes")
    assert lab.ssh("cp1", "cat /etc/kubernetes/manifests/*") == manifests
    assert lab.ssh("cp1", "ls -d /etc/keelwright /var/lib/keelwright/record 2>/dev/null; true") == ""
    lab.ssh("cp1", "kubeadm certs check-expiration && systemctl cat kubelet | grep -q KUBELET_KUBEADM_ARGS")
    assert (scene.lab.workloads(), lab.marks()) == (before, {"old"})


def test_a_takeover_loses_no_write_and_restarts_no_workload(scene):
    lab, before = scene.lab, scene.lab.workloads()
    token = lab.kubectl("create", "token", "default").stdout
    lab.witnessed("takeover from kubeadm", "apply")
    assert (scene.lab.workloads(), lab.marks(), lab.json("plan")["steps"]) == (before, {"old"}, [])
    review = {"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": {"token": token}}
    assert '"authenticated": true' in lab.kubectl("create", "-f", "-", "-o", "json", stdin=json.dumps(review)).stdout
    lab.mark("new")
    assert "k8s:enc:aescbc:v1:own:" in lab.ssh("cp1", f"{ETCDCTL} get /registry/secrets/default/new | tr -cd ' -~'")


def test_an_adopted_cluster_is_upgraded_unnoticed(scene):
    lab = scene.lab
    with lab.editing() as spec:
        spec["kubernetes"]["version"] = NEW
    lab.witnessed("upgrade of an adopted cluster", "apply")
    assert set(lab.versions("kube-apiserver").values()) == set(lab.versions("kubelet").values()) == {NEW}
    lab.run("rollback", "--yes", code=3)


def test_a_control_plane_node_of_it_is_swapped_unnoticed_and_the_flag_is_still_there(scene):
    lab, kubeadm = scene.lab, scene.kubeadm
    kubeadm.prepare("cp4")
    # A node that goes for good must refuse connections at some point, or its balancer would never learn of it.
    kubeadm.balance(("cp1", "cp2", "cp3", "cp4"), redispatch=True)
    consent = lab.drop_hosts("cp1")
    with lab.editing() as spec:
        spec["hosts"].append(spec["hosts"][0] | {"name": "cp4", "address": kubeadm.addresses["cp4"]})
    drop_in = "/usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf"
    assert drop_in in lab.run("apply", "--trust-new-host-keys", "--yes", *consent, code=3).stderr
    lab.ssh("cp4", f"rm {drop_in}")
    lab.witnessed(
        "swap in an adopted cluster", "apply", "--trust-new-host-keys", *consent, options=["--trust-new-host-keys"]
    )
    assert sorted(lab.members()) == ["cp2", "cp3", "cp4"]
    assert all("--event-ttl=7h" in command and POLICY in command for command in scene.servers())
    assert lab.marks() == {"old", "new"}
