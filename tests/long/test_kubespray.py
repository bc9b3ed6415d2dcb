"""Clusters in Kubespray's layout: adopted, given back, upgraded, and with a control-plane node swapped.

Each test on the three control-plane nodes can be selected alone.
"""

import base64
import json
import sys
from contextlib import contextmanager
from datetime import UTC, datetime

import pytest
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from keelwright import pki
from keelwright.model.state.record import Trust
from tests.lab.adopted import Adopted
from tests.lab.harness import eventually, running_lab
from tests.lab.kubeadm_cluster import writing
from tests.lab.kubespray_cluster import KubesprayCluster
from tests.lab.onlookers import deploy_shop
from tests.unit.kubespray_layout import ETCD_SSL, NODE_DNS, SSL

pytestmark = pytest.mark.timeout(1800)

OLD, NEW = "1.33.4", "1.34.3"
FORMER_KEY = rsa.generate_private_key(65537, 2048)
# It is asked only about tokens that no other authenticator accepts, but no server starts without its CA.
WEBHOOK = {
    "clusters": [{"name": "a", "cluster": {"server": "https://127.0.0.1:9", "certificate-authority": "hook-ca.crt"}}],
    "users": [{"name": "a", "user": {}}],
    "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
    "current-context": "a",
}
FLAGS = {
    "service-account-key-file": [f"{SSL}/sa.pub", f"{SSL}/former.pub"],
    "authentication-token-webhook-config-file": f"{SSL}/hook.yaml",
}
THEIRS = (
    "sha256sum /etc/kubernetes/manifests/* /etc/kubernetes/*.conf /etc/systemd/system/etcd.service "
    "/etc/systemd/system/kubelet.service 2>/dev/null; readlink /etc/kubernetes/pki; "
    "systemctl is-enabled etcd kubelet k8s-certs-renew.timer 2>&1; ls -d /etc/keelwright 2>&1; true"
)
LISTENER = "ss -Hltnp 'src 127.0.0.1:6443'"
EVIDENCE = (
    "ls -A /etc/kubernetes/manifests /var/lib/keelwright/kubeadm; ss -Hltnp; nft list table ip keelwright_bypass; "
    "for unit in etcd kube-apiserver kube-scheduler api-balancer kubelet; do journalctl -qn 15 -u $unit; done; true"
)


def own_files():
    public = serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    return {
        f"{SSL}/former.pub": FORMER_KEY.public_key().public_bytes(*public).decode(),
        f"{SSL}/hook.yaml": json.dumps(WEBHOOK),
        f"{SSL}/hook-ca.crt": pki.new_keys(datetime.now(UTC)).bundle(Trust.KUBERNETES),
    }


def in_place_of_kube_vip(host):
    """It has kube-vip's name and mount, and holds no address."""
    container = {
        "name": "kube-vip",
        "image": "keelwright.local/probe:1",
        "command": ["sh", "-c", "trap exit TERM; sleep 86400 & wait"],
        "env": [{"name": "vip_nodename", "value": host}],
        "volumeMounts": [{"name": "kubeconfig", "mountPath": "/etc/kubernetes/admin.conf"}],
    }
    volume = {"name": "kubeconfig", "hostPath": {"path": f"/etc/kubernetes/{'super-' * (host == 'cp1')}admin.conf"}}
    spec = {"hostNetwork": True, "containers": [container], "volumes": [volume]}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "kube-vip", "namespace": "kube-system"}}
    return writing("/etc/kubernetes/manifests/kube-vip.yml", json.dumps(pod | {"spec": spec}))


class Scene:
    def __init__(self, machines, **shape):
        self.lab, self.cluster = (
            Adopted(machines.name, machines.folder / "adopted"),
            KubesprayCluster(machines, OLD, **shape),
        )
        self.lab.folder.mkdir()
        self.cluster.create(FLAGS, own_files())
        for host in self.cluster.control_planes:
            self.cluster.run(host, "add a static pod", in_place_of_kube_vip(host))
        deploy_shop(machines)
        eventually(lambda: self._runs(f"kube-vip-{self.cluster.control_planes[-1]}"), "the static pods run")
        machines.mark("old")
        self.lab.adopt(self.cluster.addresses["cp1"])
        sys.stdout.write(self.lab.file.read_text())

    def _runs(self, pod):
        return " 1/1 " in self.lab.kubectl("get", "-n", "kube-system", "pod", pod, check=False).stdout

    def workloads(self):
        return {name: container for name, container in self.lab.workloads().items() if name != "nginx-proxy-w1"}

    def theirs(self):
        return [f"{host}: {line}" for host in self.cluster.nodes for line in self.lab.ssh(host, THEIRS).splitlines()]

    def take_over(self):
        if self.lab.json("plan")["steps"]:
            self.lab.apply()

    def require_all_works(self):
        lab = self.lab
        lookup = ("exec", "deployment/shop", "--", "nslookup", "-type=a", "kubernetes.default.svc.cluster.local")
        answer = self.cluster.kubectl(*lookup)
        assert NODE_DNS in answer
        assert "10.215.0.1" in answer
        claims = lab.kubectl("create", "token", "default").stdout.split(".")[1]
        signed = f"{_unpadded(json.dumps({'alg': 'RS256'}).encode())}.{claims}"
        token = f"{signed}.{_unpadded(FORMER_KEY.sign(signed.encode(), padding.PKCS1v15(), hashes.SHA256()))}"
        review = json.dumps({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": {"token": token}})
        assert '"authenticated": true' in lab.kubectl("create", "-f", "-", "-o", "json", stdin=review).stdout
        assert "old" in lab.marks()

    def require_is_ours(self):
        lab = self.lab
        assert "haproxy" in lab.ssh("w1", LISTENER)
        assert lab.ssh("w1", "ls /etc/kubernetes/manifests; readlink /etc/kubernetes/pki") == "/var/lib/keelwright/pki"
        assert lab.ssh("cp1", "systemctl is-active k8s-certs-renew.timer; true") == "inactive"
        assert lab.json("plan")["steps"] == []
        self.require_all_works()

    @contextmanager
    def showing_failures(self):
        try:
            yield
        except AssertionError:
            for host in self.cluster.nodes:
                output = self.lab.ssh(host, EVIDENCE, code=None)
                sys.stdout.write(f"\n--- {host}\n" + "".join(f"{line[:300]}\n" for line in output.splitlines()))
            raise


def _unpadded(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def test_one_control_plane_node_is_taken_over_in_one_outage_and_given_back():
    with running_lab("test-kubespray-one", "--control-planes", "1", "--hosts-only") as machines:
        scene = Scene(machines, control_planes=("cp1",))
        lab, workloads, theirs = scene.lab, scene.workloads(), scene.theirs()
        with scene.showing_failures():
            assert "the API is down once" in lab.run("plan").stdout
            lab.witnessed("takeover of one control-plane node", "apply", "--allow-outage", may_fail=True)
            scene.require_is_ours()
            lab.mark("new")
            lab.kill_at("give-back etcd", "rollback", "--yes", "--allow-outage", after_seconds=3)
            lab.run("rollback", "--yes", "--allow-outage")
            assert (scene.theirs(), scene.workloads(), lab.marks()) == (theirs, workloads, {"old", "new"})
            assert "nginx" in lab.ssh("w1", LISTENER)


def test_etcd_on_a_host_of_its_own_stays_as_it_is():
    with running_lab("test-kubespray-etcd", "--control-planes", "1", "--hosts-only") as machines:
        machines.set_roles("cp1", "control-plane")
        machines.add_host("etcd1", 141, ["etcd"])
        machines.up("--hosts-only")
        scene = Scene(machines, control_planes=("cp1",), etcd_hosts=("etcd1",))
        lab, workloads, member = scene.lab, scene.workloads(), scene.lab.ssh("etcd1", "pidof etcd")
        with scene.showing_failures():
            assert lab.spec()["etcd"]["external"]["endpoints"] == [f"https://{scene.cluster.addresses['etcd1']}:2379"]
            lab.witnessed("takeover beside an external etcd", "apply", "--allow-outage", may_fail=True)
            scene.require_is_ours()
            assert (scene.workloads(), lab.ssh("etcd1", "pidof etcd")) == (workloads, member)
            assert lab.status()["healthy"]


@pytest.fixture(scope="module")
def three():
    with running_lab("test-kubespray", "--hosts-only") as machines:
        machines.add_host("cp4", 104)
        machines.up("--hosts-only")
        yield Scene(machines)


def test_a_takeover_that_is_killed_goes_on_and_is_given_back(three):
    lab, workloads, theirs = three.lab, three.workloads(), three.theirs()
    with three.showing_failures():
        for moment in ("cp2: take-over kubelet", "cp2: take-over kube-apiserver", "take-over etcd", "take-over api-"):
            lab.kill_at(moment, "apply", "--yes", after_seconds=1)
        lab.apply()
        three.require_is_ours()
        for moment in ("give-back api-balancer", "give-back etcd"):
            lab.kill_at(moment, "rollback", "--yes", after_seconds=1)
        lab.run("rollback", "--yes")
        assert three.theirs() == theirs
        assert three.workloads() == workloads
        assert "nginx" in lab.ssh("w1", LISTENER)
        three.require_all_works()


def test_it_is_taken_over_unnoticed(three):
    lab, workloads = three.lab, three.workloads()
    with three.showing_failures():
        lab.witnessed("takeover from Kubespray", "apply")
        three.require_is_ours()
        assert (three.workloads(), sorted(lab.members())) == (workloads, ["cp1", "cp2", "cp3"])


def test_it_is_upgraded_unnoticed(three):
    lab = three.lab
    with three.showing_failures():
        three.take_over()
        with lab.editing() as spec:
            spec["kubernetes"]["version"] = NEW
        lab.witnessed("upgrade of a cluster from Kubespray", "apply")
        assert set(lab.versions("kube-apiserver").values()) == set(lab.versions("kubelet").values()) == {NEW}


def test_its_first_control_plane_node_is_swapped_unnoticed(three):
    lab, cluster = three.lab, three.cluster
    with three.showing_failures():
        three.take_over()
        cluster.prepare("cp4")
        consent, trust = lab.drop_hosts("cp1"), "--trust-new-host-keys"
        with lab.editing() as spec:
            spec["hosts"].append(spec["hosts"][0] | {"name": "cp4", "address": cluster.addresses["cp4"]})
        lab.witnessed("swap in a cluster from Kubespray", "apply", trust, *consent, options=[trust])
        # The new node's own API server answers from here on.
        kubeconfig = cluster.kubeconfig.read_text()
        cluster.kubeconfig.write_text(kubeconfig.replace(cluster.endpoint, f"{cluster.addresses['cp4']}:6443"))
        assert sorted(lab.members()) == ["cp2", "cp3", "cp4"]
        three.require_all_works()
        assert "cp4" in cluster.kubectl(
            "exec", "-n", "kube-system", "kube-vip-cp4", "--", "sh", "-c", "echo $vip_nodename"
        )
        lab.ssh("cp4", "kubectl --kubeconfig /etc/kubernetes/admin.conf get -n kube-system leases")
        assert lab.ssh("cp1", f"ls -d {SSL} {ETCD_SSL} 2>/dev/null; true") == ""
