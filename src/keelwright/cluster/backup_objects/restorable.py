"""Chooses the objects that `backup get` prints, and takes out of each what would keep it from being made again."""

from collections import Counter
from collections.abc import AsyncIterator

from keelwright.cluster.backup_objects.resources import Resource, named
from keelwright.cluster.backup_objects.stored import Selection, StoredObjects
from keelwright.errors import InputError
from keelwright.model.listing import abridged
from keelwright.model.reports.events import Emit, Note
from keelwright.model.state.kube import KubeObject

# Records of what is going on, and not of what is wanted.
TRANSIENT = ("events", "leases.coordination.k8s.io")
# An owner may have a new UID by now, and the garbage collector would then delete the object at once.
_KEPT_METADATA = ("name", "namespace", "labels", "annotations", "finalizers")
_DROPPED_ANNOTATIONS = (
    "kubectl.kubernetes.io/last-applied-configuration",
    "deployment.kubernetes.io/revision",
    # A new claim that says it was bound counts as lost.
    "pv.kubernetes.io/bind-completed",
    # The token controller deletes a Secret whose ServiceAccount has another UID.
    "kubernetes.io/service-account.uid",
)
_JOB_LABELS = ("controller-uid", "batch.kubernetes.io/controller-uid")
# Their controllers make them again. Any other owned object may hold data, such as a generated password.
_DERIVED = ("pods", "replicasets.apps", "controllerrevisions.apps", "jobs.batch", "endpointslices.discovery.k8s.io")
# What pods need comes before them, and Services before their Endpoints.
_FIRST = (
    "serviceaccounts",
    "secrets",
    "configmaps",
    "limitranges",
    "persistentvolumeclaims",
    "services",
    "networkpolicies.networking.k8s.io",
)


async def restorable_objects(stored: StoredObjects, selection: Selection, emit: Emit) -> AsyncIterator[KubeObject]:
    if selection.kind is None:
        found = _of_namespace(stored, str(selection.namespace), emit)
    else:
        found = _selected(stored, named(selection.kind, stored.resources.values()), selection)
    async for body in found:
        yield body


async def _selected(stored: StoredObjects, resource: Resource, selection: Selection) -> AsyncIterator[KubeObject]:
    is_found = False
    async for body in stored.read(resource, selection.namespace, selection.name):
        is_found = True
        yield restorable(resource, body)
    if not is_found:
        raise await _not_found(stored, resource, selection)


async def _not_found(stored: StoredObjects, resource: Resource, selection: Selection) -> InputError:
    what = f"{resource.kind} {selection.name}" if selection.name else str(resource)
    remedy = f"It was taken at {stored.backup.taken:%Y-%m-%d %H:%M:%S} UTC. Check the name, or try another backup."
    if not (selection.namespace and resource.is_namespaced):
        return InputError(f"The backup has no {what}.", remedy)
    elsewhere = sorted({body["metadata"]["namespace"] async for body in stored.read(resource, None, selection.name)})
    remedy = f"Look in {abridged(elsewhere, 5)}, with -n." if elsewhere else remedy
    return InputError(f"The backup has no {what} in the namespace {selection.namespace}.", remedy)


async def _of_namespace(stored: StoredObjects, namespace: str, emit: Emit) -> AsyncIterator[KubeObject]:
    async for body in _selected(stored, stored.resources["namespaces"], Selection(None, namespace, None)):
        yield body
    names = (name for name, each in stored.resources.items() if each.is_namespaced and name not in TRANSIENT)
    left_out, with_selector = Counter[str](), set[str]()
    for name in dict.fromkeys((*_FIRST, *names)):
        async for body in stored.read(stored.resources[name], namespace):
            if name == "services" and body["spec"].get("selector"):
                with_selector.add(body["metadata"]["name"])
            if _is_left_out(name, body) or (name == "endpoints" and body["metadata"]["name"] in with_selector):
                left_out[name] += 1
            else:
                yield restorable(stored.resources[name], body)
    if left_out:
        counts = ", ".join(f"{count} {name}" for name, count in left_out.items())
        emit(Note(f"Left out, because they have ended or a controller makes them: {counts}."))


def _is_left_out(resource: str, body: KubeObject) -> bool:
    metadata, status = body["metadata"], body.get("status") or {}
    if resource in _DERIVED and any(owner.get("controller") for owner in metadata.get("ownerReferences", ())):
        return True
    # To apply one that has ended would run it again.
    if resource == "jobs.batch":
        ends = (each for each in status.get("conditions", ()) if each["type"] in ("Complete", "Failed"))
        return any(each["status"] == "True" for each in ends)
    if resource == "pods":
        return status.get("phase") in ("Succeeded", "Failed")
    return (resource, metadata["name"]) == ("configmaps", "kube-root-ca.crt")


def restorable(resource: Resource, body: KubeObject) -> KubeObject:
    """It changes `body`, which may be large."""
    metadata, spec = body["metadata"], body.get("spec") or {}
    _drop(metadata.get("annotations", {}), *_DROPPED_ANNOTATIONS)
    match str(resource):
        case "services" if spec.get("clusterIP") != "None" and not _has_chosen_its_address(metadata):
            _drop(spec, "clusterIP", "clusterIPs")
        case "pods":
            _drop(spec, "nodeName", "ephemeralContainers")
        case "persistentvolumes":
            _drop(spec.get("claimRef", {}), "uid", "resourceVersion")
        case "jobs.batch" if not spec.get("manualSelector"):
            _drop(spec, "selector")
            for labelled in (metadata, spec["template"]["metadata"]):
                _drop(labelled.get("labels", {}), *_JOB_LABELS)
        case "secrets" if body.get("type") == "kubernetes.io/service-account-token":
            _drop(body, "data")
    body["metadata"] = {key: metadata[key] for key in _KEPT_METADATA if metadata.get(key)}
    if not resource.has_own_status:
        _drop(body, "status")
    return {key: body[key] for key in ("apiVersion", "kind", "metadata")} | body


def _has_chosen_its_address(metadata: KubeObject) -> bool:
    """An address that the API server allocated has no manager, and may be another Service's by now."""
    managed = (each.get("fieldsV1", {}).get("f:spec", {}) for each in metadata.get("managedFields", ()))
    return any("f:clusterIP" in fields or "f:clusterIPs" in fields for fields in managed)


def _drop(mapping: KubeObject, *keys: str) -> None:
    for key in keys:
        mapping.pop(key, None)
