"""Every shape of control plane and every Kubernetes minor, from nothing to a verified cluster."""

import pytest

from tests.lab.harness import running_lab
from tests.lab.installing import CHECKOUT, install


@pytest.mark.parametrize(
    ("control_planes", "etcd_hosts", "workers", "version"),
    [(5, 0, 0, "1.33.4"), (2, 3, 1, "1.32.3"), (1, 0, 0, "1.31.4")],
)
def test_a_cluster_comes_up(control_planes, etcd_hosts, workers, version):
    shape = ("--control-planes", control_planes, "--etcd", etcd_hosts, "--workers", workers, "--kubernetes", version)
    with running_lab("test-shape", *map(str, shape)) as lab:
        status = lab.json("status")
        assert [member["host"] for member in status["etcd"]["members"]] == lab.hosts("etcd")
        assert f"v{version}" in lab.kubectl("get", "--raw", "/version").stdout
        assert lab.json("plan")["steps"] == []


def test_an_install_from_git_brings_up_a_cluster(tmp_path):
    binary = install(tmp_path, f"git+file://{CHECKOUT}")
    with running_lab("test-git", "--control-planes", "1", binary=binary) as lab:
        assert lab.json("status")["healthy"]


def test_a_cluster_without_endpoint_network_proxy_or_dns_waits_for_the_users_own():
    with running_lab("test-bare", "--control-planes", "1", "--hosts-only") as lab:
        with lab.editing() as spec:
            del spec["endpoint"]
            spec["network"] = {"cni": "none", "dns": {"enabled": False}}
            spec["kubernetes"]["proxy"] = {"enabled": False}
        report = lab.up()
        outcomes = {check["name"]: check["outcome"] for check in report["checks"]}
        assert (outcomes["api"], outcomes["pods"]) == ("passed", "skipped")
        assert lab.get("node", "w1")["spec"]["podCIDR"].startswith("10.244.")
        assert "kube-proxy" not in lab.process_ids("w1")
