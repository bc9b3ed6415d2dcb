"""The documents of a kubeadm configuration file, by kind."""

from dataclasses import dataclass
from pathlib import Path

from keelwright.importers.source import Findings, Reader, Value, documents, refusal
from keelwright.model.spec.cluster import MAX_HOSTS
from keelwright.model.spec.syntax.scalars import nearest, text
from keelwright.model.yaml_loader import Node

_KUBEADM = ("kubeadm.k8s.io/v1beta4", "kubeadm.k8s.io/v1beta3")
_VERSIONS = {
    "ClusterConfiguration": _KUBEADM,
    "InitConfiguration": _KUBEADM,
    "JoinConfiguration": _KUBEADM,
    "KubeletConfiguration": ("kubelet.config.k8s.io/v1beta1",),
    "KubeProxyConfiguration": ("kubeproxy.config.k8s.io/v1alpha1",),
}
_OTHER_KINDS = ("ResetConfiguration", "UpgradeConfiguration", "KubeSchedulerConfiguration")
_NOT_COPIED = "no secret is copied, and Keelwright needs none to join a host"
_REASONS = {
    "bootstrapTokens": _NOT_COPIED,
    "certificateKey": _NOT_COPIED,
    "token": _NOT_COPIED,
    "tlsBootstrapToken": _NOT_COPIED,
    "extraVolumes": "the components are systemd units, and see the host's files",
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
                if key not in _REASONS and key not in section.looked_up and (meant := nearest(key, section.looked_up)):
                    field.refuse("Unknown field.", f"Did you mean `{meant}`?")
                else:
                    field.leave_out(_REASONS.get(key, "the cluster file has no field for it"))


def read(path: Path, findings: Findings) -> Documents:
    by_kind: dict[str, list[Value]] = {kind: [] for kind in _VERSIONS}
    for node in documents(path, Reader().text(path)):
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
            "Name a file for `kubeadm --config`. Of the ConfigMap kubeadm-config, save .data.ClusterConfiguration.",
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


def _kind(document: Value) -> str | None:
    kind, version = document["kind"].read(text), document["apiVersion"].read(text)
    if not isinstance(document.node.value, dict):
        return None
    if kind is None:
        document.refuse("This document has no `kind`.", "Add it, or remove a stray `---` above.")
    elif kind in _VERSIONS:
        if version in _VERSIONS[kind]:
            return kind
        remedy = f"Write {' or '.join(_VERSIONS[kind])}. `kubeadm config migrate` converts an older file."
        document["apiVersion"].refuse(f"This version of {kind} is not supported.", remedy)
    elif kind not in _OTHER_KINDS and (meant := nearest(kind, _VERSIONS, 0.88)):
        document["kind"].refuse("Unknown kind.", f"Did you mean `{meant}`?")
    else:
        document["kind"].leave_out("documents of this kind are not imported")
    return None
