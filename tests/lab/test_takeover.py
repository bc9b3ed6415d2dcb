"""The takeover from the real kubeadm and the way back, on one control-plane node. tests/long has it on three."""

from tests.lab.adopted import Adopted
from tests.lab.harness import running_lab
from tests.lab.kubeadm_cluster import KubeadmCluster


def test_a_cluster_is_taken_over_and_given_back_with_its_data_and_its_pods():
    with running_lab("test-takeover", "--control-planes", "1", "--hosts-only", as_written=True) as machines:
        lab = Adopted(machines.name, machines.folder / "adopted")
        lab.folder.mkdir()
        kubeadm = KubeadmCluster(machines, "1.33.4", ("cp1",))
        kubeadm.create({}, {})
        lab.mark("under-kubeadm")
        manifests, workloads = lab.ssh("cp1", "cat /etc/kubernetes/manifests/*"), lab.workloads()

        assert lab.adopt(kubeadm.addresses["cp1"])["hosts"] == ["cp1", "w1"]
        lab.apply("--allow-outage")
        assert {"etcd", "kube-apiserver", "kubelet"} <= lab.process_ids("cp1").keys()
        assert lab.workloads() == workloads
        lab.mark("taken-over")

        lab.run("rollback", "--yes", "--allow-outage")
        assert lab.ssh("cp1", "cat /etc/kubernetes/manifests/*") == manifests
        assert lab.ssh("cp1", "ls -d /etc/keelwright /var/lib/keelwright/record 2>/dev/null; true") == ""
        assert (lab.workloads(), lab.marks()) == (workloads, {"under-kubeadm", "taken-over"})
