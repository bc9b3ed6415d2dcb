"""kubeadm's procedures for a highly available cluster, as a script without pauses would follow them."""

import json
import logging
from contextlib import contextmanager

from ruamel.yaml import YAML

from benchmarks.versus.turn import NEW, OLD, SPARE, SPARE_LAST_BYTE, timed
from keelwright.model.catalog.artifacts import PROBE_IMAGE
from keelwright.providers.lab.lab import Lab as Machines
from tests.lab.harness import ETCDCTL, eventually
from tests.lab.kubeadm_cluster import LOG, PORT, UNPACK_PROGRAMS, KubeadmCluster, side_by_side, writing
from tests.lab.kubeadm_release import Release

# These and keepalived's are the values in docs/ha-considerations.md of kubernetes/kubeadm.
_HAPROXY = ("option redispatch", "retries 1", "timeout queue 20s", "timeout check 10s", "http-check expect status 200")
_CHECK = "/etc/keepalived/check"
_UPGRADE_OPTIONS = "--etcd-upgrade=false --ignore-preflight-errors=SystemVerification,CreateJob"
_AWAIT_API = "timeout 180 sh -c 'until curl -fksm 5 -o /dev/null https://127.0.0.1:6443/readyz; do sleep 0.3; done'"
_ETCDCTL = ETCDCTL.replace("/opt/keelwright/etcd/current", "/root")


def take(turn):
    newer = Release(NEW) if "upgrade" in turn.operations else None
    with turn.booted_hosts() as lab, _logging_to(turn.file("commands.log")):
        # It is booted later, but every balancer and every table of routes knows it from the start.
        lab.add_host(SPARE, SPARE_LAST_BYTE)
        cluster = Procedure(lab)
        # The guide installs first and then creates, so one creation gives both figures.
        delivery = timed(side_by_side, cluster.upload, cluster.nodes)
        creation = timed(cluster.bring_up)
        turn.record("create-staged", {"seconds": creation})
        turn.record("create", {"seconds": delivery + creation})
        kubeconfig = YAML(typ="safe").load(cluster.kubeconfig)
        if "swap" in turn.operations:
            lab.up("--hosts-only")
            departing = cluster.make_holder_lead_etcd()
            figures = turn.witnessed("swap", kubeconfig, cluster.swap, departing)
            cluster.require_only_control_planes_in_etcd()
            turn.record("swap", figures)
            Machines(lab.name).machine(departing).power_off()
        if newer:
            turn.record("upgrade", turn.witnessed("upgrade", kubeconfig, cluster.upgrade, newer))
        if "power-loss" in turn.operations:
            turn.cut_power(lab, kubeconfig, cluster.make_holder_lead_etcd())


class Procedure(KubeadmCluster):
    """The endpoint is a VIP, with haproxy and keepalived on the control-plane nodes."""

    def __init__(self, lab):
        super().__init__(lab, OLD)
        self._vip, self._servers = lab.spec()["endpoint"]["address"], lab.hosts("control-plane")
        self.endpoint = f"{self._vip}:{PORT}"

    def bring_up(self):
        side_by_side(self._connect, self.nodes)
        self.found({}, {})
        self._await_nodes(self.nodes)
        self._run_a_pod("first")

    def swap(self, departing):
        self.upload(SPARE)
        self._connect(SPARE)
        self.join(SPARE)
        self._await_nodes([SPARE])
        self._drain(departing)
        self.run(departing, "kubeadm reset", "kubeadm reset -f; systemctl stop keepalived haproxy")
        self.control_planes = (*(host for host in self.control_planes if host != departing), SPARE)
        self.kubectl("delete", "node", departing, "--ignore-not-found")
        self._await_nodes(self.nodes)

    def upgrade(self, release):
        def upload(host):
            cargo = release.cargo(is_control_plane=host in self.control_planes, is_upgrade=True)
            self.run(host, "install kubeadm", f"{UNPACK_PROGRAMS}mv kubeadm /usr/local/bin", cargo.binaries)
            self.import_images(host, cargo)

        side_by_side(upload, self.nodes)
        first, *others = self.nodes
        self.run(first, "kubeadm upgrade apply", f"kubeadm upgrade apply -y v{release.version} {_UPGRADE_OPTIONS}")
        for host in others:
            self.run(host, "kubeadm upgrade node", f"kubeadm upgrade node {_UPGRADE_OPTIONS}")
        self.suit_the_corefile()
        for host in self.nodes:
            self._drain(host)
            self.run(host, "restart the kubelet", "mv /root/parts/kubelet /usr/local/bin; systemctl restart kubelet")
            self.kubectl(
                "wait", f"node/{host}", f"--for=jsonpath={{.status.nodeInfo.kubeletVersion}}=v{release.version}"
            )
            self._await_nodes([host])
            self.kubectl("uncordon", host)
        self._run_a_pod("second")
        assert json.loads(self.kubectl("get", "--raw", "/version"))["gitVersion"] == f"v{release.version}"

    def make_holder_lead_etcd(self):
        """Returns the host that then both holds the VIP and leads etcd."""

        def only_holder():
            script = f"ip -o address show to {self._vip}"
            holders = [host for host in self.control_planes if self.run(host, "look for the VIP", script)]
            return len(holders) == 1 and holders[0]

        self._await_nodes(self.nodes)
        holder = eventually(only_holder, "one control-plane node holds the VIP")
        status = self._etcdctl(holder, "endpoint status")[0]["Status"]
        if (member := status["header"]["member_id"]) != status["leader"]:
            others = ",".join(f"https://{self.addresses[host]}:2379" for host in self.control_planes if host != holder)
            self.run(holder, "take the lead of etcd", f"{_ETCDCTL},{others} move-leader {member:x}")
        return holder

    def require_only_control_planes_in_etcd(self):
        """`kubeadm reset` only warns if it cannot remove its member."""
        members = self._etcdctl(self.control_planes[0], "member list")["members"]
        assert sorted(member["name"] for member in members) == sorted(self.control_planes), members

    def _etcdctl(self, host, words):
        """The image has none."""
        script = f"zstd -dc | tar -xmC /root etcdctl\n{_ETCDCTL} -w json {words}"
        return json.loads(self.run(host, f"etcdctl {words}", script, [self.release.etcd_programs]))

    def _connect(self, host):
        script = self.pod_network(host)
        if host in self._servers:
            script += self.haproxy(self._servers, _HAPROXY) + self._keepalived(is_first=host == self._servers[0])
        self.run(host, "set the pod network and the endpoint up", script)

    def _keepalived(self, is_first):
        text = f"""\
vrrp_script has_api {{
  script {_CHECK}
  interval 3
  fall 10
  rise 2
  weight -2
}}
vrrp_instance endpoint {{
  interface eth0
  virtual_router_id 51
  state {"MASTER" if is_first else "BACKUP"}
  priority {101 if is_first else 100}
  virtual_ipaddress {{
    {self._vip}
  }}
  track_script {{
    has_api
  }}
}}
"""
        script = writing(_CHECK, f"#!/bin/sh\nexec curl -fksm 2 -o /dev/null https://127.0.0.1:{PORT}/healthz\n")
        script += writing("/etc/keepalived/keepalived.conf", text)
        return f"{script}chmod 755 {_CHECK}; systemctl start keepalived\n"

    def _await_nodes(self, hosts):
        side_by_side(lambda host: self.run(host, "await its API server", _AWAIT_API), set(hosts) & set(self._servers))
        self.kubectl("wait", "--for=condition=Ready", *(f"node/{host}" for host in hosts))

    def _drain(self, host):
        self.kubectl("drain", host, "--ignore-daemonsets", "--force", "--grace-period=1")

    def _run_a_pod(self, name):
        container = {"name": name, "image": PROBE_IMAGE, "imagePullPolicy": "Never", "command": ["sleep", "inf"]}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": {"containers": [container]}}
        self.kubectl("apply", "--validate=false", "-f", "-", stdin=json.dumps(pod))
        self.kubectl("wait", "--for=condition=Ready", f"pod/{name}")


@contextmanager
def _logging_to(file):
    handler = logging.FileHandler(file)
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    LOG.setLevel(logging.INFO)
    LOG.addHandler(handler)
    try:
        yield
    finally:
        LOG.removeHandler(handler)
        handler.close()
