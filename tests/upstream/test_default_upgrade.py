"""A Kubernetes upgrade brings the releases that go with it, to a file that names none of them."""

import pytest

from keelwright.model.catalog.version_rules import default_etcd, dependencies
from keelwright.model.catalog.versions import Version
from tests.lab.harness import running_lab

OLD, NEW = "1.33.4", "1.34.3"
pytestmark = pytest.mark.timeout(2700)


def test_an_upgrade_brings_the_default_etcd_and_a_new_containerd_behind_a_drain():
    etcd = {version: default_etcd(version, "upstream") for version in (OLD, NEW)}
    containerd = {version: dependencies(version, "upstream")["containerd"] for version in (OLD, NEW)}
    assert Version.parse(etcd[OLD]).series == (3, 5) < Version.parse(etcd[NEW]).series
    assert Version.parse(containerd[OLD]).series < Version.parse(containerd[NEW]).series
    with running_lab("test-default-upgrade", "--kubernetes", OLD) as lab:
        assert set(lab.versions("etcd").values()) == {etcd[OLD]}
        with lab.editing() as spec:
            spec["kubernetes"]["version"] = NEW
            assert "etcd" not in spec
        output = lab.witnessed("upgrade on upstream's defaults", "apply")
        assert set(lab.versions("etcd").values()) == {etcd[NEW]}
        assert set(lab.versions("kube-apiserver").values()) == {NEW}
        for host in lab.hosts():
            assert output.index(f"{host}: drain: done") < output.index(f"{host}: restart containerd"), host
            # A pod that had not been drained would still have its old shim.
            binaries = lab.ssh(host, "readlink /proc/[0-9]*/exe; true").split()
            running = {path.split("/")[-2] for path in binaries if "/containerd/" in path}
            assert running == {containerd[NEW]}, host
        assert lab.json("plan")["steps"] == []
