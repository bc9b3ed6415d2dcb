"""An inventory's settings land in their fields, and the real components start with what they became."""

import base64
import json
import re
import shlex
import shutil
import subprocess
import sysconfig
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Event, Thread

import pytest

from keelwright.config import load
from keelwright.model import ports
from keelwright.model.services import API_SERVER, ETCD
from keelwright.model.state.record import Trust
from tests.contract.bare_processes import API_PORT, LOOPBACK, BareControlPlane, rendered
from tests.contract.test_import_ansible import imported, roles, run
from tests.lab.harness import eventually
from tests.unit import samples

HOSTS = """\
[masters]
cp1 ip=192.0.2.11 ip6=2001:db8::11
[workers]
w1 ip=192.0.2.21 ip6=2001:db8::21
[gpu_nodes]
g1 ip=192.0.2.31 ip6=2001:db8::31
[all:vars]
kube_version=1.34.3
"""
CA = samples.keys().authorities[Trust.ETCD].public
COMPANY = f"""\
k8s_pod_cidr: 10.32.0.0/16
ipv6_stack: true
kube_pods_subnet_ipv6: fd00:32::/56
enable_network_policy: false
calico_veth_mtu: 1400
kube_vip_address: 192.0.2.10
kube_vip_interface: bond0
http_proxy: proxy.test:3128
https_proxy: http://me:hunter2@proxy.test:3128
no_proxy: "corp.test, not a name"
additional_no_proxy: [198.51.100.0/24]
upstream_dns_servers: [198.51.100.53, 127.0.0.53]
dns_min_replicas: 3
coredns_external_zones: [{{zones: ["corp.test:53"], nameservers: [198.51.100.54]}}]
dns_etchosts: |
  198.51.100.7 git.test  # ours
containerd_registries_mirrors:
  - prefix: docker.io
    mirrors: [{{host: "https://registry-1.docker.io"}}]
  - prefix: quay.io
    server: https://last.test
    mirrors: [{{host: "cache.test:5000", ca: ca.pem, skip_verify: true, header: {{Authorization: hunter2}}}}]
containerd_registry_auth: [{{registry: "cache.test:5000", username: me, password: hunter2}}]
containerd_storage_dir: /data/containerd
containerd_enable_unprivileged_ports: true
containerd_version: 2.1.4
kube_image_repo: cache.test:5000
kube_proxy_mode: ipvs
kube_proxy_scheduler: lc
kube_proxy_sync_period: 10s
kubelet_protect_kernel_defaults: true
kube_oidc_auth: true
kube_oidc_url: https://login.test
kube_oidc_client_id: k8s
kube_oidc_username_claim: email
kube_oidc_ca_cert: {base64.b64encode(CA.encode()).decode()}
kube_webhook_token_auth_url: https://off.test
kube_cert_validity_period: 2160h
drain_timeout: 600s
etcd_data_dir: /fast/etcd
local_path_provisioner_enabled: true
metallb_enabled: true
metallb_config:
  address_pools:
    near: {{ip_range: [192.0.2.64/28]}}
    far: {{ip_range: [203.0.113.0/28], auto_assign: false}}
  layer2: [near]
"""
GPU = """\
node_labels: {topology.kubernetes.io/zone: north}
containerd_default_runtime: nvidia
containerd_additional_runtimes:
  - {name: nvidia, type: io.containerd.runc.v2, options: {BinaryName: /usr/bin/nvrun, SystemdCgroup: "true"}}
"""


@pytest.fixture(autouse=True)
def _in_an_empty_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def test_each_setting_lands_in_its_field_with_what_it_depends_on(monkeypatch):
    report = imported({"hosts": HOSTS, "group_vars/all.yml": COMPANY, "group_vars/gpu_nodes.yml": GPU}, "hosts")
    cluster = report["cluster"]
    assert "hunter2" not in json.dumps(report)
    assert cluster["network"] == {
        "pods": ["10.32.0.0/16", "fd00:32::/56"],
        "services": ["10.96.0.0/12", "fd85:ee78:d8a6:8607::1000/116"],
        "policy": "ignore",
        "mtu": 1400,
        "dns": {
            "replicas": 3,
            "upstreams": ["198.51.100.53"],
            "zones": {"corp.test": ["198.51.100.54"]},
            "hosts": {"git.test": ["198.51.100.7"]},
        },
    }
    assert cluster["kubernetes"]["proxy"]["extraArgs"] == {
        "proxy-mode": "ipvs",
        "ipvs-scheduler": "lc",
        "ipvs-sync-period": "10s",
        "ipvs-strict-arp": "true",
    }
    assert ("ip_vs_lc" in cluster["modules"], cluster["packages"], cluster["sysctls"]["kernel.panic"]) == (
        True,
        ["ipset"],
        "10",
    )
    assert cluster["containerd"] == {
        "dataRoot": "/data/containerd",
        "config": {"plugins": {"io.containerd.grpc.v1.cri": {"enable_unprivileged_ports": True}}},
    }
    runtime = {"type": "io.containerd.runc.v2", "binary": "/usr/bin/nvrun"}
    assert cluster["pools"] == [
        {"name": "gpu-nodes", "containerd": {"runtimes": {"nvidia": runtime}, "defaultRuntime": "nvidia"}}
    ]
    local_path, metallb = cluster["addons"][0]["items"]
    assert local_path == {"preset": "local-path", "values": {"defaultClass": True}}
    assert metallb["addressPools"] == [
        {"name": "near", "addresses": ["192.0.2.64/28"]},
        {"name": "far", "addresses": ["203.0.113.0/28"], "autoAssign": False, "advertise": "none"},
    ]
    left_out = " ".join(report["leftOut"])
    named = (
        "no_proxy upstream_dns_servers skip_verify header artifacts.mirror /var/lib/keelwright webhook_token_auth_url"
    )
    assert [word for word in named.split() if word not in left_out] == []

    # The file lacks only what the notes ask for.
    for name in re.findall(r"environment variable (\w+) is not set", " ".join(report["missing"])):
        monkeypatch.setenv(name, "http://me:mine@proxy.test:3128")
    Path("ca.pem").write_text(CA)
    spec = load(Path("cluster.yaml"))
    assert (spec.http_proxy.http, spec.http_proxy.no_proxy) == (
        "http://proxy.test:3128",
        ("corp.test", "198.51.100.0/24"),
    )
    assert [(each.name, each.mirrors, each.fallback, each.ca, bool(each.password)) for each in spec.registries] == [
        ("quay.io", ("https://cache.test:5000", "https://last.test"), False, None, False),
        ("cache.test:5000", (), True, CA, True),
    ]
    (jwt,) = spec.kubernetes.authentication.jwt
    assert (jwt.issuer.certificate_authority, jwt.claim_mappings.username.claim) == (CA, "email")
    assert (spec.endpoint.interface, spec.pki.leaf_lifetime, spec.upgrade.drain_timeout_seconds) == (
        "bond0",
        "2160h",
        600,
    )
    assert (spec.artifacts.versions.containerd, spec.host_named("g1").zone) == ("2.1.4", "north")
    assert spec.host_named("w1").addresses.texts == ("192.0.2.21", "2001:db8::21")


def test_cilium_becomes_its_preset_and_replaces_kube_proxy():
    settings = "kube_network_plugin=cilium\ncilium_kube_proxy_replacement=strict\nmetrics_server_enabled=yes\n"
    report = imported({"hosts": HOSTS + settings + "kube_proxy_mode=ipvs\npod_cidr=whatever\n"}, "hosts")
    cluster = report["cluster"]
    assert report["valid"] and "pod_cidr (hosts:13)" in " ".join(report["warnings"])
    assert (cluster["network"], cluster["kubernetes"]["proxy"]) == ({"cni": "none"}, {"enabled": False})
    assert [group["items"] for group in cluster["addons"]] == [[{"preset": "cilium"}], [{"preset": "metrics-server"}]]


HARDENED = """\
kube_apiserver_node_port_range: 20000-29999
kube_apiserver_enable_admission_plugins: [PodSecurity, EventRateLimit, AlwaysPullImages, PodSecurityPolicy]
kube_apiserver_admission_control_config_file: true
kube_apiserver_admission_event_rate_limits: {one: {type: Namespace, qps: 50, burst: 100, cache_size: 2000}}
kube_pod_security_use_default: true
kube_apiserver_use_authorization_config_file: true
kube_apiserver_authorization_config_authorizers: [{type: Node, name: node}, {type: RBAC, name: rbac}]
kube_kubeadm_apiserver_extra_args: {insecure-port: 0, anonymous-auth: false, max-requests-inflight: 500}
tls_min_version: VersionTLS12
etcd_quota_backend_bytes: 4294967296
etcd_extra_vars: {ETCD_SNAPSHOT_COUNT: 5000}
kubernetes_audit: true
kubernetes_audit_webhook: true
audit_log_maxage: 7
audit_webhook_mode: blocking
audit_policy_custom_rules: |
  - level: Metadata
    resources: [{group: "", resources: [pods]}]
    verbs: [create]
"""


def test_the_real_control_plane_starts_and_enforces_what_was_imported(tmp_path):
    audited = Event()

    class Sink(BaseHTTPRequestHandler):
        def do_POST(self):
            if b"/pods" in self.rfile.read(int(self.headers["Content-Length"])):
                audited.set()
            self.send_response(200)
            self.end_headers()

    with ExitStack() as stack:
        sink = stack.enter_context(HTTPServer((LOOPBACK, 0), Sink))
        Thread(target=sink.serve_forever, daemon=True).start()
        stack.callback(sink.shutdown)
        url = f"audit_webhook_server_url: http://{LOOPBACK}:{sink.server_port}\n"
        report = imported({"hosts": HOSTS, "group_vars/all.yml": HARDENED + url}, "hosts")
        assert report["valid"], report["missing"]
        moved = json.loads(json.dumps(report["cluster"]).replace("/etc/kubernetes/extra", str(tmp_path)))
        for file in moved["kubernetes"]["apiServer"].pop("files"):
            Path(file["path"]).write_text(file["content"])
        sections, node = {key: moved[key] for key in ("kubernetes", "etcd")}, BareControlPlane(tmp_path)
        stack.callback(shutil.rmtree, tmp_path / "programs")
        alone = f"--initial-cluster=cp1=https://{LOOPBACK}:{ports.ETCD_PEER}"
        stack.enter_context(node.running(rendered(ETCD, **sections), alone, "--unsafe-no-fsync"))
        on_loopback = (f"--secure-port={node.ports[API_PORT]}", "--endpoint-reconciler-type=none")
        stack.enter_context(node.running(rendered(API_SERVER, **sections), *on_loopback))
        api, default = stack.enter_context(node.client()), "/api/v1/namespaces/default"
        account = {"metadata": {"name": "default"}}
        eventually(lambda: api.post(f"{default}/serviceaccounts", json=account).is_success, "the namespace is there")
        pod = {"metadata": {"name": "a"}, "spec": {"hostPID": True, "containers": [{"name": "a", "image": "a"}]}}
        eventually(lambda: "baseline" in api.post(f"{default}/pods", json=pod).text, "Pod Security refuses the pod")
        eventually(audited.is_set, "the audit webhook hears of it")


SITE = """\
[jump]
door ansible_host=198.51.100.1 ansible_port=2200 ansible_user=guest
[master]
master ansible_host=192.0.2.11
[etcd]
master
[k8s_cluster]
worker_nodes
[worker_nodes]
Big_One
[disks]
d1 ansible_host=192.0.2.41 ansible_ssh_common_args='-J other.test'
"""


def test_following_each_message_leads_to_a_valid_file_with_every_host():
    result = run({"hosts": SITE}, "hosts")
    assert result.exit_code == 2 and result.stderr.startswith("hosts:8: worker_nodes is a group")
    mended = SITE.replace("[k8s_cluster]", re.search(r"\[\w+:children\]", result.stderr)[0])
    said = run({"hosts": mended}, "hosts").stderr
    options = [
        *("--role", re.search(r"--role (\w+=worker)", said)[1]),
        *("--kubernetes", re.search(r"--kubernetes .* such as ([0-9.]+[0-9])", said)[1]),
        *("--address", re.search(r"address of (\S+):", said)[1] + "=192.0.2.21"),
    ]
    report = imported({}, "hosts", *options)
    assert (report["valid"], report["warnings"]) == (True, [])
    assert roles(report) == {"master": "control-plane etcd", "big-one": "worker", "d1": "worker"}
    spec = load(Path("cluster.yaml"))
    jumps = [spec.ssh_for(spec.host_named(name)).jump[0] for name in ("master", "d1")]
    assert [(each.user, each.host, each.port) for each in jumps] == [
        ("guest", "198.51.100.1", 2200),
        (None, "other.test", None),
    ]


def test_the_command_for_an_inventory_that_only_ansible_can_read_works(tmp_path):
    text = '[masters.hosts.cp1]\nip = "192.0.2.11"\n[all.vars]\nkube_version = "1.34.3"\n'
    said = run({"my hosts.toml": text}, "my hosts.toml").stderr
    binary, *words = shlex.split(re.search("`([^`]+)`", said)[1])
    environment = {"HOME": str(tmp_path), "LC_ALL": "C.UTF-8"}
    command = [Path(sysconfig.get_path("scripts"), binary), *words]
    subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, check=True)
    assert imported({}, words[-1])["valid"]
