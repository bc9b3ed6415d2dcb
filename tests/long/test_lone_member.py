"""Clusters that begin with one control-plane node: with auxiliary members, and on an etcd that others run."""

from tests.lab.external_etcd import start_external_etcd
from tests.lab.harness import running_lab

ONE = ("--control-planes", "1", "--hosts-only")


def test_with_auxiliaries_the_lone_member_restarts_and_the_cluster_grows_unnoticed():
    with running_lab("test-auxiliary", *ONE) as lab:
        with lab.editing() as spec:
            spec["etcd"] = {"auxiliary": True}
        lab.up()
        assert sorted(lab.members()) == ["cp1", "cp1_aux1", "cp1_aux2"]
        before = lab.process_ids("cp1")["etcd"]
        with lab.editing() as spec:
            spec["etcd"]["extraArgs"] = {"snapshot-count": 9000}
        lab.witnessed("restart of the lone member", "apply")
        assert lab.process_ids("cp1")["etcd"] != before

        for number in (2, 3):
            lab.add_host(f"cp{number}", 100 + number)
        lab.witnessed("auxiliaries to three", "apply", killed_at=["remove-member etcd-aux"])
        assert sorted(lab.members()) == ["cp1", "cp2", "cp3"]
        assert lab.ssh("cp1", "find /etc /var/lib/keelwright -name '*etcd-aux*'; pgrep -f 'cp1_au[x]'; true") == ""


def test_a_cluster_is_founded_on_an_external_etcd_and_a_second_is_refused():
    with running_lab("test-external", "--control-planes", "1") as lab:
        external = start_external_etcd(lab, "cp1", 3379, tls=True)
        lab.run("destroy", "--yes", "--name", lab.spec()["name"])
        lab.move_etcd_to()
        with lab.editing() as spec:
            spec["etcd"] = {"external": external}
        lab.apply()
        assert (list(lab.members()), "etcd" in lab.process_ids("cp1")) == (["default"], False)
        lab.run("destroy", "--yes", "--name", lab.spec()["name"])
        assert "already holds a Kubernetes cluster" in lab.apply(code=3)["error"]["message"]
