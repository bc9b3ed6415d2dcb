"""From the oldest releases to the newest in one `apply`, under the witness."""

import json

import pytest

from tests.lab.harness import running_lab
from tests.lab.onlookers import deploy_shop

OURS = ("secrets", "deployments", "services", "poddisruptionbudgets", "serviceaccounts", "configmaps")


def objects(lab):
    """Without nulls: 1.34 leaves out a template's empty `creationTimestamp`, which earlier releases print."""
    listed = lab.kubectl("get", ",".join(OURS), "-o", "json").stdout
    found = json.loads(
        listed, object_hook=lambda fields: {key: each for key, each in fields.items() if each is not None}
    )
    return {
        (each["kind"], each["metadata"]["name"]): (each["metadata"]["uid"], each.get("data"), each.get("spec"))
        for each in found["items"]
    }


@pytest.mark.timeout(2400)
def test_one_apply_crosses_three_minors_of_kubernetes_and_one_of_etcd():
    with running_lab("test-far", "--hosts-only", "--kubernetes", "1.31.4") as lab:
        with lab.editing() as spec:
            spec["etcd"] = {"version": "3.4.23"}
        lab.up()
        lab.mark("old")
        deploy_shop(lab)
        before, store = objects(lab), lab.etcd_cluster_id()
        with lab.editing() as spec:
            spec["kubernetes"]["version"], spec["etcd"]["version"] = "1.34.3", "3.5.16"

        lab.kubectl("get", "--raw", "/apis/flowcontrol.apiserver.k8s.io/v1beta3/flowschemas")
        assert "flowcontrol.apiserver.k8s.io/v1beta3" in lab.apply(code=3)["error"]["message"]
        output = lab.witnessed("1.31 to 1.34, etcd 3.4 to 3.5", "apply", "--allow-removed-apis")
        assert all(f"write-record nodes {version}: done" in output for version in ("1.32.3", "1.33.4", "1.34.3"))
        assert {version for host in lab.status()["hosts"] for version in host["versions"].values()} == {
            "1.34.3",
            "3.5.16",
        }
        assert (objects(lab), lab.etcd_cluster_id()) == (before, store)
