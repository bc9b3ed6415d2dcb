"""A cluster that the real kubeadm makes on lab hosts, laid out as Kubespray's defaults lay it out.

Ansible does not run. What differs: kube-proxy uses iptables and not IPVS, the pod network is a bridge and not Calico,
and nodelocaldns is a plain CoreDNS whose address the host already has.
"""

import asyncio
import json
import subprocess
import tarfile
import tempfile
from pathlib import Path

from keelwright.artifacts import default_cache_folder
from keelwright.artifacts.formats.archive import pack
from keelwright.artifacts.formats.oci import Image, write_archive
from keelwright.artifacts.sources.debian import Debian
from keelwright.model.catalog.artifacts import extra_image
from tests.lab.harness import eventually
from tests.lab.kubeadm_cluster import UNPACK_PROGRAMS, KubeadmCluster, side_by_side, writing
from tests.lab.kubeadm_release import REPOSITORY, TAGS, Cargo
from tests.unit import kubespray_layout as layout

NGINX_IMAGE = f"{REPOSITORY}/nginx:1"
_UNIT = "[Service]\n{}\nRestart=always\nRestartSec=10s\n[Install]\nWantedBy=multi-user.target\n"
_UNITS = "/etc/systemd/system"


class KubesprayCluster(KubeadmCluster):
    def __init__(self, lab, version, control_planes=("cp1", "cp2", "cp3"), etcd_hosts=None):
        super().__init__(lab, version, control_planes)
        self.members = {name: self.addresses[name] for name in etcd_hosts or control_planes}
        self.endpoint = f"{self.addresses[control_planes[0]]}:6443"

    def create(self, api_flags, files):
        side_by_side(self.prepare, self.nodes)
        certificates = etcd_certificates(self.members, self.control_planes)
        side_by_side(lambda host: self._start_etcd(host, certificates), self.members)
        side_by_side(lambda host: self._lay_out(host, certificates | files), self.nodes)
        self.found(api_flags, files)
        self._use_localhost()
        self.kubectl("create", "-f", "-", stdin=json.dumps(self._dns_objects()))
        pods = 3 * len(self.control_planes) + 2 * len(self.nodes) + 2 + 1
        eventually(lambda: len(self._ready_pods()) == pods, "its pods are ready", 180)

    def prepare(self, host):
        super().prepare(host)
        script = f"rm -r /usr/lib/systemd/system/kubelet.service*; ip address add {layout.NODE_DNS}/32 dev lo\n"
        script += f"rm {_UNITS}/multi-user.target.wants/kubelet.service; systemctl daemon-reload"
        self.run(host, "remove the kubelet's package", script)

    def _start_etcd(self, host, certificates):
        environment = layout.etcd_environment(host, self.members)
        unit = "Type=notify\nNotifyAccess=all\nEnvironmentFile=/etc/etcd.env\nExecStart=/usr/local/bin/etcd"
        texts = certificates | {
            "/etc/etcd.env": "".join(f"{name}={value}\n" for name, value in environment.items()),
            f"{_UNITS}/etcd.service": _UNIT.format(unit),
        }
        script = f"{UNPACK_PROGRAMS}mv etcd* /usr/local/bin\n" + "".join(writing(*each) for each in texts.items())
        self.run(host, "start etcd", f"{script}systemctl -q enable --now etcd", [self.release.etcd_programs])

    def _lay_out(self, host, files):
        address = self.addresses[host]
        flags = " ".join(layout.kubelet_flags(host, address))
        # The lab's disk is shared, and mostly full.
        config = layout.kubelet_config(address) | {"imageGCHighThresholdPercent": 100}
        config["evictionHard"] = {"nodefs.available": "1Gi", "imagefs.available": "1Gi"}
        kubelet = "EnvironmentFile=-/etc/kubernetes/kubelet.env\nExecStart=/usr/local/bin/kubelet $KUBELET_ARGS"
        texts = {
            "/etc/kubernetes/kubelet.env": f'KUBELET_ARGS="{flags}"\n',
            layout.KUBELET_CONFIG: json.dumps(config),
            f"{_UNITS}/kubelet.service": _UNIT.format(kubelet),
        }
        script = f"mkdir -p {layout.SSL} /etc/kubernetes/manifests; ln -s {layout.SSL} /etc/kubernetes/pki\n"
        units = ""
        if host in self.control_planes:
            renewal = "/usr/local/bin/kubeadm certs renew all"
            texts |= files | {
                layout.SCHEDULER_CONFIG: layout.SCHEDULER_SETTINGS,
                f"{_UNITS}/k8s-certs-renew.service": f"[Service]\nType=oneshot\nExecStart={renewal}\n",
                f"{_UNITS}/k8s-certs-renew.timer": "[Timer]\nOnActiveSec=30d\n[Install]\nWantedBy=timers.target\n",
            }
            units = "systemctl -q enable --now k8s-certs-renew.timer"
        else:
            self.import_images(host, Cargo([], [nginx_image()], {}))
        script += "".join(writing(path, text) for path, text in texts.items())
        self.run(host, "lay it out", f"{script}systemctl daemon-reload; systemctl -q enable kubelet\n{units}")

    def _use_localhost(self):
        servers = "".join(f"server {self.addresses[host]}:6443; " for host in self.control_planes)
        config = "load_module /usr/lib/nginx/modules/ngx_stream_module.so;\nuser root;\nerror_log stderr notice;\n"
        config += f"worker_shutdown_timeout 10s;\nevents {{}}\nstream {{\n  upstream api {{ least_conn; {servers}}}\n"
        config += (
            "  server { listen 127.0.0.1:6443; proxy_pass api; proxy_timeout 10m; proxy_connect_timeout 1s; }\n}\n"
        )
        script = writing("/etc/nginx/nginx.conf", config)
        script += writing(layout.PROXY_MANIFEST, layout.proxy_manifest(NGINX_IMAGE))
        script += "sed -i 's|server:.*|server: https://localhost:6443|' /etc/kubernetes/kubelet.conf\n"
        self.run("w1", "start nginx-proxy", f"{script}systemctl restart kubelet")
        proxy = self.kubectl("get", "-n", "kube-system", "configmap/kube-proxy", "-o", "json")
        self.kubectl("replace", "-f", "-", stdin=proxy.replace(self.endpoint, "127.0.0.1:6443"))
        self.kubectl("delete", "-n", "kube-system", "pods", "-l", "k8s-app=kube-proxy")

    def _dns_objects(self):
        def metadata(name):
            return {"name": name, "namespace": "kube-system"}

        ports = [{"name": each.lower(), "port": 53, "protocol": each} for each in ("UDP", "TCP")]
        service = {"clusterIP": "10.215.0.3", "selector": {"k8s-app": "kube-dns"}, "ports": ports}
        corefile = f"cluster.local:53 {{\n bind {layout.NODE_DNS}\n forward . 10.215.0.3 {{\n force_tcp\n }}\n}}\n"
        container = {
            "name": "cache",
            "image": f"{REPOSITORY}/coredns:{TAGS[self.release.version][1]}",
            "args": ["-conf", "/etc/coredns/Corefile"],
            "securityContext": {"runAsUser": 0},
            "volumeMounts": [{"name": "config", "mountPath": "/etc/coredns"}],
        }
        pod = {"hostNetwork": True, "tolerations": [{"operator": "Exists"}], "containers": [container]}
        pod["volumes"] = [{"name": "config", "configMap": {"name": "nodelocaldns"}}]
        labels = {"k8s-app": "node-local-dns"}
        cache = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}
        items = [
            {"apiVersion": "v1", "kind": "Service", "metadata": metadata("coredns"), "spec": service},
            {
                "apiVersion": "v1",
                "kind": "ConfigMap",
                "metadata": metadata("nodelocaldns"),
                "data": {"Corefile": corefile},
            },
            {"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": metadata("nodelocaldns"), "spec": cache},
        ]
        return {"apiVersion": "v1", "kind": "List", "items": items}

    def _configuration(self, api_flags, files):
        def arguments(flags):
            listed = {name: value if isinstance(value, list) else [value] for name, value in flags.items()}
            return [{"name": name, "value": value} for name, values in listed.items() for value in values]

        init, cluster, *others = super()._configuration({}, {})
        client = f"{layout.ETCD_SSL}/node-{self.control_planes[0]}"
        external = {"endpoints": [f"https://{address}:2379" for address in self.members.values()]}
        external |= {"caFile": f"{layout.ETCD_SSL}/ca.pem", "certFile": f"{client}.pem", "keyFile": f"{client}-key.pem"}
        volume = {"name": "config", "hostPath": layout.SCHEDULER_CONFIG, "mountPath": layout.SCHEDULER_CONFIG}
        cluster |= {
            "clusterName": "cluster.local",
            "certificatesDir": layout.SSL,
            "etcd": {"external": external},
            "controllerManager": {"extraArgs": arguments(layout.CONTROLLER_FLAGS)},
            "scheduler": {
                "extraArgs": arguments(layout.SCHEDULER_FLAGS),
                "extraVolumes": [volume | {"readOnly": True}],
            },
        }
        names = ["localhost", "127.0.0.1", "::1", *self.control_planes, *map(self.addresses.get, self.control_planes)]
        cluster["apiServer"] = {"extraArgs": arguments(layout.API_FLAGS | api_flags), "certSANs": names}
        return init, cluster, *others


def etcd_certificates(members, clients):
    """By path. As with Kubespray, openssl makes the CA with its own defaults, so it states no key usage."""
    names = ["DNS:localhost", *(f"DNS:{name}" for name in members)]
    names += (f"IP:{address}" for address in (*members.values(), "127.0.0.1"))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "leaf").write_text(f"extendedKeyUsage=clientAuth,serverAuth\nsubjectAltName={','.join(names)}\n")
        new = "openssl req -newkey rsa:2048 -nodes"
        script = f"{new} -x509 -days 36500 -subj /CN=etcd-ca -keyout ca-key.pem -out ca.pem\n"
        for name in (*(f"member-{host}" for host in members), *(f"node-{host}" for host in clients)):
            script += f"{new} -subj /CN=etcd-{name} -keyout {name}-key.pem | openssl x509 -req -CA ca.pem "
            script += f"-CAkey ca-key.pem -CAcreateserial -days 36500 -extfile leaf -out {name}.pem\n"
        subprocess.run(["sh", "-ec", script], cwd=folder, check=True, capture_output=True)
        return {f"{layout.ETCD_SSL}/{path.name}": path.read_text() for path in Path(folder).glob("*.pem")}


def nginx_image():
    """Debian's nginx, since no registry can be reached."""
    archive = default_cache_folder() / "test-programs" / "nginx-image.tar.zst"
    if archive.exists():
        return archive
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        root = asyncio.run(Debian(13, "amd64", folder).extract(["nginx", "libnginx-mod-stream"]))
        (root / "etc/passwd").write_text("root:x:0:0::/:/bin/false\n")
        (root / "etc/group").write_text("root:x:0:\n")
        (root / "run").mkdir(exist_ok=True)
        with tarfile.open(folder / "layer.tar", "w") as tar:
            for path in ("etc/passwd", "etc/group", "run", "usr/sbin/nginx", "usr/lib", "usr/lib64", "var/log/nginx"):
                tar.add(root / path, path)
            for path in ("lib", "lib64"):
                link = tarfile.TarInfo(path)
                link.type, link.linkname = tarfile.SYMTYPE, f"usr/{path}"
                tar.addfile(link)
        image = Image(NGINX_IMAGE, folder / "layer.tar", ("/usr/sbin/nginx", "-g", "daemon off;"))
        write_archive([image], "amd64", folder / "images.tar")
        pack(extra_image(NGINX_IMAGE), {"images.tar": folder / "images.tar"}, archive)
    return archive
