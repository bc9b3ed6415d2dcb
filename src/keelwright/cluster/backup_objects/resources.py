"""The kinds of object that an API server keeps in etcd, and the names that kubectl takes for them."""

import re
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass
from difflib import get_close_matches

from keelwright.clients.kube import KubeClient
from keelwright.errors import InputError
from keelwright.model.state.kube import KubeObject

# An object may have more than a megabyte.
SMALL_PAGE = 16
# These are computed, or are another view of the core group's events.
_NOT_STORED = ("componentstatuses", "events.events.k8s.io")


@dataclass(frozen=True)
class Resource:
    group: str
    version: str
    plural: str
    kind: str
    is_namespaced: bool
    short_names: tuple[str, ...] = ()
    is_custom: bool = False
    # A custom resource without the subresource has a status that its author writes.
    has_own_status: bool = False
    # Only its webhook can turn one of its versions into another.
    needs_webhook: bool = False

    def __str__(self) -> str:
        return f"{self.plural}.{self.group}".rstrip(".")

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}".lstrip("/")

    def path(self, namespace: str | None) -> str:
        inside = f"/namespaces/{namespace}" if namespace and self.is_namespaced else ""
        return f"{_root(self.group, self.version)}{inside}/{self.plural}"

    def is_called(self, word: str) -> bool:
        name, _, group = word.lower().partition(".")
        is_in_group = group in ("", self.group, f"{self.version}.{self.group}")
        return is_in_group and name in (self.plural, self.kind.lower(), *self.short_names)


_DEFINITIONS = Resource("apiextensions.k8s.io", "v1", "customresourcedefinitions", "CustomResourceDefinition", False)


async def resources_of(client: KubeClient) -> dict[str, Resource]:
    """By their full names, the built-in ones first. Aggregated APIs are left out: their data is not in this etcd."""
    custom = [each async for body in listed(client, _DEFINITIONS) if (each := _defined_by(body))]
    services = [each["spec"] for each in await client.items("/apis/apiregistration.k8s.io/v1/apiservices")]
    found: dict[str, Resource] = {}
    for spec in sorted(services, key=lambda spec: (-spec["groupPriorityMinimum"], -spec["versionPriority"])):
        group, version = spec.get("group", ""), spec["version"]
        if not (spec.get("service") or any(each.group == group for each in custom)):
            for resource in _served_in(await client.find(_root(group, version)) or {}, group, version):
                found.setdefault(str(resource), resource)
    return {name: each for name, each in found.items() if name not in _NOT_STORED} | {str(c): c for c in custom}


def named(word: str, resources: Iterable[Resource]) -> Resource:
    resources = list(resources)
    matches = [each for each in resources if each.is_called(word)]
    if not matches:
        near = get_close_matches(word.lower(), [each.plural for each in resources], 1)
        remedy = f"Did you mean {near[0]}?" if near else "Name it as for `kubectl get`, such as secret or deploy."
        raise InputError(f"The backup knows no kind of object called {word}.", remedy)
    if len(matches) > 1 and matches[0].is_custom:
        raise InputError(f"Several kinds of object are called {word}.", f"Write {' or '.join(map(str, matches))}.")
    return matches[0]


async def listed(
    client: KubeClient,
    resource: Resource,
    namespace: str | None = None,
    name: str | None = None,
    *,
    revision: int | None = None,
    page_size: int = SMALL_PAGE,
) -> AsyncIterator[KubeObject]:
    """Holds one page at a time."""
    query = {"limit": str(page_size)}
    if name:
        query["fieldSelector"] = "metadata.name=" + re.sub(r"[\\,=]", r"\\\g<0>", name)
    start = {"resourceVersion": str(revision), "resourceVersionMatch": "Exact"} if revision else {}
    while True:
        page = await client.get(resource.path(namespace), query | start)
        for body in page["items"] or ():
            yield {"apiVersion": resource.api_version, "kind": resource.kind, **body}
        if not page["metadata"].get("continue"):
            return
        start = {"continue": page["metadata"]["continue"]}


def _root(group: str, version: str) -> str:
    return f"/apis/{group}/{version}" if group else f"/api/{version}"


def _served_in(discovery: KubeObject, group: str, version: str) -> Iterable[Resource]:
    for each in discovery.get("resources", ()):
        if "list" in each["verbs"]:
            short_names = tuple(each.get("shortNames", ()))
            yield Resource(group, version, each["name"], each["kind"], each["namespaced"], short_names)


def _defined_by(definition: KubeObject) -> Resource | None:
    spec, names = definition["spec"], definition.get("status", {}).get("acceptedNames", {})
    served = [each for each in spec["versions"] if each["served"]]
    if not (served and names.get("plural") and names.get("kind")):
        return None
    version = max(served, key=lambda each: bool(each["storage"]))
    return Resource(
        spec["group"],
        version["name"],
        names["plural"],
        names["kind"],
        is_namespaced=spec["scope"] == "Namespaced",
        short_names=(names.get("singular", ""), *names.get("shortNames", ())),
        is_custom=True,
        has_own_status="status" not in version.get("subresources", {}),
        needs_webhook=spec.get("conversion", {}).get("strategy") == "Webhook",
    )
