"""A real kubelet whose Node is created again, on lab machines behind the AWS stand-in."""

import json
import subprocess

import pytest
from ruamel.yaml import YAML

from keelwright.model.catalog.versions import NEWEST_KUBERNETES
from tests.clouds.stage import cluster_file
from tests.lab.harness import eventually
from tests.long.test_clouds import cloud  # noqa: F401


@pytest.mark.timeout(1200)
@pytest.mark.parametrize("cloud", ["aws"], indirect=True)
def test_a_replaced_machine_gets_its_node_although_its_kubelet_starts_first(cloud):  # noqa: F811
    server, machines, lab = cloud

    def kubectl(words):
        return subprocess.check_output(machines.ssh_command("cp2", [f"kubectl {words}"]), text=True, timeout=60)

    def node():
        found = json.loads(kubectl("get node cp1 -o json"))
        assert found["spec"]["providerID"] == f"aws:///{server.zone_of('cp1')}/{server.of_host('cp1')['instance']}"
        return found

    def owns_its_csi_node():
        listed = json.loads(kubectl("get csinodes -o json"))["items"]
        return after["metadata"]["uid"] in [each["metadata"]["ownerReferences"][0]["uid"] for each in listed]

    prefix = str(machines.subnet.network_address).rpartition(".")[0]
    access = {"sshKeys": [machines.login_key.with_suffix(".pub").read_text().strip()], "allowFrom": [f"{prefix}.2"]}
    document = cluster_file(server, prefix=prefix, name=machines.name, cloudController="external", **access)
    # With static pods, a control-plane node's kubelet runs before its Node can be put right.
    document |= {"kubernetes": {"version": NEWEST_KUBERNETES, "runtime": "pods"}, "artifacts": {"source": "packages"}}
    YAML(typ="safe").dump(document | {"ssh": {"identityFile": str(machines.login_key)}}, lab.file)
    lab.apply()
    kubectl("label node cp1 team=shop")
    before = node()

    lab.run("replace", "cp1", "--yes")
    after = node()
    assert after["metadata"]["uid"] != before["metadata"]["uid"] and not after["spec"].get("unschedulable")
    assert after["metadata"]["labels"] == before["metadata"]["labels"]
    assert after["spec"]["podCIDR"] == before["spec"]["podCIDR"]
    eventually(owns_its_csi_node, "the kubelet has made the CSINode of the new Node")
    assert lab.json("plan")["steps"] == []
