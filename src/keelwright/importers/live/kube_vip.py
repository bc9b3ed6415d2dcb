"""kube-vip's static pod as an entry of `staticPods`. Without it, the VIP would go with the last adopted node."""

import json
from collections.abc import Mapping
from typing import Any

from keelwright.importers.live.manifests import load_mapping
from keelwright.importers.source import some
from keelwright.model import paths
from keelwright.model.state.kubeadm import KubeadmHost

# kube-vip looks for the first. The node that began the cluster may mount the second in its place.
_ADMIN, _SUPER_ADMIN = "/etc/kubernetes/admin.conf", "/etc/kubernetes/super-admin.conf"


def manifest_of(host: KubeadmHost) -> str | None:
    """Its path."""
    for path, text in sorted(host.files.items()):
        metadata = load_mapping(text).get("metadata") if path.startswith(f"{paths.STATIC_PODS}/") else None
        if isinstance(metadata, dict) and metadata.get("name") == "kube-vip":
            return path
    return None


def static_pod(
    control_planes: Mapping[str, KubeadmHost], addresses: Mapping[str, list[str]]
) -> tuple[dict[str, Any] | None, list[str]]:
    """The entry, and notes about it. The present nodes keep their manifests, since a new one would move the VIP."""
    texts = {name: host.files[path] for name, host in control_planes.items() if (path := manifest_of(host))}
    if not texts:
        return None, []
    general = {name: _for_any_node(load_mapping(text), name, addresses[name]) for name, text in texts.items()}
    first = next(iter(general))
    entry = {
        "name": "kube-vip",
        "roles": ["control-plane"],
        "content": json.dumps(general[first], indent=2, default=str) + "\n",
        "exceptHosts": list(control_planes),
    }
    if mounted := [path for path in (_ADMIN, _SUPER_ADMIN) if any(path in text for text in texts.values())]:
        entry["kubeconfigs"] = list(dict.fromkeys((_ADMIN, *mounted)))
    notes = ["kube-vip runs on as it is. New control-plane nodes get its static pod from `staticPods`."]
    if others := [name for name in general if general[name] != general[first]]:
        notes.append(f"That manifest is {first}'s, and differs on {some(others)}. Check that it suits new nodes.")
    return entry, notes


def _for_any_node(value: Any, name: str, addresses: list[str]) -> Any:
    if isinstance(value, list):
        return [_for_any_node(item, name, addresses) for item in value]
    if not isinstance(value, dict):
        return _ADMIN if value == _SUPER_ADMIN else value
    if value.keys() == {"name", "value"} and value["value"] in (name, addresses[0]):
        field = "spec.nodeName" if value["value"] == name else "status.hostIP"
        return {"name": value["name"], "valueFrom": {"fieldRef": {"fieldPath": field}}}
    return {key: _for_any_node(item, name, addresses) for key, item in value.items()}
