"""Recognises the files of other tools, so that an error names the tool and not a mistake in the file's layout."""

import re
import shlex
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from keelwright.model.yaml_loader import IMPORTED_FILE, YamlError, parse

_WHAT_IS_IMPORTED = (
    "Keelwright imports only Ansible inventories and kubeadm configurations. "
    "`keelwright init -f NEW.yaml` writes a cluster file to put your hosts in."
)


class Format(NamedTuple):
    title: str
    # Which part of Keelwright reads it.
    reader: Literal["ansible", "kubeadm", "keelwright"] | None = None
    advice: str = _WHAT_IS_IMPORTED

    def remedy(self, path: str) -> str:
        if self.reader == "keelwright":
            return f"It needs no import. Check it with `keelwright validate -f {shlex.quote(path)}`."
        if self.reader:
            return f"`keelwright import {self.reader} {shlex.quote(path)}` prints a cluster file from it."
        return self.advice


INVENTORY = Format("an Ansible inventory", "ansible")
_KUBEADM = Format("a kubeadm configuration", "kubeadm")
_TALOS = Format("a Talos machine configuration")
_OF_INVENTORY = "`keelwright import ansible INVENTORY` prints a cluster file from the inventory that goes with it."
_KUBECONFIG = Format(
    "a kubeconfig",
    advice="It names no machines. `keelwright adopt --host USER@ADDRESS -f NEW.yaml` reads a running kubeadm cluster "
    f"over SSH. {_WHAT_IS_IMPORTED}",
)
# By API group. Of several documents, the one that is first here decides.
_GROUPS = {
    r"keelwright": Format("a Keelwright cluster file", "keelwright"),
    r"(.+\.)?cluster\.x-k8s\.io": Format("a Cluster API manifest"),
    r"kind\.(x-k8s|sigs\.k8s)\.io": Format("a configuration of kind"),
    r"kubeadm\.k8s\.io": _KUBEADM,
    r"k0sctl\.k0sproject\.io": Format("a k0sctl configuration"),
    r"k0s\.k0sproject\.io": Format("a k0s configuration"),
    r"kops(\.k8s\.io)?": Format("a kOps manifest"),
    r"k3d\.io": Format("a k3d configuration"),
    r"eksctl\.io": Format("an eksctl configuration"),
    r"kubeone\.(k8c\.)?io": Format("a KubeOne manifest"),
    r"kubekey\.kubesphere\.io": Format("a KubeKey configuration"),
    r"anywhere\.eks\.amazonaws\.com": Format("an EKS Anywhere configuration"),
    r"(provisioning|management)\.cattle\.io": Format("a Rancher manifest"),
    r"apps\.sealos\.io": Format("a Sealos Clusterfile"),
}
# For what is not YAML, or has a slip that stops the parser.
_TEXTS = {
    r"^\[defaults\]\s++(?:[#;].*+\s++)*+\w+ *=": Format("Ansible's own configuration", advice=_OF_INVENTORY),
    r"^\s*Vagrant\.configure\b": Format("a Vagrantfile"),
    r'^(terraform|(resource|module|provider) "[-\w" ]+) ?\{': Format("a Terraform configuration"),
    r"^\[[-\w.]+(:(children|vars))?\][ \t]*$|^[-\w.]+[ \t][^\n:]*\bansible_(ssh_)?host=": INVENTORY,
}
_LOOKED_AT = 100_000


def format_of(text: str) -> Format | None:
    """None if it is none that is known. No value of the file is in the result."""
    found: list[Any] = []
    with suppress(YamlError):
        found = [node.plain() for node in parse(text, IMPORTED_FILE)[0]]
    beginning = text[:_LOOKED_AT]
    if not any(isinstance(each, dict) for each in found):
        found += ({"apiVersion": each} for each in re.findall(r"""^apiVersion: *["']?([-\w./]+)""", beginning, re.M))
        if not any(isinstance(each, dict) for each in found):
            by_text = (each for pattern, each in _TEXTS.items() if re.search(pattern, beginning, re.M))
            return next(filter(None, (*map(_by_shape, found), *by_text)), None)
    groups = [str(each.get("apiVersion")).partition("/")[0] for each in found if isinstance(each, dict)]
    for pattern, known in _GROUPS.items():
        if any(re.fullmatch(pattern, group) for group in groups):
            return known
    if shaped := next(filter(None, map(_by_shape, found)), None):
        return shaped
    if all(_is_object(each) for each in found):
        return Format("a Kubernetes manifest", advice=f"It can be one of a cluster's `addons`. {_WHAT_IS_IMPORTED}")
    return None


def _is_object(document: Any) -> bool:
    """As opposed to a cluster file with a wrong `apiVersion`."""
    keys = document.keys() if isinstance(document, dict) else set()
    return {"apiVersion", "kind", "metadata"} <= keys and not keys & {"hosts", "kubernetes"}


def _by_shape(document: Any) -> Format | None:
    match document:
        case {"kind": "Config", "clusters": _} | {"clusters": [{"cluster": _}, *_], "contexts": _}:
            return _KUBECONFIG
        case {"kind": "ConfigMap", "data": {"ClusterConfiguration": _}}:
            return _KUBEADM
        case {"kind": "List" | "ConfigMapList", "items": [*items]} if _KUBEADM in map(_by_shape, items):
            return _KUBEADM
        case {"machine": {"type": _} | {"install": _} | {"network": _}} | {"machine": dict(), "cluster": dict()}:
            return _TALOS
        case {"talosVersion": _} | {"clusterName": _, "nodes": [{"ipAddress": _}, *_]}:
            return Format("a talhelper configuration for Talos")
        case {"context": _, "contexts": dict()}:
            return Format("a talosconfig")
        case {"nodes": [{"address": _}, *_]}:
            return Format("an RKE configuration")
        case {"baseDomain": _, "controlPlane": _} | {"baseDomain": _, "pullSecret": _}:
            return Format("an OpenShift install-config")
        case {"tls-san": _} | {"write-kubeconfig-mode": _} | {"cluster-init": _} | {"server": str(), "token": str()}:
            return Format("a k3s or RKE2 configuration")
        case [{"hosts": _} as play, *_] if play.keys() & {"tasks", "roles", "pre_tasks", "become", "gather_facts"}:
            return Format("an Ansible playbook", advice=_OF_INVENTORY)
        case [{"import_playbook": _} | {"ansible.builtin.import_playbook": _}, *_]:
            return Format("an Ansible playbook", advice=_OF_INVENTORY)
        case dict() if document and "apiVersion" not in document and _has_only_groups(document):
            return INVENTORY
    return None


def _has_only_groups(document: dict[str, Any]) -> bool:
    groups = [each for each in document.values() if each]
    sections = {"hosts", "children", "vars"}
    # `network.dns.hosts` is the only mapping of that name in a cluster file, and lies deeper.
    return bool(groups) and all(isinstance(each, dict) and each.keys() <= sections for each in groups)
