"""What a Node says of its cloud machine, and the Node that takes over when the machine has another ID.

Keelwright writes these itself, so no kubelet needs `--cloud-provider` and no node waits for an add-on.
"""

import json
from dataclasses import replace

from keelwright.model.spec.provider import Provider
from keelwright.model.state.cloud_inventory import Instance
from keelwright.model.state.kube import KubeObject
from keelwright.model.steps import DesiredNode
from keelwright.render.objects.node import INSTANCE_TYPE, RECREATED, new_node

REGION, ZONE = "topology.kubernetes.io/region", "topology.kubernetes.io/zone"
# Kubernetes and the storage drivers set these again for the new machine.
_DERIVED_TAINTS = ("node.kubernetes.io/", "node.cloudprovider.kubernetes.io/")
_DERIVED_ANNOTATIONS = ("csi.volume.kubernetes.io/nodeid",)


def with_machine(desired: DesiredNode, settings: Provider, instance: Instance) -> DesiredNode:
    project = settings.project if settings.type == "gce" else ""
    labels = {INSTANCE_TYPE: instance.machine_type, REGION: str(settings.region), ZONE: instance.zone}
    provider_id = f"{settings.type}://{project}/{instance.zone}/{instance.id}"
    return replace(desired, provider_id=provider_id, machine_labels=tuple(sorted(labels.items())))


def names_other_machine(live: KubeObject, desired: DesiredNode) -> bool:
    """An ID that somebody has set in another form, or for another kind of provider, is left alone."""
    (cloud, _, has), (ours, _, wants) = (
        each.partition("://") for each in (live.get("spec", {}).get("providerID", ""), desired.provider_id)
    )
    # An AWS ID may leave out the zone. A GCE project may be named by its number.
    significant = -1 if ours == "aws" else -2
    return bool(ours) and cloud == ours and has.split("/")[significant:] != wants.split("/")[significant:]


def successor(former: KubeObject, desired: DesiredNode) -> KubeObject:
    """The API lets no provider ID change, so this takes the place of `former`, with what others have put on it."""
    labels, annotations = (former["metadata"].get(kind, {}) for kind in ("labels", "annotations"))
    old_zone, machine_labels = former["spec"]["providerID"].split("/")[-2], dict(desired.machine_labels)
    if old_zone not in ("", machine_labels[ZONE]):
        # A storage driver cannot register while its own label names another zone.
        labels = {key: value for key, value in labels.items() if value != old_zone}
    metadata = {
        "name": desired.name,
        "labels": machine_labels | labels | {INSTANCE_TYPE: machine_labels[INSTANCE_TYPE]},
        "annotations": {key: annotations[key] for key in annotations if key not in _DERIVED_ANNOTATIONS}
        | {RECREATED: "true"},
    }
    spec = former["spec"] | {"providerID": desired.provider_id}
    spec["taints"] = [taint for taint in spec.get("taints", ()) if not taint["key"].startswith(_DERIVED_TAINTS)]
    return new_node(desired) | {"metadata": metadata, "spec": spec}


def copy_path(name: str) -> str:
    return f"/api/v1/namespaces/kube-system/configmaps/keelwright-node-{name}"


def as_copy(node: KubeObject) -> KubeObject:
    """Holds the successor while there is no Node, so that a killed run loses none of its labels."""
    metadata = {"name": copy_path(node["metadata"]["name"]).rpartition("/")[2], "namespace": "kube-system"}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"node": json.dumps(node)}}


def from_copy(copy: KubeObject, desired: DesiredNode) -> KubeObject:
    """The machine may have been replaced once more since."""
    return successor(json.loads(copy["data"]["node"]), desired)
