"""Compares a backup's objects with the cluster's. It holds a digest of each object, and one page of objects."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import replace

from keelwright.clients.kube import KubeClient
from keelwright.cluster.backup_objects.resources import SMALL_PAGE, Resource, listed, named, resources_of
from keelwright.cluster.backup_objects.restorable import TRANSIENT
from keelwright.cluster.backup_objects.stored import Selection, StoredObjects
from keelwright.errors import KeelwrightError, UnreachableError
from keelwright.model.reports.backup_diff import BackupDiff, ObjectDifference
from keelwright.model.state.kube import KubeObject

# They change whenever anything else does, or a status.
_BOOKKEEPING = ("resourceVersion", "generation", "managedFields", "creationTimestamp", "selfLink")
_PAGE_BYTES, _LARGEST_PAGE = 16 << 20, 250


async def compare(stored: StoredObjects, live: KubeClient, selection: Selection) -> BackupDiff:
    served = await resources_of(live)
    known = served | stored.resources
    if selection.kind:
        names = [str(named(selection.kind, known.values()))]
    else:
        wanted = (name for name, each in known.items() if each.is_namespaced or not selection.namespace)
        names = sorted(name for name in wanted if name not in TRANSIENT)
    differences, unchanged, not_compared = list[ObjectDifference](), 0, dict[str, str]()
    for name in names:
        comparison = _Comparison(stored, live, selection, name)
        try:
            await comparison.run(served.get(name))
        except KeelwrightError as error:
            if selection.kind or isinstance(error, UnreachableError):
                raise
            not_compared[name] = error.message
        else:
            differences += sorted(comparison.differences, key=lambda each: (each.namespace or "", each.name))
            unchanged += comparison.unchanged
    return BackupDiff(stored.backup.location, stored.backup.taken, tuple(differences), unchanged, not_compared)


class _Comparison:
    """Of one resource."""

    def __init__(self, stored: StoredObjects, live: KubeClient, selection: Selection, resource: str) -> None:
        self._stored, self._live, self._selection, self._name = stored, live, selection, resource
        self.differences: list[ObjectDifference] = []
        self.unchanged = 0

    async def run(self, served: Resource | None) -> None:
        then, where = self._stored.resources.get(self._name), (self._selection.namespace, self._selection.name)
        digests: dict[tuple[str | None, str], bytes] = {}
        largest = 0
        if then:
            async for body in self._stored.read(then, *where):
                text = json.dumps(_compared(then, body), sort_keys=True).encode()
                digests[_key(body)], largest = hashlib.sha256(text).digest(), max(largest, len(text))
        if served:
            page_size = min(max(_PAGE_BYTES // largest, SMALL_PAGE), _LARGEST_PAGE) if largest else SMALL_PAGE
            async for body in listed(self._live, served, *where, page_size=page_size):
                text = json.dumps(_compared(served, body), sort_keys=True).encode()
                if not (then and (digest := digests.pop(_key(body), None))):
                    self.differences.append(ObjectDifference("added", self._name, *_key(body)))
                elif digest != hashlib.sha256(text).digest() and (fields := await self._fields(then, served, body)):
                    self.differences.append(ObjectDifference("changed", self._name, *_key(body), fields))
                else:
                    self.unchanged += 1
        self.differences += (ObjectDifference("deleted", self._name, *key) for key in digests)

    async def _fields(self, then: Resource, served: Resource, new: KubeObject) -> tuple[str, ...]:
        namespace, name = _key(new)
        (old,) = [body async for body in self._stored.read(then, namespace, name)]
        if old["apiVersion"] != new["apiVersion"]:
            # The cluster can convert it, if it still serves the backup's version.
            earlier = replace(served, version=old["apiVersion"].rpartition("/")[2])
            new = await self._live.find(f"{earlier.path(namespace)}/{name}") or new
        return tuple(_differing(_compared(then, old), _compared(served, new), ""))


def _key(body: KubeObject) -> tuple[str | None, str]:
    return body["metadata"].get("namespace"), body["metadata"]["name"]


def _compared(resource: Resource, body: KubeObject) -> KubeObject:
    metadata = {key: value for key, value in body["metadata"].items() if key not in _BOOKKEEPING}
    return {key: value for key, value in body.items() if key != "status" or resource.has_own_status} | {
        "metadata": metadata
    }


def _differing(old: object, new: object, path: str) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in sorted(old.keys() | new.keys()):
            yield from _differing(old.get(key), new.get(key), f"{path}.{key}" if path else key)
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from _differing(*pair, f"{path}[{index}]")
    elif old != new:
        yield path
