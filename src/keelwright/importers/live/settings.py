"""What an operator has added to kubeadm's components, as sections of a cluster file."""

import re
from dataclasses import dataclass
from typing import Any

from keelwright.importers.live.keys import ENCRYPTION_FLAG, encryption_keys
from keelwright.importers.live.manifests import Flags, Pod, flags_in, load_mapping
from keelwright.importers.live.named_files import NamedFiles
from keelwright.model import paths, ports
from keelwright.model.services import API_SERVER, CONTROLLER_MANAGER, ETCD, KUBELET, SCHEDULER
from keelwright.model.state.kubeadm import KubeadmHost

_PKI, _ANY = paths.KUBEADM_PKI, ".*"
_CONTROLLER_FLAGS = {
    **dict.fromkeys(
        ("kubeconfig", "authentication-kubeconfig", "authorization-kubeconfig"), r"/etc/kubernetes/[-a-z]+\.conf"
    ),
    "leader-elect": "true",
}
# Flags that Keelwright sets itself. With another value than this pattern, what they say would be lost.
_MANAGED_FLAGS = {
    API_SERVER: {
        **dict.fromkeys(("advertise-address", "secure-port", "service-cluster-ip-range"), _ANY),
        **dict.fromkeys(("etcd-servers", "etcd-cafile", "etcd-certfile", "etcd-keyfile"), _ANY),
        **dict.fromkeys(("client-ca-file", "kubelet-certificate-authority"), f"{_PKI}/ca.crt"),
        **dict.fromkeys(("tls-cert-file", "tls-private-key-file"), f"{_PKI}/apiserver.(crt|key)"),
        **dict.fromkeys(("kubelet-client-certificate", "kubelet-client-key"), f"{_PKI}/apiserver-kubelet-client.*"),
        **dict.fromkeys(("proxy-client-cert-file", "proxy-client-key-file"), f"{_PKI}/front-proxy-client.*"),
        "requestheader-client-ca-file": f"{_PKI}/front-proxy-ca.crt",
        "service-account-signing-key-file": f"{_PKI}/sa.key",
        "anonymous-auth": "true",
    },
    CONTROLLER_MANAGER: {
        **_CONTROLLER_FLAGS,
        **dict.fromkeys(("cluster-name", "cluster-cidr", "service-cluster-ip-range", "allocate-node-cidrs"), _ANY),
        **dict.fromkeys(("node-cidr-mask-size", "node-cidr-mask-size-ipv4"), _ANY),
        **dict.fromkeys(("client-ca-file", "root-ca-file", "cluster-signing-cert-file"), f"{_PKI}/ca.crt"),
        "cluster-signing-key-file": f"{_PKI}/ca.key",
        "requestheader-client-ca-file": f"{_PKI}/front-proxy-ca.crt",
        "service-account-private-key-file": f"{_PKI}/sa.key",
        "secure-port": "10257",
    },
    SCHEDULER: {**_CONTROLLER_FLAGS, "secure-port": "10259"},
    ETCD: {
        **dict.fromkeys(("data-dir", "initial-cluster", "initial-cluster-state", "initial-cluster-token"), _ANY),
        **dict.fromkeys(("listen-peer-urls", "initial-advertise-peer-urls"), "https://ADDRESS:2380"),
        **dict.fromkeys(("cert-file", "key-file"), f"{_PKI}/etcd/server.(crt|key)"),
        **dict.fromkeys(("peer-cert-file", "peer-key-file"), f"{_PKI}/etcd/peer.(crt|key)"),
        **dict.fromkeys(("trusted-ca-file", "peer-trusted-ca-file"), f"{_PKI}/etcd/ca.crt"),
        **dict.fromkeys(("client-cert-auth", "peer-client-cert-auth"), "true"),
        "name": "NAME",
        "advertise-client-urls": "https://ADDRESS:2379",
        "listen-client-urls": "https://127.0.0.1:2379,https://ADDRESS:2379|https://ADDRESS:2379,https://127.0.0.1:2379",
        "wal-dir": "",
        "force-new-cluster": "false",
    },
    KUBELET: {
        **dict.fromkeys(("bootstrap-kubeconfig", "kubeconfig", "config", "pod-infra-container-image"), _ANY),
        # These count only when the Node is made.
        **dict.fromkeys(("hostname-override", "node-ip", "node-labels", "register-with-taints", "provider-id"), _ANY),
        "container-runtime-endpoint": "unix://(/var)?/run/containerd/containerd.sock",
        "root-dir": "/var/lib/kubelet/?",
    },
}
# kubeadm's defaults, which Keelwright's own defaults replace.
_KUBEADM_FLAGS = {
    "allow-privileged": "true",
    "authorization-mode": "Node,RBAC",
    "bind-address": "127.0.0.1",
    "enable-admission-plugins": "NodeRestriction",
    "experimental-initial-corrupt-check": "true",
    "experimental-watch-progress-notify-interval": "5s",
    "feature-gates": "InitialCorruptCheck=true",
    "kubelet-preferred-address-types": "InternalIP,ExternalIP,Hostname",
    "listen-metrics-urls": "http://127.0.0.1:2381",
    "requestheader-allowed-names": "front-proxy-client",
    "requestheader-extra-headers-prefix": "X-Remote-Extra-",
    "requestheader-group-headers": "X-Remote-Group",
    "requestheader-username-headers": "X-Remote-User",
    "snapshot-count": "10000",
    "use-service-account-credentials": "true",
    "watch-progress-notify-interval": "5s",
}
# Kubespray writes these out. They are the programs' own defaults or Keelwright's, and some go in later releases.
_KUBESPRAY_FLAGS = {
    API_SERVER: {
        "default-not-ready-toleration-seconds": "300",
        "default-unreachable-toleration-seconds": "300",
        "enable-aggregator-routing": "false",
        "endpoint-reconciler-type": "lease",
        "etcd-compaction-interval": "5m0s",
        "event-ttl": "1h0m0s",
        # Our kubelets' certificates have no InternalDNS name.
        "kubelet-preferred-address-types": "InternalDNS,InternalIP,Hostname,ExternalDNS,ExternalIP",
        "profiling": "false",
        "request-timeout": "1m0s",
        "service-account-lookup": "true",
        "service-node-port-range": "30000-32767",
        "storage-backend": "etcd3",
    },
    CONTROLLER_MANAGER: {
        "leader-elect-lease-duration": "15s",
        "leader-elect-renew-deadline": "10s",
        "node-monitor-period": "5s",
        "profiling": "false",
        "terminated-pod-gc-threshold": "12500",
    },
    SCHEDULER: {"profiling": "false"},
    ETCD: {
        "log-level": "info",
        "max-request-bytes": "1572864",
        "max-snapshots": "5",
        "max-wals": "5",
        "metrics": "basic",
        "proxy": "off",
        "quota-backend-bytes": "2147483648",
    },
    KUBELET: {},
}
# A member is known by its peer URL, and its CA is read from wherever it is.
_FREE_IN_A_UNIT = re.compile("name|(peer-)?(cert|key|trusted-ca)-file")
_KUBEADM_MOUNTS = re.compile(
    rf"{_PKI}(/etcd)?|/etc/ssl/certs|/etc/pki(/.*)?|(/etc|/usr/share|/usr/local/share)/ca-certificates"
    r"|/etc/kubernetes/[-a-z]+\.conf|/usr/libexec/kubernetes/kubelet-plugins/volume/exec"
)
_OUR_KUBELET_SETTINGS = (
    *("apiVersion", "kind", "authentication", "authorization", "rotateCertificates", "serverTLSBootstrap"),
    *("tlsCertFile", "tlsPrivateKeyFile", "providerID", "clusterDomain"),
)
_KUBEADM_KUBELET_SETTINGS: dict[str, list[Any]] = {
    "cgroupDriver": ["systemd"],
    "healthzBindAddress": ["127.0.0.1"],
    "healthzPort": [10248],
    "resolvConf": ["/etc/resolv.conf", "/run/systemd/resolve/resolv.conf"],
    "staticPodPath": [paths.STATIC_PODS],
    "containerRuntimeEndpoint": ["", *(f"unix://{run}/containerd/containerd.sock" for run in ("/run", "/var/run"))],
}
_FIXED_KUBELET_SETTINGS = ("healthzBindAddress", "healthzPort", "staticPodPath", "containerRuntimeEndpoint")


@dataclass
class HostSettings:
    """Reads one host's settings. Files are returned with their `content`."""

    name: str
    address: str
    host: KubeadmHost
    obstacles: list[str]

    def component(self, component: str, pod: Pod) -> dict[str, Any]:
        flags = dict(pod.flags)
        if component == API_SERVER:
            flags = self._for_the_api_server(flags, pod)
        elif component == ETCD:
            flags = self._for_etcd(flags, pod)
        section = self._flags_and_files(component, flags, pod.environment)
        replaced = {pod.flag("data-dir"), *self.host.named_files.get(component, {})}
        # kubeadm mounts the folders of an external etcd's certificates.
        replaced |= {pod.flag(f"etcd-{name}file").rpartition("/")[0] for name in ("ca", "cert", "key")}
        section["volumes"] = []
        for mount in pod.mounts:
            # Kubespray mounts its admission settings over /etc/kubernetes, where `files` now puts them.
            is_over_ours = mount.mount_path == "/etc/kubernetes" != mount.host_path
            if is_over_ours or mount.mount_path in replaced or _KUBEADM_MOUNTS.fullmatch(self._usual(mount.mount_path)):
                continue
            if self.host.in_pki(f"{mount.host_path}/") is not None:
                # The files that it reads from there are carried over one by one.
                if not any(path.startswith(f"{mount.mount_path}/") for path in replaced):
                    self.obstacles.append(
                        f"{self.name}: its {component} mounts {mount.host_path}. "
                        "Move that out of the certificates' folder, which will be replaced."
                    )
                continue
            volume = {"hostPath": mount.host_path, "mountPath": mount.mount_path, "readOnly": mount.read_only}
            section["volumes"].append(volume)
        return {key: value for key, value in section.items() if value}

    def kubelet(self, dns_address: str) -> dict[str, Any]:
        section = self._flags_and_files(KUBELET, flags_in(self.host.kubelet_command[1:]), {})
        usual: dict[str, list[Any]] = {**_KUBEADM_KUBELET_SETTINGS, "clusterDNS": [[dns_address]]}
        if not (written := load_mapping(self.host.kubelet_config)):
            self.obstacles.append(f"{self.name}: no kubelet runs there with a configuration file.")
        section["config"] = {
            key: value
            for key, value in _without_zeros(written).items()
            if key not in _OUR_KUBELET_SETTINGS and value not in usual.get(key, ())
        }
        if section["config"].get("address") == self.address:
            del section["config"]["address"]
        for key in section["config"].keys() & _FIXED_KUBELET_SETTINGS:
            self.obstacles.append(f"{self.name}: its kubelet has a {key} of its own, which Keelwright cannot keep.")
        return {key: value for key, value in section.items() if value}

    def _for_the_api_server(self, flags: Flags, pod: Pod) -> Flags:
        if encryption_keys(self.host, pod):
            flags = {name: values for name, values in flags.items() if not name.startswith(ENCRYPTION_FLAG)}
        if flags.get("anonymous-auth") == ["false"]:
            # Keelwright's default allows anonymous requests only to the health paths, which load balancers need.
            del flags["anonymous-auth"]
            if any(name.startswith(("oidc-", "authentication-config")) for name in flags):
                self.obstacles.append(
                    f"{self.name}: beside its own authentication, --anonymous-auth=false would shut out the probes. "
                    "Let --authentication-config admit anonymous requests to /healthz, /livez and /readyz instead."
                )
        # The lease reconciler, which is the default, does not use it.
        flags.pop("apiserver-count", None)
        signing = f"{_PKI}/sa.pub"
        if further := [each for each in flags.pop("service-account-key-file", ()) if self._usual(each) != signing]:
            flags["service-account-key-file"] = [signing, *further]
        # kube-vip and others call it on 127.0.0.1.
        flags = {"bind-address": ["0.0.0.0"], **flags}
        if flags["bind-address"] == [self.address]:
            del flags["bind-address"]
        return flags

    def _for_etcd(self, flags: Flags, pod: Pod) -> Flags:
        if urls := pod.flag("listen-metrics-urls"):
            # One value must serve all hosts, and the probes need their port.
            wide = [url.replace(f"//{self.address}:", "//0.0.0.0:") for url in urls.split(",")]
            wide.append(f"http://127.0.0.1:{ports.ETCD_METRICS}")
            needed = (
                url for url in wide if "//127.0.0.1:" not in url or url.replace("127.0.0.1", "0.0.0.0") not in wide
            )
            flags["listen-metrics-urls"] = [",".join(dict.fromkeys(needed))]
        return {name: each for name, each in flags.items() if not (pod.is_unit and _FREE_IN_A_UNIT.fullmatch(name))}

    def _usual(self, path: str) -> str:
        """As it would be with the certificates in kubeadm's usual folder."""
        name = self.host.in_pki(f"{path}/")
        return path if name is None else f"{_PKI}/{name}".rstrip("/")

    def _flags_and_files(self, component: str, flags: Flags, environment: dict[str, str]) -> dict[str, Any]:
        extra: dict[str, object] = {}
        files = NamedFiles(self.name, self.host, component, self.obstacles)
        for name, values in sorted(flags.items()):
            if (pattern := _MANAGED_FLAGS[component].get(name)) is not None:
                own = pattern.replace("ADDRESS", re.escape(self.address)).replace("NAME", re.escape(self.name))
                if not all(re.fullmatch(own, self._usual(value)) for value in values):
                    flag = f"--{name}={','.join(values)}"
                    self.obstacles.append(f"{self.name}: its {component} has {flag}, and Keelwright sets that itself.")
            elif values not in ([_KUBEADM_FLAGS.get(name)], [_KUBESPRAY_FLAGS[component].get(name)]):
                kept = values if name == "resolv-conf" else list(map(files.in_value, values))
                extra[name] = kept if len(kept) > 1 else kept[0]
        if "authentication-config" not in extra and any(name.startswith("oidc-") for name in extra):
            # A server refuses the two together.
            extra["authentication-config"] = None
        if component == API_SERVER and "authorization-config" in extra:
            extra["authorization-mode"] = None
        env = {name: files.in_value(each) if self.host.in_pki(each) else each for name, each in environment.items()}
        entries = [{"path": path, "content": content} for path, content in files.contents.items()]
        return {"extraArgs": extra, "files": entries, "env": env}


def _without_zeros(settings: dict[str, Any]) -> dict[str, Any]:
    """kubeadm writes out the fields that have no value, as 0s and the like, and the kubelet takes its defaults."""
    kept = {}
    for key, value in settings.items():
        if key in ("logging", "memorySwap", "crashLoopBackOff") and isinstance(value, dict):
            value = _without_any_zero(value)
        if value not in ("0s", {}, None):
            kept[key] = value
    return kept


def _without_any_zero(settings: dict[str, Any]) -> dict[str, Any]:
    inner = {key: _without_any_zero(value) if isinstance(value, dict) else value for key, value in settings.items()}
    return {key: value for key, value in inner.items() if value not in (0, "0", {})}
