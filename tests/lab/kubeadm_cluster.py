"""A cluster that the real kubeadm makes on lab hosts, behind a balancer of its owner's."""

import json
import logging
import shlex
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from keelwright.model.catalog.artifacts import CONTENTS, PAUSE_IMAGE
from keelwright.providers.lab.lab import Lab as Machines
from tests.lab.harness import eventually
from tests.lab.kubeadm_release import ETCD, REPOSITORY, Release

PORT, TOKEN, CERTIFICATE_KEY = 8443, "abcdef.0123456789abcdef", "7" * 64
LOG = logging.getLogger("kubeadm")

# Both read archives, one after another, from standard input.
UNPACK_PROGRAMS = "mkdir -p /root/parts; cd /root/parts; zstd -dc | tar -xim\n"
_IMPORT_IMAGES = "zstd -dc | tar -xi --to-command='ctr -n k8s.io images import - >/dev/null'\n"

_RUNTIME = f"""\
mkdir -p /etc/containerd /etc/cni/net.d /opt/cni/bin /usr/lib/systemd/system/kubelet.service.d
mv {" ".join(CONTENTS["cni-plugins"])} /opt/cni/bin
mv * /usr/local/bin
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
rmdir /root/parts
"""


def side_by_side(work, items):
    with ThreadPoolExecutor() as pool:
        return list(pool.map(work, items))


def writing(path, content):
    return f"mkdir -p {path.rpartition('/')[0]}; printf %s {shlex.quote(content)} >{path}\n"


def ssh_command(lab, host):
    """From the workstation's own network, and without the start of Python that `lab ssh` costs."""
    command = Machines(lab.name).ssh_command(host, [])
    return command[command.index("ssh") :]


class KubeadmCluster:
    """The lab's file only makes the machines. `w1` also carries the owner's balancer, at haproxy's usual pace."""

    def __init__(self, lab, version, control_planes=("cp1", "cp2", "cp3")):
        self.lab, self.release, self.control_planes = lab, Release(version), control_planes
        self.addresses = {host: lab.address(host) for host in lab.hosts()}
        self.endpoint = f"{self.addresses['w1']}:{PORT}"
        self.kubeconfig = Machines(lab.name).folder / "kubeconfig"
        kubectl = self.kubeconfig.parent / "bin/kubectl"
        kubectl.parent.mkdir(exist_ok=True)
        kubectl.symlink_to(self.release.kubectl)

    @property
    def nodes(self):
        return (*self.control_planes, "w1")

    def create(self, api_flags, files):
        side_by_side(self.prepare, self.nodes)
        self.balance(self.control_planes)
        for host in self.control_planes:
            for path, content in files.items():
                self.run(host, f"write {path}", writing(path, content))
        self.found(api_flags, files)
        eventually(
            lambda: len(self._ready_pods()) == 4 * len(self.control_planes) + len(self.control_planes) + 1 + 2,
            "its pods are ready",
        )

    def prepare(self, host):
        """What kubeadm leaves to its user: the runtime, the kubelet, the images and a pod network."""
        self.upload(host)
        self.run(host, "set the pod network up", self.pod_network(host))

    def upload(self, host):
        cargo = self.release.cargo(is_control_plane=host != "w1")
        self.run(host, "install the programs", UNPACK_PROGRAMS + _RUNTIME, cargo.binaries)
        self.import_images(host, cargo)

    def import_images(self, host, cargo):
        tags = "".join(f"ctr -n k8s.io images tag {ours} {theirs}\n" for theirs, ours in cargo.names.items())
        self.run(host, "import the images", _IMPORT_IMAGES + tags, cargo.images)

    def pod_network(self, host):
        bridge = {"type": "bridge", "bridge": "cni0", "isDefaultGateway": True, "hairpinMode": True}
        bridge["ipam"] = {"type": "host-local", "subnet": self._pod_range(host)}
        network = {"cniVersion": "1.0.0", "name": "own", "plugins": [bridge]}
        script = "echo 1 >/proc/sys/net/ipv4/ip_forward\n"
        for other, address in self.addresses.items():
            script += f"ip route add {self._pod_range(other)} via {address}\n" * (other != host)
        return script + writing("/etc/cni/net.d/10-own.conflist", json.dumps(network))

    def balance(self, control_planes, redispatch=False):
        self.run("w1", "start haproxy", self.haproxy(control_planes, ["option redispatch"] * redispatch))

    def haproxy(self, control_planes, settings):
        """It checks a path that stays green while a server shuts down."""
        lines = [f"bind *:{PORT}", "mode tcp", "timeout connect 5s", "timeout client 35s", "timeout server 35s"]
        lines += ["balance roundrobin", "option httpchk GET /healthz", *settings]
        lines += [f"server {name} {self.addresses[name]}:6443 check check-ssl verify none" for name in control_planes]
        text = "listen api\n" + "".join(f"  {line}\n" for line in lines)
        return writing("/etc/haproxy/haproxy.cfg", text) + "systemctl reload-or-restart haproxy\n"

    def found(self, api_flags, files):
        first, *others = self.control_planes
        configuration = "\n---\n".join(map(json.dumps, self._configuration(api_flags, files)))
        script = writing("/root/init.yaml", configuration)
        script += "kubeadm init --config /root/init.yaml --upload-certs >&2; cat /etc/kubernetes/admin.conf"
        self.kubeconfig.write_text(self.run(first, "kubeadm init", script))
        with ThreadPoolExecutor() as pool:
            meanwhile = [pool.submit(self.suit_the_corefile), pool.submit(self.join, "w1")]
            # etcd takes one learner at a time.
            for host in others:
                self.join(host)
            for each in meanwhile:
                each.result()

    def join(self, host):
        command = f"kubeadm join {self.endpoint} --token {TOKEN} --discovery-token-unsafe-skip-ca-verification"
        command += " --ignore-preflight-errors=SystemVerification"
        command += f" --control-plane --certificate-key {CERTIFICATE_KEY}" * (host != "w1")
        self.run(host, "kubeadm join", command)

    def suit_the_corefile(self):
        """The CoreDNS that is to be had does not know the option `disable`."""
        corefile = self.kubectl("get", "-n", "kube-system", "configmap/coredns", "-o", "jsonpath={.data.Corefile}")
        kept = "".join(line for line in corefile.splitlines(keepends=True) if not line.strip().startswith("disable "))
        self.kubectl("patch", "-n", "kube-system", "configmap/coredns", "-p", json.dumps({"data": {"Corefile": kept}}))

    def run(self, host, activity, script, archives=()):
        """The archives are its standard input."""
        command = [*ssh_command(self.lab, host), f"set -e\n{script}"]
        with (
            _logged(f"{host}: {activity}"),
            subprocess.Popen(["cat", "/dev/null", *archives], stdout=subprocess.PIPE) as source,
        ):
            done = subprocess.run(command, stdin=source.stdout, capture_output=True, text=True, timeout=900)
        assert done.returncode == 0, f"{host}: could not {activity}\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}"
        return done.stdout

    def kubectl(self, *words, stdin=None):
        """Tries until it works, since the API may be away for a moment."""

        def succeeds():
            done = self.lab.kubectl(f"--cache-dir={self.lab.folder}/kube-cache", *words, stdin=stdin, check=False)
            if done.returncode:
                LOG.info("kubectl %s: %s", words[0], done.stderr.strip())
            return done.returncode == 0 and done

        title = f"kubectl {' '.join(words[:4])}"
        with _logged(title):
            return eventually(succeeds, f"{title} works", 180).stdout

    def _pod_range(self, host):
        return f"10.214.{self.addresses[host].rpartition('.')[2]}.0/24"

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
            "localAPIEndpoint": {"advertiseAddress": self.addresses[self.control_planes[0]]},
            "nodeRegistration": {"imagePullPolicy": "Never", "ignorePreflightErrors": ["SystemVerification"]},
        }
        yield kubeadm | {
            "kind": "ClusterConfiguration",
            "kubernetesVersion": f"v{self.release.version}",
            "controlPlaneEndpoint": self.endpoint,
            "imageRepository": REPOSITORY,
            "networking": {"podSubnet": "10.214.0.0/16", "serviceSubnet": "10.215.0.0/24"},
            "etcd": {"local": {"imageTag": f"{ETCD.version}-0"}},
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


@contextmanager
def _logged(title):
    began = time.monotonic()
    try:
        yield
    finally:
        LOG.info("%s (%.1f s)", title, time.monotonic() - began)
