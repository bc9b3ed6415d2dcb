"""The takeover from the real kubeadm and the way back, on one control-plane node. tests/long has it on three."""

import pytest

from keelwright.execute.takeover import TAKEOVER_FUNCTIONS
from tests.lab.adopted import Adopted
from tests.lab.harness import eventually, running_lab
from tests.lab.kubeadm_cluster import KubeadmCluster


@pytest.mark.parametrize("is_whole", [False, pytest.param(True, marks=pytest.mark.long)], ids=["killed", "whole"])
def test_a_cluster_is_taken_over_and_given_back_with_its_data_and_its_pods(is_whole):
    with running_lab("test-takeover", "--control-planes", "1", "--hosts-only", as_written=True) as machines:
        lab = Adopted(machines.name, machines.folder / "adopted")
        lab.folder.mkdir()
        kubeadm = KubeadmCluster(machines, "1.33.4", ("cp1",))
        kubeadm.create({}, {})
        lab.mark("under-kubeadm")
        lab.ssh("w1", "echo 'maxPods: 42' >>/var/lib/kubelet/config.yaml")
        lab.kubectl("label", "node", "w1", "disk=ssd")
        manifests, workloads = lab.ssh("cp1", "cat /etc/kubernetes/manifests/*"), lab.workloads()

        assert lab.adopt(kubeadm.addresses["cp1"])["hosts"] == ["cp1", "w1"]
        pool = {"name": "workers", "labels": {"disk": "ssd"}, "kubelet": {"config": {"maxPods": 42}}}
        assert lab.spec()["pools"] == [pool]
        if is_whole:
            lab.witnessed("takeover of one control-plane node", "apply", "--allow-outage", may_fail=True)
        else:
            lab.kill_at("take-over kube-apiserver: done", "apply", "--yes", "--allow-outage")
            # As the end of the takeover would, so that the way back has these to restore.
            lab.ssh("w1", f"{TAKEOVER_FUNCTIONS}park_certificates")
        assert {"kube-apiserver", "kubelet", "etcd"} <= lab.process_ids("cp1").keys()
        # divert.sh relies on this when it forwards 127.0.0.1 while a server that binds 0.0.0.0 starts.
        assert "kube-apiserver" in lab.ssh("cp1", "ss -Htnp 'dst [::1]:6443'")
        assert lab.workloads() == workloads
        eventually(lambda: lab.get("node", "w1")["status"]["allocatable"]["pods"] == "42", "w1 has its limit", 60)
        assert "Reserved" not in lab.ssh("w1", "cat /etc/keelwright/kubelet/config.json")
        lab.mark("taken-over")

        lab.run("rollback", "--yes", "--allow-outage")
        assert lab.ssh("cp1", "cat /etc/kubernetes/manifests/*") == manifests
        assert lab.ssh("cp1", "ls -d /etc/keelwright /var/lib/keelwright/record 2>/dev/null; true") == ""
        lab.ssh("w1", "test ! -L /etc/kubernetes/pki && test -s /etc/kubernetes/pki/ca.crt")
        assert (lab.workloads(), lab.marks()) == (workloads, {"under-kubeadm", "taken-over"})
