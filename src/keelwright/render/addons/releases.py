"""Helm's release storage: a Secret for each revision, with its status and its objects."""

import base64
import gzip
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from keelwright.errors import KeelwrightError
from keelwright.model import yaml_loader
from keelwright.model.state.addons import Entry
from keelwright.model.state.kube import KubeObject
from keelwright.render.addons.manifests import DEFINITION, is_kept

DEPLOYED = "deployed"


@dataclass(frozen=True, order=True)
class Revision:
    number: int
    status: str
    secret: str

    @property
    def is_cut_short(self) -> bool:
        """Whether Helm was interrupted. It refuses to upgrade from such a revision."""
        return self.status.startswith("pending-") or self.status in ("uninstalling", "unknown")


def release_secrets(entry: Entry) -> tuple[str, str]:
    """The API path and the label selector of the release's Secrets."""
    return f"/api/v1/namespaces/{entry.namespace}/secrets", f"owner=helm,name={entry.name}"


def revisions_among(metadata: Iterable[KubeObject]) -> list[Revision]:
    """The oldest first. There are none for a release that was uninstalled with its history kept."""
    found = sorted(
        Revision(int(number), each["labels"].get("status", "unknown"), each["name"])
        for each in metadata
        if (number := each["labels"].get("version", "")).isdigit()
    )
    return [] if found and found[-1].status == "uninstalled" else found


_SEPARATOR = re.compile(r"(?m)^---[ \t]*(?:#.*)?$")
_KEPT_PATHS = {
    DEFINITION: "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{name}",
    "Namespace": "/api/v1/namespaces/{name}",
    "PersistentVolume": "/api/v1/persistentvolumes/{name}",
    "PersistentVolumeClaim": "/api/v1/namespaces/{namespace}/persistentvolumeclaims/{name}",
}


def release_in(secret: KubeObject) -> dict[str, Any]:
    release: dict[str, Any] = json.loads(gzip.decompress(base64.b64decode(base64.b64decode(secret["data"]["release"]))))
    return release


def objects_in(secret: KubeObject) -> Iterator[KubeObject]:
    for document in _SEPARATOR.split(release_in(secret).get("manifest", "")):
        yield from _parsed(document)


def kept_objects(secret: KubeObject) -> Iterator[tuple[str, KubeObject]]:
    """The API path and body of each object whose deletion would lose data."""
    namespace = secret["metadata"]["namespace"]
    documents = _SEPARATOR.split(release_in(secret).get("manifest", ""))
    for body in (body for document in documents for body in _parsed_if_kept(document)):
        if path := _KEPT_PATHS.get(body["kind"]):
            metadata = body["metadata"]
            yield path.format(name=metadata["name"], namespace=metadata.get("namespace") or namespace), body


def without_kept_objects(secret: KubeObject) -> KubeObject:
    """`helm uninstall` deletes what this list names, whatever annotations the live objects have."""
    release, documents = release_in(secret), list[str]()
    for document in _SEPARATOR.split(release.get("manifest", "")):
        bodies = _parsed_if_kept(document)
        rest = [body for body in bodies if not is_kept(body["kind"])]
        documents += [document] if rest == bodies else [f"\n{json.dumps(body)}\n" for body in rest]
    if (manifest := "---".join(documents)) == release.get("manifest", ""):
        return secret
    encoded = base64.b64encode(base64.b64encode(gzip.compress(json.dumps(release | {"manifest": manifest}).encode())))
    return {**secret, "data": {**secret["data"], "release": encoded.decode()}}


def _parsed_if_kept(document: str) -> list[KubeObject]:
    """Parsing is slow, and most documents are of no interest."""
    return _parsed(document) if any(kind in document for kind in _KEPT_PATHS) else []


def _parsed(document: str) -> list[KubeObject]:
    try:
        body = yaml_loader.load(document)
    except yaml_loader.YamlError:
        raise KeelwrightError("its release has an unreadable manifest, which may hold a volume claim") from None
    if not (isinstance(body, dict) and "kind" in body):
        return []
    return list(body["items"] or ()) if body["kind"].endswith("List") and "items" in body else [body]
