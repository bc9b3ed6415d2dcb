"""Another tool's file is named as such, by `validate` and by both importers."""

import re
import shlex
from pathlib import Path

import pytest
from typer.testing import CliRunner

from keelwright.cli import app
from tests.unit.foreign_files import INI, KUBEADM, SAVINGS, YAML, write


def headed(version, kind):
    return f"apiVersion: {version}\nkind: {kind}\nmetadata: {{name: hunter2}}\n"


FILES = {
    "k0sctl": headed("k0sctl.k0sproject.io/v1beta1", "Cluster") + "spec: {hosts: []}\n",
    "RKE": "cluster_name: hunter2\nnodes:\n  - address: 192.0.2.11\n    role: [etcd]\n",
    "kind": "kind: Cluster\napiVersion: kind.x-k8s.io/v1alpha4\nnodes:\n  - role: worker\n",
    "Talos": "version: v1alpha1\nmachine: {type: worker, token: hunter2}\ncluster: {}\n---\napiVersion: v1alpha1\n",
    "kOps": headed("kops.k8s.io/v1alpha2", "Cluster") + "---\n" + headed("kops.k8s.io/v1alpha2", "InstanceGroup"),
    "Cluster API": headed("v1", "Secret") + "---\n" + headed("controlplane.cluster.x-k8s.io/v1beta1", "Any"),
    "kubeconfig": '{"apiVersion": "v1", "kind": "Config", "clusters": [], "users": [{"token": "hunter2"}]}',
    "eksctl": headed("eksctl.io/v1alpha5", "ClusterConfig") + "not: [closed\n",
    "k3s": "token: hunter2\ntls-san: [k8s.test]\n",
    "playbook": "- hosts: all\n  roles: [hunter2]\n",
    "Ansible's own": "[defaults]\n# ours\nremote_user = hunter2\n",
    "Terraform": 'resource "null_resource" "hunter2" {\n  count = 1\n}\n',
    "Kubernetes manifest": headed("apps/v1", "Deployment"),
}
COMMANDS = (("validate", "-f"), ("import", "kubeadm"), ("import", "ansible"))


@pytest.fixture(autouse=True)
def _in_an_empty_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def run(*words):
    return CliRunner().invoke(app, words, catch_exceptions=False)


def refused(saved, *command):
    write(Path(), {"my file.yaml": saved})
    result = run(*command, "my file.yaml")
    (line,) = result.stderr.splitlines()
    assert result.exit_code == 2 and "hunter2" not in line
    return line


def advised(line):
    return shlex.split(re.search("`keelwright ([^`]+)`", line)[1])


@pytest.mark.parametrize(("tool", "text"), FILES.items(), ids=FILES)
def test_one_line_names_the_tool_and_what_can_be_imported(tool, text):
    for command in COMMANDS:
        line = refused(text, *command)
        assert re.search(rf"This is [^.]*{tool}", line) and re.search("inventor(y|ies)", line), line


@pytest.mark.parametrize("save", SAVINGS.values(), ids=SAVINGS)
def test_the_way_of_saving_does_not_hide_the_tool(save):
    assert "RKE" in refused(save(FILES["RKE"]), "plan", "-f")
    assert "inventory" in refused(save(INI), "plan", "-f")


@pytest.mark.parametrize("text", [INI, YAML], ids=["ini", "yaml"])
def test_an_inventory_in_the_wrong_place_is_sent_to_its_importer(text):
    for command in COMMANDS[:2]:
        assert advised(refused(text, *command)) == ["import", "ansible", "my file.yaml"]


def test_each_advised_command_works():
    assert run(*advised(refused(FILES["kind"], "validate", "-f"))).exit_code == 0
    assert run(*advised(refused(Path("NEW.yaml").read_text(), "import", "kubeadm"))).exit_code == 0
    for command in (COMMANDS[0], COMMANDS[2]):
        assert "kind: Cluster" in run(*advised(refused(KUBEADM, *command))).stdout


@pytest.mark.parametrize("slip", [("keelwright/v1", "v1"), ("keelwright/v1", "v1\nmetadata: {}"), ("hosts:", "nodes:")])
def test_a_cluster_file_with_a_slip_is_not_taken_for_another_tools(slip):
    run("init")
    write(Path(), {"cluster.yaml": Path("cluster.yaml").read_text().replace(*slip)})
    result = run("validate")
    assert result.exit_code == 2 and "not a cluster file" not in result.stderr
