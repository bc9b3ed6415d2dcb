"""The CIS profile and monitoring, on a control-plane node and a worker."""

import re
import ssl
import time

import httpx2
import pytest
from ruamel.yaml import YAML

from keelwright.model.catalog.artifacts import PROBE_IMAGE
from tests.lab.harness import ETCDCTL, eventually, running_lab

PKI = "/etc/kubernetes/pki"
ASK = f"curl -s -m 10 -o /dev/null -w '%{{http_code}}' --cacert {PKI}/ca.crt"
AS_KUBELET = f"--cert {PKI}/kubelet-client.crt --key {PKI}/kubelet-client.key"
SIGNS = {
    "etcd": "etcd_server_has_leader 1",
    "kube-apiserver": "apiserver_request_total",
    "kube-controller-manager": "leader_election_master_status",
    "kube-scheduler": "leader_election_master_status",
    "kube-proxy": "kubeproxy_sync_proxy_rules",
    "api-balancer": 'haproxy_backend_active_servers{proxy="servers"} 1',
    "etcd-balancer": 'haproxy_backend_active_servers{proxy="servers"} 1',
    "host": 'keelwright_certificate_expiry_timestamp_seconds{file="kubelet.crt"}',
}


@pytest.fixture(scope="module")
def lab():
    with running_lab("test-hardening", "--control-planes", "1", "--hosts-only") as lab:
        with lab.editing() as spec:
            spec["kubernetes"]["profile"] = "cis"
            spec["monitoring"] = {"enabled": True}
        lab.up()
        yield lab


@pytest.fixture(scope="module")
def prometheus(lab):
    folder = lab.folder / "prometheus"
    lab.run("monitoring", "export", "--to", str(folder))
    context = ssl.create_default_context(cafile=folder / "ca.crt")
    context.load_cert_chain(folder / "client.crt", folder / "client.key")
    with httpx2.Client(verify=context, trust_env=False, timeout=30) as client:
        yield client


def test_nothing_is_left_to_do_and_the_files_are_private(lab):
    assert lab.json("plan")["steps"] == []
    units = " ".join(f"/etc/systemd/system/{name}.service" for name in ("etcd", "kube-apiserver", "kubelet"))
    private = f"{units} {PKI}/*.key {PKI}/*.pem {PKI}/etcd/*.key /etc/keelwright/*/kubeconfig /etc/cni/net.d/*"
    assert set(lab.ssh("cp1", f"stat -c %a:%U {private}").split()) == {"600:root"}
    assert lab.ssh("cp1", "stat -c %a /var/lib/keelwright/etcd") == "700"
    listeners = lab.ssh("cp1", "ss -Hltn | awk '{print $4}' | grep -E ':(2381|10249|10257|10259)$'").split()
    assert [each.rpartition(":")[0] for each in listeners] == ["127.0.0.1"] * 4


def test_a_pod_gets_seccomp_and_a_limit_on_its_processes(lab):
    lab.kubectl("run", "confined", f"--image={PROBE_IMAGE}", "--command", "--", "sleep", "600")
    eventually(lambda: lab.get("pod", "confined")["status"]["phase"] == "Running", "the pod runs")
    pod = lab.get("pod", "confined")
    # The filter mode alone could be inherited from the workstation.
    filters = "grep Seccomp_filters /proc/self/status | cut -f 2"
    assert int(lab.kubectl("exec", "confined", "--", "sh", "-c", filters).stdout) > int(lab.ssh("w1", filters))
    limited = lab.ssh("w1", "grep -rlsx 4096 --include=pids.max /sys/fs/cgroup; true")
    assert pod["metadata"]["uid"].replace("-", "_") in limited


def test_a_workers_certificate_reaches_neither_etcd_nor_metrics_nor_others_secrets(lab):
    control_plane = f"https://{lab.address('cp1')}"
    lab.mark("of-another")
    assert (
        lab.ssh("w1", f"{ASK} {AS_KUBELET} {control_plane}:6443/api/v1/namespaces/default/secrets/of-another") == "403"
    )
    assert lab.ssh("w1", f"{ASK} -k {AS_KUBELET} {control_plane}:2379/version; true") == "000"
    assert lab.ssh("w1", f"{ASK} {AS_KUBELET} {control_plane}:7444/metrics/etcd") == "403"
    for certificate in ("", f"--cert {PKI}/metrics.pem"):
        assert lab.ssh("w1", f"{ASK} {certificate} {control_plane}:7444/metrics/etcd; true") == "000"
    stored = f"{ETCDCTL} get /registry/secrets/default/of-another --print-value-only | head -c 17"
    assert lab.ssh("cp1", stored) == "k8s:enc:secretbox"


def test_every_exported_target_gives_its_metrics(lab, prometheus):
    jobs = YAML(typ="safe").load(lab.folder / "prometheus/prometheus.yaml")["scrape_configs"]
    targets = [each for job in jobs for each in job["static_configs"]]
    assert len(targets) == len(SIGNS) + 3
    for target in targets:
        path = target["labels"]["__metrics_path__"]
        answer = prometheus.get(f"https://{target['targets'][0]}{path}")
        assert SIGNS[path.removeprefix("/metrics/")] in answer.text, (target, answer)


def test_a_backup_shows_at_once_and_also_after_a_restart_of_the_gateway(lab, prometheus):
    def last_backup():
        text = prometheus.get(f"https://{lab.address('cp1')}:7444/metrics/host").text
        found = re.search(r"^keelwright_backup_last_success_timestamp_seconds (\d+)$", text, re.MULTILINE)
        return int(found[1]) if found else None

    assert last_backup() == 0
    before = int(time.time())
    lab.run("backup", "create", "--unencrypted", "--to", str(lab.folder / "backups"))
    taken = last_backup()
    assert taken >= before
    lab.ssh("cp1", "systemctl restart keelwright-metrics")
    eventually(lambda: last_backup() == taken, "the gateway is back", 30)


def test_monitoring_goes_without_a_trace_or_a_restart(lab):
    before = lab.process_ids("cp1")
    with lab.editing() as spec:
        del spec["monitoring"]
    lab.apply()
    del before["keelwright-metrics"]
    assert lab.process_ids("cp1") == before
    for host in lab.hosts():
        left = "find /etc /var/lib/keelwright/pki -name '*keelwright-metrics*' -o -name metrics.pem; "
        assert lab.ssh(host, left + "ss -Hlxt | grep -E 'keelwright-metrics|:7444'; true") == ""
