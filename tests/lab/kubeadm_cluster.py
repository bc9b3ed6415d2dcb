"""A cluster that the real kubeadm makes on lab hosts, behind a balancer of its owner's."""

import asyncio
import json
import os
import shutil
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from keelwright.artifacts import ArtifactCache, default_cache_folder
from keelwright.artifacts.conda import CondaForge
from keelwright.artifacts.oci import Image, write_archive
from keelwright.artifacts.scratch import ScratchFolders
from keelwright.model.artifacts import PAUSE_IMAGE, RUNTIME, Artifact, image_of, images_in
from keelwright.model.version_rules import companions
from keelwright.providers.lab.lab import Lab as Machines
from keelwright.providers.lab.lab import labs_folder
from tests.lab.harness import eventually

PORT, ETCD, TOKEN, CERTIFICATE_KEY = 8443, "3.5.16", "abcdef.0123456789abcdef", "7" * 64
_OF_KUBERNETES = ("kube-apiserver", "kube-controller-manager", "kube-scheduler")
_FOR_THE_PROXY = (
    "ld-linux* libc.so* libm.so* libxtables* libmnl* libnftnl* libnetfilter_conntrack* libnfnetlink* xtables"
)

_RUNTIME = f"""\
set -e
cd /root/parts
mkdir -p /etc/containerd /etc/cni/net.d /opt/cni /usr/lib/systemd/system/kubelet.service.d
mv cni-plugins /opt/cni/bin
mv containerd/* runc/* kubelet/* kubeadm /usr/local/bin
cat >/etc/containerd/config.toml <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{PAUSE_IMAGE}"
restrict_oom_score_adj = true
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "/opt/cni/bin"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options.SystemdCgroup = true
END
cd /usr/lib/systemd/system
unit() {{ printf '[Service]\\n%b\\nRestart=always\\n[Install]\\nWantedBy=multi-user.target\\n' "$2" >$1.service; }}
unit containerd 'Type=notify\\nDelegate=yes\\nKillMode=process\\nExecStart=/usr/local/bin/containerd'
unit kubelet 'ExecStart=/usr/local/bin/kubelet\\nRestartSec=2'
cat >kubelet.service.d/10-kubeadm.conf <<'END'
[Service]
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
ExecStart=
ExecStart=/usr/local/bin/kubelet --config=/var/lib/kubelet/config.yaml --kubeconfig=/etc/kubernetes/kubelet.conf \\
  --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf $KUBELET_KUBEADM_ARGS
END
systemctl daemon-reload
systemctl -q enable kubelet
systemctl -q enable --now containerd
echo 1 >/proc/sys/net/ipv4/ip_forward
for archive in /root/parts/*/images.tar; do ctr -n k8s.io images import $archive >/dev/null; done
rm -r /root/parts
"""


class KubeadmCluster:
    """The lab's file only makes the machines. `w1` also carries the owner's balancer, at haproxy's usual pace."""

    def __init__(self, lab, version, masters=("cp1", "cp2", "cp3")):
        self.lab, self.version, self.masters = lab, version, masters
        self.addresses = {host: lab.address(host) for host in lab.hosts()}
        self.endpoint = f"{self.addresses['w1']}:{PORT}"
        self.parts = lab.folder / "parts"

    def create(self, api_flags, files):
        asyncio.run(self._gather())
        with ThreadPoolExecutor() as pool:
            list(pool.map(self.prepare, (*self.masters, "w1")))
        self.balance(self.masters)
        for host in self.masters:
            for path, content in files.items():
                self.put(host, path, content)
        self.put(
            self.masters[0], "/root/init.yaml", "\n---\n".join(map(json.dumps, self._configuration(api_flags, files)))
        )
        self.lab.ssh(self.masters[0], "kubeadm init --config /root/init.yaml --upload-certs")
        folder = labs_folder() / self.lab.name
        (folder / "kubeconfig").write_text(self.lab.ssh(self.masters[0], "cat /etc/kubernetes/admin.conf"))
        shutil.copytree(self.parts / "kubectl", folder / "bin", dirs_exist_ok=True)
        # The CoreDNS that is to be had does not know this option.
        corefile = self.lab.kubectl("-n", "kube-system", "get", "configmap", "coredns", "-o", "yaml").stdout
        kept = "".join(line for line in corefile.splitlines(keepends=True) if not line.strip().startswith("disable "))
        self.lab.kubectl("replace", "-f", "-", stdin=kept)
        join = f"kubeadm join {self.endpoint} --token {TOKEN} --discovery-token-unsafe-skip-ca-verification"
        join += " --ignore-preflight-errors=SystemVerification"
        self.lab.ssh("w1", join)
        for host in self.masters[1:]:
            self.lab.ssh(host, f"{join} --control-plane --certificate-key {CERTIFICATE_KEY}")
        eventually(
            lambda: len(self._ready_pods()) == 4 * len(self.masters) + len(self.masters) + 1 + 2, "its pods are ready"
        )

    def prepare(self, host):
        """What kubeadm leaves to its user: the runtime, the kubelet, the images and a pod network."""
        shutil.copytree(self.parts, self._root(host) / "root/parts", ignore=shutil.ignore_patterns("kubectl"))
        self.lab.ssh(host, _RUNTIME)
        programs = [Artifact(name, self.version) for name in _OF_KUBERNETES]
        names = {images_in(image_of(each))[0]: f"{each.name}:v{each.version}" for each in programs}
        names[images_in(image_of(Artifact("etcd", ETCD)))[0]] = f"etcd:{ETCD}-0"
        names[images_in(self._companion("coredns-image"))[0]] = "coredns:lab"
        names[PAUSE_IMAGE] = "pause:3.10"
        script = "".join(f"ctr -n k8s.io images tag {ours} kubeadm.test/{theirs}; " for ours, theirs in names.items())
        for other, address in self.addresses.items():
            script += f"ip route add {self._pod_range(other)} via {address}; " * (other != host)
        self.lab.ssh(host, script)
        bridge = {"type": "bridge", "bridge": "cni0", "isDefaultGateway": True, "hairpinMode": True}
        bridge["ipam"] = {"type": "host-local", "subnet": self._pod_range(host)}
        self.put(
            host,
            "/etc/cni/net.d/10-own.conflist",
            json.dumps({"cniVersion": "1.0.0", "name": "own", "plugins": [bridge]}),
        )

    def balance(self, masters, redispatch=False):
        """It checks a path that stays green while a server shuts down."""
        servers = "".join(
            f"  server {name} {self.addresses[name]}:6443 check check-ssl verify none\n" for name in masters
        )
        settings = (
            "  mode tcp\n  timeout connect 5s\n  timeout client 35s\n  timeout server 35s\n  balance roundrobin\n"
        )
        settings += "  option redispatch\n" * redispatch
        self.put(
            "w1",
            "/etc/haproxy/haproxy.cfg",
            f"listen api\n  bind *:{PORT}\n{settings}  option httpchk GET /healthz\n{servers}",
        )
        self.lab.ssh("w1", "systemctl reload-or-restart haproxy")

    def put(self, host, path, content):
        target = self._root(host) / path.lstrip("/")
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(content)

    def _root(self, host):
        return Path(f"/proc/{Machines(self.lab.name).machine(host).init_process()}/root")

    def _pod_range(self, host):
        return f"10.214.{self.addresses[host].rpartition('.')[2]}.0/24"

    def _companion(self, name):
        return Artifact(name, companions(self.version, "packages")[name])

    def _ready_pods(self):
        listed = self.lab.kubectl("-n", "kube-system", "get", "pods", "--no-headers", check=False).stdout
        return [line for line in listed.splitlines() if " 1/1 " in line]

    def _configuration(self, api_flags, files):
        kubeadm = {"apiVersion": "kubeadm.k8s.io/v1beta4"}
        volumes = [
            {"name": f"own{number}", "hostPath": path, "mountPath": path, "readOnly": True}
            for number, path in enumerate(files)
        ]
        yield kubeadm | {
            "kind": "InitConfiguration",
            "bootstrapTokens": [{"token": TOKEN}],
            "certificateKey": CERTIFICATE_KEY,
            "nodeRegistration": {"imagePullPolicy": "Never", "ignorePreflightErrors": ["SystemVerification"]},
        }
        yield kubeadm | {
            "kind": "ClusterConfiguration",
            "kubernetesVersion": f"v{self.version}",
            "controlPlaneEndpoint": self.endpoint,
            "imageRepository": "kubeadm.test",
            "networking": {"podSubnet": "10.214.0.0/16", "serviceSubnet": "10.215.0.0/24"},
            "dns": {"imageTag": "lab"},
            "etcd": {"local": {"imageTag": f"{ETCD}-0"}},
            "apiServer": {
                "extraArgs": [{"name": name, "value": value} for name, value in api_flags.items()],
                "extraVolumes": volumes,
            },
        }
        yield {
            "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
            "kind": "KubeProxyConfiguration",
            "conntrack": {"maxPerCore": 0},
        }
        yield {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "imageGCHighThresholdPercent": 100,
            "evictionHard": {"nodefs.available": "1Gi", "imagefs.available": "1Gi"},
        }

    async def _gather(self):
        cache = ArtifactCache(default_cache_folder())
        wanted = [self._companion(name) for name in (*RUNTIME, "base-images", "coredns-image")]
        wanted += [Artifact(name, self.version) for name in ("kubelet", "kubectl", "kube-proxy")]
        wanted += [
            image_of(Artifact("etcd", ETCD)),
            *(image_of(Artifact(name, self.version)) for name in _OF_KUBERNETES),
        ]
        await asyncio.gather(*(cache.unpack(each, self.parts / each.name) for each in wanted))
        shutil.copy(await _kubeadm(self.version), self.parts)
        self._pack_the_proxy(self.parts / "kube-proxy")

    def _pack_the_proxy(self, folder):
        """With the iptables of the lab's own image."""
        system = Machines(self.lab.name).machine("w1").image
        paths = [path for pattern in _FOR_THE_PROXY.split() for path in system.glob(f"usr/lib/*-linux-gnu/{pattern}")]
        paths += [
            system / name for name in ("lib", "lib64", "usr/lib64", "usr/sbin/xtables-nft-multi", "usr/sbin/conntrack")
        ]
        with tarfile.open(folder / "layer.tar", "w") as layer:
            layer.add(folder / "kube-proxy", "usr/local/bin/kube-proxy")
            for path in filter(os.path.lexists, paths):
                layer.add(path, path.relative_to(system))
            for name in (f"ip{six}tables{verb}" for six in ("", "6") for verb in ("", "-save", "-restore")):
                link = tarfile.TarInfo(f"usr/sbin/{name}")
                link.type, link.linkname = tarfile.SYMTYPE, "xtables-nft-multi"
                layer.addfile(link)
        write_archive(
            [Image(f"kubeadm.test/kube-proxy:v{self.version}", folder / "layer.tar")], "amd64", folder / "images.tar"
        )
        for name in ("layer.tar", "kube-proxy"):
            (folder / name).unlink()


async def _kubeadm(version):
    program = default_cache_folder() / "test-programs" / f"kubeadm-{version}" / "kubeadm"
    async with ScratchFolders(default_cache_folder()).exclusive(program.parent.name, lambda: None) as scratch:
        if not program.exists():
            programs = await CondaForge("amd64", scratch).install(["kubernetes-node"], version)
            program.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(programs / "kubeadm", program)
    return program
