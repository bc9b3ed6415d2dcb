"""The documents of a kubeadm configuration file, by kind."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from keelwright.importers.source import Findings, Reader, Value, documents, refusal, require_format
from keelwright.model.spec.cluster import MAX_HOSTS
from keelwright.model.spec.syntax.scalars import nearest, text
from keelwright.model.yaml_loader import Node

# The older two have the same layout, and the kubeadm of a supported release can no longer convert them.
_KUBEADM = tuple(f"kubeadm.k8s.io/v1beta{number}" for number in (4, 3, 2, 1))
_VERSIONS = {
    "ClusterConfiguration": _KUBEADM,
    "InitConfiguration": _KUBEADM,
    "JoinConfiguration": _KUBEADM,
    "KubeletConfiguration": ("kubelet.config.k8s.io/v1beta1",),
    "KubeProxyConfiguration": ("kubeproxy.config.k8s.io/v1alpha1",),
}
_OTHER_KINDS = ("ResetConfiguration", "UpgradeConfiguration", "KubeSchedulerConfiguration")
_CONFIG_MAP_KEYS = ("ClusterConfiguration", "kubelet", "config.conf")
_NOT_COPIED = "no secret is copied, and Keelwright needs none to join a host"
_REASONS = {
    "bootstrapTokens": _NOT_COPIED,
    "certificateKey": _NOT_COPIED,
    "token": _NOT_COPIED,
    "tlsBootstrapToken": _NOT_COPIED,
    "patches": "patches are not read. Put what they change into `extraArgs`, `env`, `volumes` or `kubelet.config`",
    "certificatesDir": "Keelwright issues the certificates. To sign with your own CA, set `pki.ca`",
    **dict.fromkeys(("bindAddress", "healthzBindAddress", "hostnameOverride"), "Keelwright sets this itself"),
    **dict.fromkeys(("serverCertSANs", "peerCertSANs"), "etcd's certificates have their host's name and address"),
    "featureGates": "these are kubeadm's own",
    "caCertificateValidityPeriod": "the CAs last ten years",
    "httpEndpoints": "the API servers use `endpoints`",
}


@dataclass(frozen=True)
class Documents:
    """A kind that the file lacks is an empty document."""

    cluster: Value
    init: Value
    joins: list[Value]
    kubelet: Value
    proxy: Value

    def note_unused(self) -> None:
        for document in (self.cluster, self.init, *self.joins, self.kubelet, self.proxy):
            for section, field in document.unread():
                key = str(field.at[-1])
                # To rename it to a field that is set too would only make a duplicate.
                unset = [name for name, each in section.looked_up.items() if not each.given]
                if key not in _REASONS and key not in section.looked_up and (meant := nearest(key, unset)):
                    field.refuse("Unknown field.", f"Did you mean `{meant}`?")
                else:
                    field.leave_out(_REASONS.get(key, "the cluster file has no field for it"))


def read(path: Path, findings: Findings) -> Documents:
    by_kind: dict[str, list[Value]] = {kind: [] for kind in _VERSIONS}
    require_format(path, saved := Reader().text(path), "kubeadm")
    for node in (inner for outer in documents(path, saved) for inner in _unwrapped(outer, path)):
        document = Value(node, str(path), findings)
        if kind := _kind(document):
            if by_kind[kind] and kind != "JoinConfiguration":
                first = by_kind[kind][0]["kind"].node.line
                document["kind"].refuse(f"There is already a {kind} on line {first}.", "Keep one of the two.")
            by_kind[kind].append(document)
            if len(by_kind[kind]) > MAX_HOSTS:
                message = f"There are more than {MAX_HOSTS:,} hosts."
                raise refusal(str(path), document.node.line, message, "Split the cluster.")
    findings.raise_problems()
    if not any(by_kind[kind] for kind, versions in _VERSIONS.items() if versions == _KUBEADM):
        raise refusal(
            str(path),
            1,
            "The file has no ClusterConfiguration, InitConfiguration or JoinConfiguration.",
            "Name a file for `kubeadm --config`, or save `kubectl -n kube-system get cm kubeadm-config -o yaml`.",
        )

    def only(kind: str) -> Value:
        return by_kind[kind][0] if by_kind[kind] else Value(Node(1, None), str(path), findings)

    return Documents(
        only("ClusterConfiguration"),
        only("InitConfiguration"),
        by_kind["JoinConfiguration"],
        only("KubeletConfiguration"),
        only("KubeProxyConfiguration"),
    )


def _unwrapped(node: Node, path: Path) -> Iterator[Node]:
    """The documents inside the ConfigMaps in which kubeadm keeps its settings, as kubectl prints them."""
    match node.value:
        case {"kind": Node(value="List" | "ConfigMapList"), "items": Node(value=list(items))}:
            yield from (inner for item in items for inner in _unwrapped(item, path))
        case {"kind": Node(value="ConfigMap"), "data": Node(value=dict(data))} if data.keys() & _CONFIG_MAP_KEYS:
            for entry in (data[key] for key in _CONFIG_MAP_KEYS if key in data and isinstance(data[key].value, str)):
                # The blank lines give each field its line in the outer file, if the text is a block below its key.
                yield from documents(path, "\n" * entry.line + str(entry.value))
        case _:
            yield node


def _kind(document: Value) -> str | None:
    kind, version = document["kind"].read(text), document["apiVersion"].read(text)
    if not isinstance(document.node.value, dict):
        return None
    if kind is None:
        document.refuse("This document has no `kind`.", "Add it, or remove a stray `---` above.")
    elif kind in _VERSIONS:
        if version in _VERSIONS[kind]:
            return kind
        document["apiVersion"].refuse(f"This version of {kind} is not supported.", f"Write {_VERSIONS[kind][0]}.")
    elif kind in ("MasterConfiguration", "NodeConfiguration"):
        remedy = "`keelwright init -f NEW.yaml` writes a cluster file to put its settings in."
        document["kind"].refuse("This format of kubeadm's is too old to be imported.", remedy)
    elif kind not in _OTHER_KINDS and (meant := nearest(kind, _VERSIONS, 0.88)):
        document["kind"].refuse("Unknown kind.", f"Did you mean `{meant}`?")
    else:
        document["kind"].leave_out("documents of this kind are not imported")
    return None
