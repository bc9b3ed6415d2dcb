"""`import ansible` with the real ansible-inventory. Each run of it takes most of a second, so each test shows much."""

import json
import os
import sysconfig
from pathlib import Path

import pytest
from typer.testing import CliRunner

from keelwright.cli import app
from keelwright.config import load
from tests.unit.foreign_files import INI, YAML, write


@pytest.fixture(autouse=True)
def _in_an_empty_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def run(files, *words):
    write(Path(), files)
    return CliRunner().invoke(app, ["import", "ansible", *words], catch_exceptions=False)


def imported(files, *words):
    result = run(files, *words, "-o", "json")
    assert result.exit_code == 0, result.stderr
    report = json.loads(result.stdout)
    Path("cluster.yaml").write_text(report["text"])
    assert not report["valid"] or load(Path("cluster.yaml"))
    return report


def roles(report):
    return {host["name"]: " ".join(host["roles"]) for host in report["cluster"]["hosts"]}


def test_ini_and_yaml_print_the_same_valid_file():
    Path("printed.yaml").write_text(run({"hosts.ini": INI}, "hosts.ini", "--name", "edge").stdout)
    report = imported({"hosts.yml": YAML.encode("utf-16")}, "hosts.yml", "--name", "edge")
    assert load(Path("printed.yaml")) == load(Path("cluster.yaml"))
    assert report["cluster"] == {
        "apiVersion": "keelwright/v1",
        "kind": "Cluster",
        "name": "edge",
        "kubernetes": {"version": "1.34.3"},
        "ssh": {"user": "ops"},
        "hosts": [
            {
                "name": "cp1",
                "address": "192.0.2.11",
                "roles": ["control-plane", "etcd"],
                "ssh": {"host": "198.51.100.11"},
            },
            {"name": "host-192-0-2-21", "address": "192.0.2.21", "roles": ["worker"]},
            {"name": "host-192-0-2-22", "address": "192.0.2.22", "roles": ["worker"]},
        ],
    }


KUBESPRAY = {
    "site/10-hosts.ini": """\
bastion ansible_host=198.51.100.1
[kube-master]
CP_1:2201 ansible_host=198.51.100.11 ip=192.0.2.11 access_ip=203.0.113.11 ansible_password=hunter2
cp-1 ansible_ssh_host=root@198.51.100.12 access_ip=192.0.2.12
[etcd]
e1.example.com ip=192.0.2.31
[nodes]
e1.example.com
""",
    "site/20-workers.yml": "all:\n  children:\n    kube-node:\n      hosts:\n        w[08:09].example.com:\n",
    "site/group_vars/all.yml": """\
kube_version: v1.31.0
ansible_ssh_private_key_file: ~/.ssh/site
ansible_become_password: !vault |
  $ANSIBLE_VAULT;1.1;AES256
  hunter2
registry_token: !unsafe hunter2
ansible_prot: 22
IP: 192.0.2.99
""",
    "site/group_vars/k8s_cluster/main.yml": """\
kube_version: 1.33.4
cluster_name: site.internal
dns_domain: "{{ cluster_name }}"
kube_pods_subnet: 10.32.0.0/16,fd00::/56
loadbalancer_apiserver: {address: 192.0.2.10, port: 8443}
supplementary_addresses_in_ssl_keys: [k8s.example.com]
""",
    "site/group_vars/k8s_cluster/vault.yml": "$ANSIBLE_VAULT;1.1;AES256\nhunter2\n",
    "site/host_vars/w08.example.com": "ip: 192.0.2.28\nnode_labels: {ssd: no}\nnode_taints: ['gpu=1:NoSchedule']\n",
    "site/host_vars/w09.example.com.yaml": "ip: 192.0.2.29\nansible_port: 2209\nansible_user: !vault hunter2\n",
    "site/host_vars/gone.yml": "not: [read\n",
    "site/credentials/key.creds": "hunter2\n",
    "site/vault-password": "hunter2\n",
}


def test_a_kubespray_folder_is_read_with_ansibles_precedence_and_without_its_secrets():
    report = imported(KUBESPRAY, "site")
    cluster, hosts = report["cluster"], {host["name"]: host for host in report["cluster"]["hosts"]}
    assert report["valid"] and "hunter2" not in json.dumps(report)
    assert roles(report) == {
        "cp-1": "control-plane",
        "cp-1-2": "control-plane",
        "e1.example.com": "etcd",
        "w08.example.com": "worker",
        "w09.example.com": "worker",
    }
    assert [(host["address"], host["ssh"]) for host in hosts.values()] == [
        ("192.0.2.12", {"host": "198.51.100.12", "user": "root"}),
        ("192.0.2.11", {"host": "198.51.100.11", "port": 2201}),
        ("192.0.2.31", {"host": "e1.example.com"}),
        ("192.0.2.28", {"host": "w08.example.com"}),
        ("192.0.2.29", {"host": "w09.example.com", "port": 2209}),
    ]
    assert (hosts["w08.example.com"]["labels"], hosts["w08.example.com"]["taints"]) == (
        {"ssd": "no"},
        ["gpu=1:NoSchedule"],
    )
    assert cluster["kubernetes"] == {"version": "1.33.4"}
    assert cluster["ssh"] == {
        "identityFile": "~/.ssh/site",
        "jump": [{"host": "198.51.100.1", "identityFile": "~/.ssh/site"}],
    }
    assert cluster["network"] == {"pods": "10.32.0.0/16", "dnsDomain": "site.internal"}
    assert cluster["endpoint"] == {
        "address": "192.0.2.10",
        "port": 8443,
        "mode": "external",
        "names": ["k8s.example.com"],
    }
    left_out = " ".join(report["leftOut"])
    assert "gone.yml" in left_out and "not `ip`" in left_out
    for word in ("access_ip", "ansible_password", "vault.yml", "IPv6", "registry_token", "`ansible_port`"):
        assert word in left_out


def test_kubeasz_names_its_nodes_and_its_balancer_in_variables():
    text = """\
[kube_master]
192.0.2.11 k8s_nodename='m1'
192.0.2.12
[etcd]
192.0.2.11
[ex_lb]
192.0.2.5 EX_APISERVER_VIP=192.0.2.10 EX_APISERVER_PORT=8443
[all:vars]
k8s_nodename=''
SERVICE_CIDR="10.68.0.0/16"
MASTER_CERT_HOSTS=['k8s.example.com', "*.example.com"]
"""
    report = imported({"hosts": text}, "hosts", "--kubernetes", "v1.34.3")
    assert report["valid"]
    assert roles(report) == {"host-192-0-2-12": "control-plane worker", "m1": "control-plane etcd worker"}
    assert report["cluster"]["network"] == {"services": "10.68.0.0/16"}
    assert list(report["cluster"]["endpoint"].values()) == ["192.0.2.10", 8443, "external", ["k8s.example.com"]]


def test_k3s_servers_get_etcd_and_an_option_wins_over_a_template():
    text = """\
k3s_cluster:
  children:
    server: {hosts: {"192.0.2.[11:13]": }}
    agent: {hosts: {a1: {ansible_host: 127.0.0.1, ansible_port: 2222}}}
  vars: {k3s_version: v1.32.5+k3s1, token: hunter2, api_endpoint: "{{ groups.server[0] }}"}
"""
    report = imported(
        {"inventory.yml": text}, "inventory.yml", "--endpoint", "192.0.2.10", "--address", "a1=192.0.2.21"
    )
    assert report["valid"] and "hunter2" not in json.dumps(report)
    assert list(roles(report).values()) == [*["control-plane etcd"] * 3, "worker"]
    assert report["cluster"]["hosts"][-1]["ssh"] == {"host": "127.0.0.1", "port": 2222}
    assert report["cluster"]["kubernetes"] == {"version": "1.32.5"}
    assert report["cluster"]["endpoint"] == {"address": "192.0.2.10", "mode": "vip"}


def test_what_is_missing_is_named_in_the_file_and_on_stderr():
    result = run({"hosts": "[masters]\nm[1:2].invalid\n[nodes]\n192.0.2.21\n[ectd]\n192.0.2.21\n"}, "hosts")
    assert result.exit_code == 0
    for words in ("--kubernetes", "--endpoint", "address of m1.invalid, m2.invalid:"):
        assert words in result.stdout and words in result.stderr
    assert "ectd is not a misspelt etcd" in result.stdout


@pytest.mark.parametrize(
    ("text", "output"),
    [
        (INI.replace('"v1.34.3"', "1.30").replace(".2.11", ".2.311"), ["hosts:3: ip: ", "hosts:13: ", "unquoted 1.30"]),
        (INI.replace("ops", "\u201cops\u201d"), ["hosts:12: ansible_user: "]),
        ("[web]\nw1\n", ["no group has control-plane nodes", "web"]),
        ("# soon\n", ["names no host"]),
        (INI.replace("\nkube_control_plane", "\nkube_controlplane"), ["hosts:6: ", "undefined group"]),
        (INI.replace("all:vars", "al:vars"), ["hosts:11: ", "undefined group"]),
        (INI + "[a:children]\nb\n[b:children]\na\n[b:vars]\nip=hunter2\n", ["hosts:18: ", "loop"]),
        ("a: {children: {b: {children: {a: }}}}\n", ["hosts:1: ", "loop"]),
        (INI.replace("21:22", "01:100"), ["hosts: ", "equal-length"]),
        (INI + "[a]\na[1:6000]\nb[1:6000]\n", ["hosts: ", "10,000 hosts"]),
    ],
    ids=["values", "quotes", "roles", "empty", "child", "vars", "cycle", "yaml cycle", "range", "too many"],
)
def test_a_wrong_inventory_is_bad_input(text, output):
    result = run({"hosts": text}, "hosts")
    assert (result.exit_code, result.stdout) == (2, "")
    assert all(words in result.stderr for words in output) and "hunter2" not in result.stderr, result.stderr


def test_nothing_beside_the_inventory_or_in_the_users_settings_is_run(tmp_path, monkeypatch):
    mark = tmp_path / "was-run"
    plugin = f"open({str(mark)!r}, 'w').close()\n"
    files = {
        "hosts.ini": INI + f"ansible_ssh_private_key_file=\"{{{{ lookup('pipe', 'touch {mark}') }}}}\"\n",
        "dynamic": f"#!/bin/sh\ntouch {mark}\necho {{}}\n",
        "keyed.yml": f"plugin: constructed\ncompose: {{ip: \"lookup('pipe', 'touch {mark}')\"}}\n",
        "ansible.cfg": "[defaults]\nvault_password_file = ./dynamic\nvars_plugins = ./vars_plugins\n",
        "vars_plugins/mine.py": plugin,
        "inventory_plugins/ini.py": plugin,
        ".ansible/plugins/vars/mine.py": plugin,
    }
    write(tmp_path, files)
    (tmp_path / "dynamic").chmod(0o755)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("ANSIBLE_CONFIG", str(tmp_path / "ansible.cfg"))
    monkeypatch.setenv("ANSIBLE_VAULT_PASSWORD_FILE", str(tmp_path / "dynamic"))
    report = imported({}, ".")
    assert report["valid"] and not mark.exists()
    assert report["cluster"]["ssh"] == {"user": "ops"}
    assert all(words in " ".join(report["leftOut"]) for words in ("a script", "inventory plugin", "a template"))


def test_without_ansible_the_message_names_the_extra(monkeypatch):
    monkeypatch.setenv("PATH", os.devnull)
    monkeypatch.setattr(sysconfig, "get_path", lambda _: os.devnull)
    result = run({"hosts": INI}, "hosts")
    assert result.exit_code == 1 and "keelwright[ansible]" in result.stderr


FLEET = {
    "fleet/hosts.ini": """\
[kube_control_plane]
cp1 ip=192.0.2.11
[GPU_nodes]
g1 ip=192.0.2.31
g2 ip=192.0.2.32 kubelet_max_pods=30
[rack_a]
g1
w1
[plain]
w1 ip=192.0.2.21
w2 ip=192.0.2.22
[kube_node:children]
GPU_nodes
plain
[GPU_nodes:vars]
ansible_user=ubuntu
""",
    "fleet/group_vars/all.yml": """\
kube_version: 1.34.3
kubelet_max_pods: 110
kube_cpu_reserved: 1
kube_master_cpu_reserved: 2
kubelet_feature_gates: [A=true]
kubelet_node_custom_flags: ["--v 2", "--node-ip={{ ip }}"]
additional_sysctl:
  - {name: vm.max_map_count, value: 262144}
  - {name: net.ipv4.ip_forward, value: 0}
""",
    "fleet/group_vars/GPU_nodes.yml": """\
kubelet_max_pods: "50"
node_labels: {gpu: a100}
node_taints: ["nvidia.com/gpu=true:NoSchedule"]
kubelet_config_extra_args:
  cpuManagerPolicy: static
  maxPod: 1
  clusterDomain: other
  evictionSoft: {memory.available: "{{ soft }}"}
""",
}


def test_groups_become_pools_and_every_host_keeps_what_ansible_gives_it():
    report = imported(FLEET, "fleet")
    spec = load(Path("cluster.yaml"))
    assert {host.name: host.pool for host in spec.hosts} == {
        "cp1": None,
        **dict.fromkeys(("g1", "g2"), "gpu-nodes"),
        **dict.fromkeys(("w1", "w2"), "plain"),
    }
    assert report["cluster"]["pools"][0] == {
        "name": "gpu-nodes",
        "labels": {"gpu": "a100"},
        "taints": ["nvidia.com/gpu=true:NoSchedule"],
        "kubelet": {"extraArgs": {"v": "2"}, "config": {"kubeReserved": {"cpu": "1"}, "cpuManagerPolicy": "static"}},
        "ssh": {"user": "ubuntu"},
    }
    configs = [spec.settings_for(host).kubelet.config for host in spec.hosts]
    assert [(each["maxPods"], each["kubeReserved"]["cpu"], each["featureGates"]) for each in configs] == [
        (pods, cpu, {"A": True}) for pods, cpu in ((110, "2"), (50, "1"), (30, "1"), (110, "1"), (110, "1"))
    ]
    assert report["cluster"]["sysctls"] == {"vm.max_map_count": "262144"}
    left_out = " ".join(report["leftOut"])
    assert [word for word in ("ip_forward", "maxPod", "clusterDomain", "evictionSoft") if word not in left_out] == []
