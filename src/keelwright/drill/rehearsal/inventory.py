"""Reading every object of the copy, and comparing two such readings. It keeps digests, and no object's contents."""

import json
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import urlencode

from keelwright.clients.kube import ApiError, KubeClient
from keelwright.drill.rehearsal import guard
from keelwright.drill.rehearsal.removed_apis import Use, uses_in
from keelwright.drill.rehearsal.results import ObjectChange, Unloadable
from keelwright.drill.witness.keys import LABEL as WITNESS_LABEL
from keelwright.execute.kubernetes.objects import retrying
from keelwright.model.state.kube import KubeObject
from keelwright.verify.context import RUN_LABEL

# A Secret may have a megabyte.
_PAGE = 200
# These come and go by themselves.
_RESTLESS = (
    *("events", "events.events.k8s.io", "leases.coordination.k8s.io", "leasecandidates.coordination.k8s.io"),
    *("pods", "nodes", "csinodes.storage.k8s.io", "componentstatuses", "endpoints", "endpointslices.discovery.k8s.io"),
    *("ipaddresses.networking.k8s.io", "certificatesigningrequests.certificates.k8s.io"),
)
_DEFINITIONS = "customresourcedefinitions.apiextensions.k8s.io"
_API_SERVICES = "/apis/apiregistration.k8s.io/v1/apiservices"
_Digests = dict[str, int]


class _Resource(NamedTuple):
    name: str
    path: str
    api_version: str
    kind: str


@dataclass
class Inventory:
    # Each API version with each of its kinds.
    served: set[tuple[str, str]] = field(default_factory=set)
    # By resource and by name, a digest of each field.
    objects: dict[str, dict[str, _Digests]] = field(default_factory=dict)
    # By resource, why it cannot be listed.
    errors: dict[str, str] = field(default_factory=dict)
    # Those that cannot be listed for want of a conversion webhook, which says nothing about production.
    unconverted: set[str] = field(default_factory=set)
    uses: list[Use] = field(default_factory=list)
    foreign_pods: list[str] = field(default_factory=list)

    @property
    def count(self) -> int:
        return sum(map(len, self.objects.values()))


async def take_inventory(client: KubeClient) -> Inventory:
    found = Inventory()
    for resource in await _resources(client, found):
        if resource.name in _RESTLESS:
            continue
        try:
            digests = {}
            async for body in _listed(client, resource.path):
                if not _is_left_out(resource, body):
                    digests[_name_of(body)] = dict(field_digests(body))
                    found.uses += uses_in(resource.kind, _name_of(body), body)
            found.objects[resource.name] = digests
        except ApiError as error:
            if "conversion webhook" in error.output:
                found.unconverted.add(resource.name)
            else:
                found.errors[resource.name] = error.output[:500]
    found.foreign_pods = [_name_of(pod) async for pod in _listed(client, "/api/v1/pods") if not guard.is_own(pod)]
    return found


def changed_objects(before: Inventory, after: Inventory) -> Iterator[ObjectChange]:
    unknown = {*before.errors, *after.errors, *before.unconverted, *after.unconverted}
    for resource in sorted({*before.objects, *after.objects} - unknown):
        old, new = before.objects.get(resource, {}), after.objects.get(resource, {})
        for name in sorted({*old, *new}):
            if name not in old or name not in new:
                yield ObjectChange("added" if name in new else "removed", resource, name)
            elif (was := old[name]) != (now := new[name]):
                fields = sorted(each for each in {*was, *now} if was.get(each) != now.get(each))
                yield ObjectChange("changed", resource, name, tuple(fields))


def unloadable(before: Inventory, after: Inventory | None) -> Iterator[Unloadable]:
    yield from (Unloadable(resource, "restore", cause) for resource, cause in sorted(before.errors.items()))
    if after is None:
        return
    for resource, cause in sorted(after.errors.items()):
        if resource not in before.errors:
            yield Unloadable(resource, "change", cause)
    # A definition that is deleted takes its objects with it, and they are listed as removed.
    deleted = before.objects.get(_DEFINITIONS, {}).keys() - after.objects.get(_DEFINITIONS, {}).keys()
    for resource, objects in sorted(before.objects.items()):
        if objects and resource not in {*after.objects, *after.errors, *after.unconverted, *deleted}:
            yield Unloadable(resource, "change", f"it is no longer served, and had {len(objects):,} objects")


@retrying
async def _get(client: KubeClient, path: str) -> KubeObject:
    return await client.get(path)


async def _listed(client: KubeClient, path: str) -> AsyncIterator[KubeObject]:
    query = {"limit": str(_PAGE)}
    while True:
        page = await _get(client, f"{path}?{urlencode(query)}")
        for body in page["items"] or ():
            yield body
        if not page["metadata"].get("continue"):
            return
        query["continue"] = page["metadata"]["continue"]


async def _resources(client: KubeClient, found: Inventory) -> list[_Resource]:
    """Each once, in the first version that has it. Discovery lists the preferred one first."""
    aggregated = {
        each["spec"].get("group") async for each in _listed(client, _API_SERVICES) if each["spec"].get("service")
    }
    groups = (group for group in (await _get(client, "/apis"))["groups"] if group["name"] not in aggregated)
    resources: dict[str, _Resource] = {}
    for version in ("v1", *(each["groupVersion"] for group in groups for each in group["versions"])):
        root, group = "/api/v1" if version == "v1" else f"/apis/{version}", version.rpartition("/")[0]
        # A definition may have been deleted since the groups were listed.
        with suppress(ApiError):
            for each in (await _get(client, root))["resources"]:
                found.served.add((version, each["kind"]))
                if "list" in each["verbs"] and "/" not in each["name"]:
                    name = f"{each['name']}.{group}".rstrip(".")
                    resources.setdefault(name, _Resource(name, f"{root}/{each['name']}", version, each["kind"]))
    return list(resources.values())


def _name_of(body: KubeObject) -> str:
    return "/".join(filter(None, (body["metadata"].get("namespace"), body["metadata"]["name"])))


def _is_left_out(resource: _Resource, body: KubeObject) -> bool:
    """What Keelwright's checks make, what follows the clock or the copy's own CA, and what an add-on puts back."""
    metadata = body["metadata"]
    return (
        (resource.kind == "APIService" and bool(body["spec"].get("service")))
        or not {WITNESS_LABEL, RUN_LABEL}.isdisjoint(metadata.get("labels", ()))
        or metadata["name"] == "kube-root-ca.crt"
        or any(owner["kind"] in ("CronJob", "Pod", "Node") for owner in metadata.get("ownerReferences", ()))
    )


def field_digests(body: KubeObject) -> Iterator[tuple[str, int]]:
    metadata = {key: body["metadata"].get(key) for key in ("uid", "labels", "annotations", "ownerReferences")}
    for key, value in (body | {"metadata": metadata}).items():
        if key not in ("apiVersion", "kind", "status"):
            parts = {f"{key}.{name}": part for name, part in value.items()} if isinstance(value, dict) else {key: value}
            for path, part in _without_nulls(parts).items():
                yield path, hash(json.dumps(part, sort_keys=True))


def _without_nulls(value: Any) -> Any:
    """Releases differ in which empty fields they print. Until 1.34, each template had a null creationTimestamp."""
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value
