"""A cluster that is pods from its first moment, and so needs a kubelet before it has a store."""

from tests.lab.harness import running_lab


def test_a_control_plane_node_of_pods_is_founded_restored_onto_a_blank_machine_and_destroyed():
    with running_lab("test-born", "--hosts-only", "--control-planes", "1", "--workers", "0") as lab:
        with lab.editing() as spec:
            spec["kubernetes"]["runtime"] = "pods"
        lab.up()
        lab.mark("kept")
        backup = lab.json("backup", "create", "--unencrypted", "--to", str(lab.folder / "backups"))["location"]
        lab.run("lab", "wipe", "cp1")
        lab.run("backup", "restore", backup, "--yes")
        assert lab.marks() == {"kept"}
        assert "kubepods" in lab.ssh("cp1", "cat /proc/$(pgrep -x etcd)/cgroup")
        lab.run("destroy", "--yes", "--name", lab.spec()["name"])
        assert lab.ssh("cp1", "pgrep -l 'etcd|kube'; ls /etc/kubernetes/manifests") == ""
