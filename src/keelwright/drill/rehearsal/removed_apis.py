"""Which objects and Helm releases use APIs that Kubernetes has removed. Pure."""

import base64
import json
import re
import zlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import Literal, NamedTuple

from keelwright.drill.rehearsal.results import RemovedApiUse
from keelwright.model import yaml_loader
from keelwright.model.catalog.versions import REMOVED_APIS, Series, Version, series_name
from keelwright.model.state.kube import KubeObject
from keelwright.render.addons.releases import DEPLOYED, release_in

# Removed before the oldest Kubernetes that Keelwright runs. No client can call them, but a Helm release that still
# names one cannot be upgraded. With no kind, all the others of that version.
_LONG_GONE: dict[tuple[str, str], Series] = {
    (api_version, kind): (1, minor)
    for minor, kind, api_versions in (
        (16, "", "extensions/v1beta1 apps/v1beta1 apps/v1beta2"),
        (22, "Ingress", "extensions/v1beta1 networking.k8s.io/v1beta1"),
        (22, "IngressClass", "networking.k8s.io/v1beta1"),
        (22, "MutatingWebhookConfiguration", "admissionregistration.k8s.io/v1beta1"),
        (22, "ValidatingWebhookConfiguration", "admissionregistration.k8s.io/v1beta1"),
        (22, "CertificateSigningRequest", "certificates.k8s.io/v1beta1"),
        (22, "Lease", "coordination.k8s.io/v1beta1"),
        (22, "", "apiextensions.k8s.io/v1beta1 apiregistration.k8s.io/v1beta1"),
        (22, "", "rbac.authorization.k8s.io/v1beta1 scheduling.k8s.io/v1beta1"),
        *(
            (22, each, "storage.k8s.io/v1beta1")
            for each in ("CSIDriver", "CSINode", "StorageClass", "VolumeAttachment")
        ),
        (25, "", "batch/v1beta1 policy/v1beta1 autoscaling/v2beta1"),
        (25, "", "discovery.k8s.io/v1beta1 events.k8s.io/v1beta1 node.k8s.io/v1beta1"),
        (26, "", "autoscaling/v2beta2 flowcontrol.apiserver.k8s.io/v1beta1"),
        (27, "CSIStorageCapacity", "storage.k8s.io/v1beta1"),
        (29, "", "flowcontrol.apiserver.k8s.io/v1beta2"),
    )
    for api_version in api_versions.split()
}
_GOING = {(f"{api.group}/{api.version}", api.resource): api.release for api in REMOVED_APIS}
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
# They are upgraded with the cluster.
_OWN_CLIENTS = re.compile(r"kube-(apiserver|controller-manager|scheduler)|kubelet|api-priority-and-fairness-.*")
# Protobuf: the magic number, and then the type as the envelope's first field.
_ENVELOPE = re.compile(rb"k8s\0\n.\n.([-a-z0-9./]+)\x12.([A-Za-z0-9]+)", re.DOTALL)
_JSON_TYPE = re.compile(rb'\{"(apiVersion|kind)":"([^"]+)","(apiVersion|kind)":"([^"]+)"')
_SEPARATOR = re.compile(r"(?m)^---(?=\s|$)")
_WORD = r""" +["']?([\w][-\w./:]*)"""
_HEADINGS = (
    re.compile(f"(?m)^apiVersion:{_WORD}"),
    re.compile(f"(?m)^kind:{_WORD}"),
    # At the indentation of the first key below `metadata`.
    re.compile(rf"(?m)^metadata:\s*\n(?=( +)\S)(?:[ #].*\n|\r?\n)*?\1name:{_WORD}"),
)
_DAMAGE = (yaml_loader.YamlError, LookupError, ValueError, TypeError, AttributeError, OSError, EOFError, zlib.error)


class Use(NamedTuple):
    source: Literal["helm", "client", "storage"]
    api_version: str
    kind: str
    name: str
    used_by: str | None = None


def removal_of(api_version: str, kind: str) -> Series | None:
    plural = re.sub("(?<=s)$", "e", re.sub("y$", "ie", kind.lower())) + "s"
    return _GOING.get((api_version, plural)) or _LONG_GONE.get((api_version, kind)) or _LONG_GONE.get((api_version, ""))


def uses_in(kind: str, name: str, body: KubeObject) -> Iterator[Use]:
    """Of a client, only those that the table knows, since there is one for each object."""
    metadata = body["metadata"]
    writers = {(each.get("apiVersion", ""), each.get("manager", "")) for each in metadata.get("managedFields", ())}
    with suppress(ValueError, LookupError, TypeError):
        applied = str(json.loads(metadata["annotations"][_LAST_APPLIED])["apiVersion"])
        writers |= set() if any(applied == version for version, _ in writers) else {(applied, "kubectl apply")}
    for version, client in sorted(writers):
        if removal_of(version, kind) and not _OWN_CLIENTS.fullmatch(client):
            yield Use("client", version, kind, name, client)
    labels = metadata.get("labels", {})
    if kind in ("Secret", "ConfigMap") and (labels.get("owner"), labels.get("status")) == ("helm", DEPLOYED):
        yield from _uses_of_release(kind, f"{metadata['namespace']}/{labels.get('name')}", body)


def _uses_of_release(kind: str, release: str, body: KubeObject) -> Iterator[Use]:
    """A use without a kind stands for a part that cannot be read."""
    unreadable = Use("helm", "", "", "", release)
    try:
        stored = body["data"]["release"]
        secret = body if kind == "Secret" else {"data": {"release": base64.b64encode(stored.encode())}}
        documents = _SEPARATOR.split(release_in(secret).get("manifest", ""))
    except _DAMAGE:
        yield unreadable
        return
    for document in documents:
        try:
            yield from (Use("helm", *each, release) for each in _types_in(document))
        except _DAMAGE:
            yield unreadable


def _types_in(document: str) -> Iterator[tuple[str, str, str]]:
    """Most are not parsed: that is slow, and Helm accepts repeated keys, which the parser does not."""
    version, kind, name = (pattern.search(document) for pattern in _HEADINGS)
    if version and kind and name and not kind[1].endswith("List"):
        yield version[1], kind[1], name[2]
    elif isinstance(body := yaml_loader.load(document), dict) and "kind" in body:
        for each in body.get("items") or () if body["kind"].endswith("List") else (body,):
            yield str(each["apiVersion"]), str(each["kind"]), str((each.get("metadata") or {}).get("name", ""))


def unreadable_releases(uses: Iterable[Use]) -> list[str]:
    return sorted({str(use.used_by) for use in uses if use.source == "helm" and not use.kind})


def stored_use(key: str, value: bytes) -> Use | None:
    """None unless the value begins with a type that the table knows."""
    if found := _ENVELOPE.match(value):
        version, kind = found[1].decode(), found[2].decode()
    elif found := _JSON_TYPE.match(value):
        fields = {found[1]: found[2].decode(errors="replace"), found[3]: found[4].decode(errors="replace")}
        version, kind = fields.get(b"apiVersion", ""), fields.get(b"kind", "")
    else:
        return None
    return Use("storage", version, kind, key.partition("/")[2]) if removal_of(version, kind) else None


def removed_apis(
    uses: Iterable[Use], old: str, new: str, withdrawn: Collection[tuple[str, str]], served: Collection[tuple[str, str]]
) -> Iterator[RemovedApiUse]:
    """`old` and `new` are versions of Kubernetes. The copy served `withdrawn` before the change, and `served` after.

    A Helm release with an API that went long ago is not the change's fault, and blocks only a minor upgrade.
    """
    start, end = Version.parse(old).series, Version.parse(new).series
    for use in dict.fromkeys(uses):
        api, release = (use.api_version, use.kind), removal_of(use.api_version, use.kind)
        release = release if release and release <= end else None
        goes_now = api in withdrawn or (release is not None and start < release)
        if goes_now or (use.source == "helm" and release and api not in served):
            # Whether a stored object is still understood shows when it is loaded.
            blocks = use.source != "storage" and (goes_now or start != end)
            yield RemovedApiUse(*use[:4], series_name(release) if release else None, use.used_by, blocks)
