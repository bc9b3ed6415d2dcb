"""The components' flags, environments and settings."""

import re
from collections.abc import Callable, Iterator
from functools import reduce

from keelwright.config.checks.components import RESERVED_FOLDERS
from keelwright.importers.kubeadm import oidc
from keelwright.importers.kubeadm.documents import Documents
from keelwright.importers.kubeadm.flags import Flags, copied, flags_in, joined, may_be_secret, named_values
from keelwright.importers.kubeadm.nodes import Registration
from keelwright.importers.outline import Outline
from keelwright.importers.source import Value
from keelwright.model import paths
from keelwright.model.conflicts import PROXY_MODES
from keelwright.model.spec.syntax import values as field_syntax
from keelwright.model.spec.syntax.scalars import boolean, json_value, matching, one_line

# What ties a component to its host, its keys and its peers. One value for all hosts would break the cluster.
_WIRING = "kubeconfig|(authentication|authorization)-kubeconfig|tls-(cert|private-key)-file|client-ca-file|secure-port"
_OURS = {
    "kubernetes.apiServer": f"{_WIRING}|(advertise|bind)-address|etcd-(servers|cafile|certfile|keyfile)"
    "|service-cluster-ip-range|service-account-(signing-)?key-file|kubelet-(client-.*|certificate-authority)"
    "|proxy-client-.*|requestheader-(client-ca-file|allowed-names)|encryption-provider-config.*|anonymous-auth"
    "|kubelet-preferred-address-types|etcd-servers-overrides",
    "kubernetes.controllerManager": f"{_WIRING}|root-ca-file|cluster-signing-.*-file|service-account-private-key-file"
    "|requestheader-client-ca-file|allocate-node-cidrs|cluster-cidr|service-cluster-ip-range|leader-elect",
    "kubernetes.scheduler": f"{_WIRING}|leader-elect",
    "kubernetes.kubelet": f"{_WIRING}|config|bootstrap-kubeconfig|address|cgroup-driver|cluster-(dns|domain)"
    "|container-runtime(-endpoint)?|pod-infra-container-image|rotate-(server-)?certificates|provider-id"
    "|hostname-override|node-ip",
    "kubernetes.proxy": "kubeconfig|config|hostname-override|cluster-cidr",
    "etcd": "name|data-dir|wal-dir|initial-.*|(listen|advertise)-.*-urls|(peer-)?(cert|key|trusted-ca)-file"
    "|(peer-)?(client-cert-auth|auto-tls)|force-new-cluster",
}
_OUR_KUBELET_SETTINGS = re.compile(
    "address|port|authentication|authorization|tlsCertFile|tlsPrivateKeyFile|cgroupDriver|clusterDNS|clusterDomain"
    "|containerRuntimeEndpoint|rotateCertificates|serverTLSBootstrap|healthz(BindAddress|Port)|providerID"
    "|staticPodPath"
)
_SET_BY_KEELWRIGHT = "Keelwright sets this itself"
_PROXY_FLAGS = {
    "metricsBindAddress": "metrics-bind-address",
    "nodePortAddresses": "nodeport-addresses",
    "configSyncPeriod": "config-sync-period",
    "oomScoreAdj": "oom-score-adj",
    "enableProfiling": "profiling",
    "detectLocalMode": "detect-local-mode",
    "detectLocal.bridgeInterface": "pod-bridge-interface",
    "detectLocal.interfaceNamePrefix": "pod-interface-name-prefix",
    "clientConnection.qps": "kube-api-qps",
    "clientConnection.burst": "kube-api-burst",
    "conntrack.maxPerCore": "conntrack-max-per-core",
    "conntrack.min": "conntrack-min",
    "conntrack.tcpEstablishedTimeout": "conntrack-tcp-timeout-established",
    "conntrack.tcpCloseWaitTimeout": "conntrack-tcp-timeout-close-wait",
    "conntrack.tcpBeLiberal": "conntrack-tcp-be-liberal",
    "conntrack.udpTimeout": "conntrack-udp-timeout",
    "conntrack.udpStreamTimeout": "conntrack-udp-timeout-stream",
    "iptables.localhostNodePorts": "iptables-localhost-nodeports",
    "ipvs.scheduler": "ipvs-scheduler",
    "ipvs.strictARP": "ipvs-strict-arp",
    "ipvs.syncPeriod": "ipvs-sync-period",
    "ipvs.minSyncPeriod": "ipvs-min-sync-period",
    "ipvs.excludeCIDRs": "ipvs-exclude-cidrs",
    "ipvs.tcpTimeout": "ipvs-tcp-timeout",
    "ipvs.tcpFinTimeout": "ipvs-tcpfin-timeout",
    "ipvs.udpTimeout": "ipvs-udp-timeout",
}
# Of the section `iptables`, or in the mode nftables of `nftables`.
_RULE_FLAGS = {
    "masqueradeAll": "masquerade-all",
    "masqueradeBit": "iptables-masquerade-bit",
    "syncPeriod": "iptables-sync-period",
    "minSyncPeriod": "iptables-min-sync-period",
}
# kubeadm prints a zero for each setting that is not set. For these flags a zero is a choice.
_ZERO_COUNTS = re.compile("conntrack-(max-per-core|min|tcp-timeout-.*)|iptables-localhost-nodeports|oom-score-adj")
_SWITCHES = re.compile("profiling|be-liberal|localhost-nodeports|strict-arp|masquerade-all")
_RANGE_FLAGS = {"cluster-cidr": "pods", "service-cluster-ip-range": "services"}


def put(outline: Outline, file: Documents, registrations: list[Registration]) -> None:
    for path, section in (
        ("kubernetes.apiServer", file.cluster["apiServer"]),
        ("kubernetes.controllerManager", file.cluster["controllerManager"]),
        ("kubernetes.scheduler", file.cluster["scheduler"]),
        ("etcd", file.cluster["etcd"]["local"]),
    ):
        put_flags(outline, path, flags_in(section["extraArgs"]))
        outline.put(f"{path}.env", dict(_environment(section["extraEnvs"])))
        outline.put(f"{path}.volumes", volumes(section["extraVolumes"]))
    note_etcd_folder(file.cluster["etcd"]["local"]["dataDir"])
    agreed = _agreed([each.flags for each in registrations])
    outline.put("kubernetes.kubelet.extraArgs", kubelet_flags(agreed))
    for registration in registrations:
        _put_own_flags(registration, agreed)
    outline.put("kubernetes.kubelet.config", dict(kubelet_settings(file.kubelet, lambda each: each.read(json_value))))
    put_flags(outline, "kubernetes.proxy", _proxy_flags(file.proxy))


def put_flags(outline: Outline, component: str, flags: Flags) -> None:
    """Those that have a field of their own go there."""
    if component == "kubernetes.apiServer":
        oidc.put(outline, flags)
        for port in flags.pop("secure-port", ()):
            outline.put("kubernetes.apiServer.port", port.read(field_syntax.port))
    for size in (*flags.pop("node-cidr-mask-size", ()), *flags.pop("node-cidr-mask-size-ipv4", ())):
        outline.put("network.nodePrefix", size.read(field_syntax.node_prefix))
    for size in flags.pop("node-cidr-mask-size-ipv6", ()):
        size.leave_out(_SET_BY_KEELWRIGHT)
    for flag, name in _RANGE_FLAGS.items():
        if flag in flags and outline.get(f"network.{name}") is None:
            outline.put_range(name, flags.pop(flag)[-1])
    outline.put(f"{component}.extraArgs", _extra_args(component, flags))


def volumes(field: Value) -> list[dict[str, object]]:
    found: list[dict[str, object]] = []
    for item in field.items():
        # kubeadm takes paths that the cluster file does not, and one such volume must not stop the import.
        item.is_optional = True
        source, target = (item[key].read(_folder_or_file) for key in ("hostPath", "mountPath"))
        if not source or (item["mountPath"].given and not target):
            continue
        if target not in (None, source) and any(f"{each}/".startswith(f"{target}/") for each in RESERVED_FOLDERS):
            item.leave_out("it would hide a folder that the component needs")
            continue
        volume: dict[str, object] = {"hostPath": source} | (
            {"mountPath": target} if target not in (None, source) else {}
        )
        # A volume of kubeadm's can be written by default, and one of Kubespray's cannot.
        is_read_only = item["readOnly"].read(boolean)
        if is_read_only is None:
            is_read_only = field.at[-1] != "extraVolumes" and not item["writable"].read(boolean)
        found.append(volume if is_read_only else volume | {"readOnly": False})
    return found


def _folder_or_file(value: object) -> str:
    return field_syntax.host_path(one_line(value).rstrip("/"))


def note_etcd_folder(field: Value) -> None:
    if (folder := field.read(one_line)) and folder.rstrip("/") != "/var/lib/etcd":
        field.leave_out(
            f"etcd's data is in {paths.ETCD_DATA}. To keep it on that disk, mount the disk at {paths.STATE}"
        )


def kubelet_flags(flags: Flags) -> dict[str, object]:
    return _extra_args("kubernetes.kubelet", flags)


def _put_own_flags(registration: Registration, agreed: Flags) -> None:
    own = {name: values for name, values in registration.flags.items() if name not in agreed}
    for value in own.pop("root-dir", ()):
        value.leave_out("the nodes differ in it, and a storage driver expects one path on all of them")
    if not registration.machines:
        for values in own.values():
            values[0].leave_out("the nodes differ in it, and its document names no host")
    elif extra := kubelet_flags(own):
        for machine in registration.machines:
            machine.kubelet = {"extraArgs": extra}


def _extra_args(component: str, flags: Flags) -> dict[str, object]:
    extra: dict[str, object] = {}
    for name, values in flags.items():
        if re.fullmatch(_OURS[component], name):
            values[0].leave_out(_SET_BY_KEELWRIGHT)
        elif kept := [each for value in values if (each := copied(name, value)) is not None]:
            extra[name] = kept if len(kept) > 1 else kept[0]
    return extra


def _environment(field: Value) -> Iterator[tuple[str, str]]:
    for name, values in named_values(field).items():
        if not re.fullmatch(field_syntax.ENV_NAME, name):
            values[0].leave_out("a systemd unit cannot have a variable of this name")
        elif (value := copied(name, values[-1])) is not None:
            yield name, value


def _agreed(nodes: list[Flags]) -> Flags:
    """These also go to the hosts that no document describes."""
    agreed: Flags = {}
    for name in dict.fromkeys(name for flags in nodes for name in flags):
        written = [[value.node.plain() for value in flags.get(name, ())] for flags in nodes]
        if all(each == written[0] for each in written):
            agreed[name] = nodes[0][name]
    for values in list(agreed.values())[:1]:
        values[0].findings.assumed.append("The kubeletExtraArgs that all documents have are meant for every node.")
    return agreed


def kubelet_settings(document: Value, read: Callable[[Value], object]) -> Iterator[tuple[str, object]]:
    for key, field in document.entries().items():
        # kubeadm prints these for settings that are not set, and they would override Keelwright's defaults.
        if key in ("apiVersion", "kind") or field.node.plain() in ("0s", {}):
            field.ignore()
        elif _OUR_KUBELET_SETTINGS.fullmatch(key):
            field.leave_out(_SET_BY_KEELWRIGHT)
        elif key.startswith("staticPodURL") or may_be_secret("", str(field.node.plain())):
            field.leave_out("it may be a secret")
        elif (setting := read(field)) is not None:
            yield key, setting


def _proxy_flags(document: Value) -> Flags:
    """Keelwright gives kube-proxy flags and no file."""
    mode = document["mode"].read(proxy_mode)
    flags: Flags = {"proxy-mode": [document["mode"].standing_for(mode)]} if mode else {}
    rules = "nftables" if mode == "nftables" else "iptables"
    document["iptables" if mode == "nftables" else "nftables"].ignore()
    for path, name in (_PROXY_FLAGS | {f"{rules}.{key}": name for key, name in _RULE_FLAGS.items()}).items():
        if (field := joined(reduce(Value.__getitem__, path.split("."), document))) is None:
            continue
        written = field.read(_switch if _SWITCHES.search(name) else one_line)
        if written and (written not in ("0", "0s", "false") or _ZERO_COUNTS.fullmatch(name)):
            flags[name] = [field.standing_for(written)]
    gates = [
        f"{gate}={state}" for gate, each in document["featureGates"].entries().items() if (state := each.read(_switch))
    ]
    return flags | ({"feature-gates": [document["featureGates"].standing_for(",".join(gates))]} if gates else {})


def proxy_mode(value: object) -> str:
    remedy = "Write iptables, ipvs or nftables."
    return matching(one_line(value).lower(), "|".join(PROXY_MODES), "kube-proxy has no such mode.", remedy)


def _switch(value: object) -> str:
    return "true" if boolean(value) else "false"
