"""An add-on's plain manifests: the order of their objects, which are never deleted, and when one is ready."""

from collections.abc import Iterable

from keelwright.model.state.kube import KubeObject

# Names the add-on that applied an object last. No other add-on deletes it.
OWNER = "keelwright.local/addon"
DEFINITION = "CustomResourceDefinition"
# What others need comes first. Webhooks come last, since they would hold up their own servers.
_FIRST = (
    *(DEFINITION, "Namespace", "PriorityClass", "ServiceAccount", "Secret", "ConfigMap", "StorageClass"),
    *("ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding", "Service"),
)
_LAST = ("APIService", "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
# Deleting one of these would delete data that the manifests cannot bring back.
_KEPT = {DEFINITION: "customresourcedefinitions", "Namespace": "namespaces"}
_KEPT |= {"PersistentVolume": "persistentvolumes", "PersistentVolumeClaim": "persistentvolumeclaims"}


def in_order(objects: Iterable[KubeObject]) -> list[KubeObject]:
    ranks = {kind: rank for rank, kind in enumerate(_FIRST, -len(_FIRST))} | dict.fromkeys(_LAST, 1)
    return sorted(objects, key=lambda body: ranks.get(body["kind"], 0))


def title_of(body: KubeObject) -> str:
    metadata = body["metadata"]
    return f"{body['kind']} {'/'.join(filter(None, (metadata.get('namespace'), metadata['name'])))}"


def identity_of(body: KubeObject) -> tuple[str, str]:
    """Its API group, kind and name, which are the same in every API version."""
    return body["apiVersion"].rpartition("/")[0], title_of(body)


def resource_at(path: str) -> str:
    return path.split("/")[-2]


def without_version(path: str) -> str:
    steps = path.split("/")
    del steps[2 if steps[1] == "api" else 3]
    return "/".join(steps)


def is_kept(kind_or_resource: str) -> bool:
    return kind_or_resource in _KEPT or kind_or_resource in _KEPT.values()


def is_transient(path: str) -> bool:
    """Whether it may be gone because it has done its work."""
    return resource_at(path) in ("jobs", "pods")


def becomes_ready(body: KubeObject) -> bool:
    return body["kind"] in ("Deployment", "StatefulSet", "DaemonSet", "Job", "Pod", DEFINITION, "APIService")


def has_failed(live: KubeObject) -> bool:
    """Whether it has failed permanently, so that waiting is of no use."""
    if live["kind"] == "Pod":
        return bool(live.get("status", {}).get("phase") == "Failed")
    return live["apiVersion"] == "batch/v1" and has_condition(live, "Failed")


def has_condition(live: KubeObject, condition: str) -> bool:
    conditions = live.get("status", {}).get("conditions") or ()
    return any((each.get("type"), each.get("status")) == (condition, "True") for each in conditions)


def unready_because(live: KubeObject) -> str | None:
    match live["apiVersion"].partition("/")[0], live["kind"]:
        case "apps", "Deployment" | "StatefulSet" | "DaemonSet":
            return _unfinished_rollout(live)
        case "batch", "Job":
            return None if has_condition(live, "Complete") or live["spec"].get("suspend") else "it has not completed"
        case "v1", "Pod":
            phase = live["status"].get("phase")
            return None if phase == "Succeeded" or has_condition(live, "Ready") else f"it is {phase}, and not ready"
        case "apiextensions.k8s.io", _:
            return None if has_condition(live, "Established") else "it is not established"
        case "apiregistration.k8s.io", _:
            return None if has_condition(live, "Available") else "it is not available"
    return None


def _unfinished_rollout(live: KubeObject) -> str | None:
    spec, status = live["spec"], live.get("status", {})
    if spec.get("paused"):
        return None
    if status.get("observedGeneration", 0) < live["metadata"]["generation"]:
        return "no controller has seen it"
    if live["kind"] == "DaemonSet":
        wanted = present = status.get("desiredNumberScheduled", 0)
        updated, available = status.get("updatedNumberScheduled", 0), status.get("numberAvailable", 0)
    else:
        wanted, present = spec["replicas"], status.get("replicas", 0)
        updated, available = status.get("updatedReplicas", 0), status.get("availableReplicas", 0)
    strategy = spec.get("updateStrategy", {})
    held_back = wanted if strategy.get("type") == "OnDelete" else strategy.get("rollingUpdate", {}).get("partition", 0)
    if updated < wanted - held_back:
        return f"{updated} of {wanted} pods are up to date"
    if present > wanted:
        return f"{present - wanted} old pods are left"
    return f"{available} of {wanted} pods are available" if available < wanted else None
