"""A host's Node object. Labels and taints that others put on it are left alone."""

import json
from copy import deepcopy

from keelwright.model.spec.cluster import Host, Role
from keelwright.model.spec.pools import POOL_LABEL, Taint
from keelwright.model.state.kube import KubeObject
from keelwright.model.steps import DesiredNode
from keelwright.render.context import RenderContext
from keelwright.render.objects import runtime_classes

CONTROL_PLANE = "node-role.kubernetes.io/control-plane"
# Lists the labels and taints that came from the file, so that they are removed when the file drops them.
OURS = "keelwright.local/managed"
# Marks a cordon that we set and will lift. A cordon that the user set stays.
CORDONED = "keelwright.local/cordoned"
# During a minor upgrade of containerd: the minor versions whose shims the node's pods may still run.
SHIMS = "keelwright.local/containerd-shims"
# From the cordon for a change that needs a drain, until the node is ready with that change.
CHANGING = "keelwright.local/changing"
# Tells Kubernetes that the machine is off, so that it deletes the node's pods and detaches their volumes at once.
OUT_OF_SERVICE = Taint(key="node.kubernetes.io/out-of-service", value="nodeshutdown", effect="NoExecute")
# From its creation for a machine with another provider ID, until the kubelet knows of that.
RECREATED = "keelwright.local/recreated"
INSTANCE_TYPE = "node.kubernetes.io/instance-type"


def desired_node(context: RenderContext, host: Host) -> DesiredNode:
    settings = context.spec.settings_for(host)
    labels, taints = {POOL_LABEL: host.pool} if host.pool else {}, list(settings.taints)
    if host.is_control_plane:
        labels[CONTROL_PLANE] = ""
        declared = {(taint.key, taint.effect) for taint in taints}
        if Role.WORKER not in host.roles and (CONTROL_PLANE, "NoSchedule") not in declared:
            taints.append(Taint(key=CONTROL_PLANE, effect="NoSchedule"))
    if Role.WORKER in host.roles:
        labels["node-role.kubernetes.io/worker"] = ""
    labels |= runtime_classes.node_labels(context.spec, host)
    # A host's zone is more specific than a label of its pool.
    zone = {"topology.kubernetes.io/zone": host.zone} if host.zone else {}
    share = context.pod_share(host.name)
    return DesiredNode(
        name=host.name,
        addresses=context.spec.node_addresses(host).texts,
        labels=tuple(sorted({**labels, **settings.labels, **zone}.items())),
        taints=tuple(taints),
        pod_ranges=share.texts if share else (),
    )


def new_node(desired: DesiredNode) -> KubeObject:
    """Created before its kubelet starts, so that no pod lands on it before its taints do."""
    # kube-proxy waits for an address.
    status = {"addresses": [{"type": "InternalIP", "address": address} for address in desired.addresses]}
    blank = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": desired.name}, "status": status}
    return reconciled(blank, desired)


def reconciled(live: KubeObject, desired: DesiredNode) -> KubeObject:
    """Equal to `live` when nothing needs to change."""
    metadata, spec = deepcopy(live["metadata"]), deepcopy(live.get("spec", {}))
    was_ours = _listed_as_ours(metadata)
    wanted = {f"{taint.key}:{taint.effect}": taint for taint in desired.taints}

    labels = {key: value for key, value in metadata.get("labels", {}).items() if key not in was_ours["labels"]}
    # A zone or a region that somebody has set stays, since volumes may be tied to it.
    machine = {key: value for key, value in desired.machine_labels if key == INSTANCE_TYPE or key not in labels}
    metadata["labels"] = labels | machine | dict(desired.labels)
    listing = {"labels": [key for key, _ in desired.labels], "taints": sorted(wanted)}
    metadata.setdefault("annotations", {})[OURS] = json.dumps(listing)

    if desired.provider_id:
        spec.setdefault("providerID", desired.provider_id)
        metadata["annotations"].pop(RECREATED, None)
    if desired.has_new_shims:
        metadata["annotations"].pop(SHIMS, None)
        metadata["annotations"].pop(CHANGING, None)
    is_held = desired.keeps_cordon or metadata["annotations"].keys() & {SHIMS, CHANGING}
    if not is_held and metadata["annotations"].pop(CORDONED, None):
        spec.pop("unschedulable", None)

    taints = []
    for taint in spec.pop("taints", []):
        name = f"{taint['key']}:{taint['effect']}"
        if name in wanted and wanted[name].value == taint.get("value", ""):
            taints.append(taint)
            del wanted[name]
        elif name not in wanted and name not in was_ours["taints"]:
            taints.append(taint)
    taints += [taint.model_dump(exclude_defaults=True) for taint in wanted.values()]
    if taints:
        spec["taints"] = taints
    if desired.pod_ranges and not spec.get("podCIDR"):
        spec |= {"podCIDR": desired.pod_ranges[0], "podCIDRs": list(desired.pod_ranges)}
    return {**live, "metadata": metadata, "spec": spec}


def cordoned(live: KubeObject, shim_minor: str | None = None, *, is_for_change: bool = False) -> KubeObject:
    notes = {} if live.get("spec", {}).get("unschedulable") else {CORDONED: "true"}
    if shim_minor:
        notes[SHIMS] = " ".join(sorted({*shim_minors(live), shim_minor}))
    if is_for_change:
        notes[CHANGING] = "true"
    if not notes:
        return live
    metadata = {**live["metadata"], "annotations": {**live["metadata"].get("annotations", {}), **notes}}
    return {**live, "metadata": metadata, "spec": {**live.get("spec", {}), "unschedulable": True}}


def uncordoned(live: KubeObject) -> KubeObject:
    if not is_cordoned_by_us(live):
        return live
    node = deepcopy(live)
    del node["metadata"]["annotations"][CORDONED]
    node["metadata"]["annotations"].pop(CHANGING, None)
    node["spec"].pop("unschedulable", None)
    return node


def out_of_service(live: KubeObject) -> KubeObject:
    """The taint is listed as ours, so that `reconciled` removes it once the host is back."""
    if is_out_of_service(live):
        return live
    node, ours = deepcopy(live), _listed_as_ours(live["metadata"])
    ours["taints"].append(f"{OUT_OF_SERVICE.key}:{OUT_OF_SERVICE.effect}")
    node["metadata"].setdefault("annotations", {})[OURS] = json.dumps(ours)
    node.setdefault("spec", {}).setdefault("taints", []).append(OUT_OF_SERVICE.model_dump())
    return node


def is_out_of_service(node: KubeObject) -> bool:
    return any(taint["key"] == OUT_OF_SERVICE.key for taint in node.get("spec", {}).get("taints", ()))


def is_cordoned_by_us(node: KubeObject) -> bool:
    return CORDONED in node["metadata"].get("annotations", {})


def is_changing(node: KubeObject) -> bool:
    return CHANGING in node["metadata"].get("annotations", {})


def shim_minors(node: KubeObject) -> set[str]:
    return set(node["metadata"].get("annotations", {}).get(SHIMS, "").split())


def was_made_by_us(node: KubeObject) -> bool:
    return OURS in node["metadata"].get("annotations", {})


def _listed_as_ours(metadata: KubeObject) -> dict[str, list[str]]:
    try:
        listing = json.loads(metadata["annotations"][OURS])
        return {kind: list(listing[kind]) for kind in ("labels", "taints")}
    except (KeyError, TypeError, ValueError):
        return {"labels": [], "taints": []}


def ready_status(node: KubeObject) -> str | None:
    conditions = node.get("status", {}).get("conditions", [])
    return next((each["status"] for each in conditions if each["type"] == "Ready"), None)


def not_ready_because(node: KubeObject) -> str | None:
    for condition in node.get("status", {}).get("conditions", []):
        if condition["type"] == "Ready":
            return None if condition["status"] == "True" else str(condition.get("message", "unknown"))
    return "its kubelet has never reported"
