"""What was seen through the Kubernetes API, at one moment."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from keelwright.model.state.addons import AddonsState

# A Kubernetes object, as its JSON.
KubeObject = dict[str, Any]


@dataclass(frozen=True)
class Lease:
    holder: str
    renewed: datetime
    seconds: int


@dataclass(frozen=True)
class KubeState:
    nodes: Mapping[str, KubeObject] = field(default_factory=dict)
    # By API path, those of Keelwright's own objects that exist.
    objects: Mapping[str, KubeObject] = field(default_factory=dict)
    leases: Mapping[str, Lease] = field(default_factory=dict)
    addons: AddonsState = field(default_factory=AddonsState)
    dns_pods: tuple[KubeObject, ...] = ()
    # As NAMESPACE/NAME, without those that `verify` makes.
    network_policies: tuple[str, ...] = ()


def is_dns(pod: KubeObject) -> bool:
    metadata = pod["metadata"]
    return (metadata["namespace"], metadata.get("labels", {}).get("k8s-app")) == ("kube-system", "kube-dns")
