"""Where each project publishes its programs, their checksums and its images."""

import re
from typing import NamedTuple

from keelwright.model.artifacts import (
    COMPONENT_IMAGES,
    PAUSE_IMAGE,
    PROBE_IMAGE,
    Artifact,
    images_in,
)
from keelwright.model.image_names import ImageName
from keelwright.model.services import KUBERNETES_PROGRAMS

KUBERNETES = (*KUBERNETES_PROGRAMS, "kubectl")

_KUBERNETES_REGISTRY = "registry.k8s.io"
# Kubernetes' own copy of busybox, which spares Docker Hub and its limits.
_BUSYBOX = ImageName(_KUBERNETES_REGISTRY, "e2e-test-images/busybox", "1.36.1-1")


class Release(NamedTuple):
    """`folder` is a host and a path. `inside` is the archive's folder of programs, or None for a bare program."""

    folder: str
    file: str
    checksums: str
    inside: str | None

    @property
    def address(self) -> str:
        return f"{self.folder}/{self.file}"


def _github(repository: str) -> str:
    return f"github.com/{repository}/releases/download/v{{version}}"


_RELEASES = {
    **{
        name: Release("dl.k8s.io/release/v{version}/bin/linux/{arch}", name, "{file}.sha256", None)
        for name in KUBERNETES
    },
    "etcd": Release(
        _github("etcd-io/etcd"), "etcd-v{version}-linux-{arch}.tar.gz", "SHA256SUMS", "etcd-v{version}-linux-{arch}/"
    ),
    # The other build needs glibc 2.35.
    "containerd": Release(
        _github("containerd/containerd"), "containerd-static-{version}-linux-{arch}.tar.gz", "{file}.sha256sum", "bin/"
    ),
    "runc": Release(_github("opencontainers/runc"), "runc.{arch}", "runc.sha256sum", None),
    "cni-plugins": Release(
        _github("containernetworking/plugins"), "cni-plugins-linux-{arch}-v{version}.tgz", "{file}.sha256", ""
    ),
    "helm": Release("get.helm.sh", "helm-v{version}-linux-{arch}.tar.gz", "{file}.sha256", "linux-{arch}/"),
    "rclone": Release(
        "downloads.rclone.org/v{version}",
        "rclone-v{version}-linux-{arch}.zip",
        "SHA256SUMS",
        "rclone-v{version}-linux-{arch}/",
    ),
    "age": Release(_github("FiloSottile/age"), "age-v{version}-linux-{arch}.tar.gz", "", "age/"),
}


def release_of(artifact: Artifact, arch: str) -> Release | None:
    if not (pattern := _RELEASES.get(artifact.name)):
        return None
    values = {"version": artifact.version, "arch": arch}
    file = pattern.file.format(**values)
    inside = pattern.inside and pattern.inside.format(**values)
    return Release(pattern.folder.format(**values), file, pattern.checksums.format(file=file), inside)


def origins_of(artifact: Artifact) -> dict[str, ImageName]:
    """By the name that each of the artifact's images has on a node."""
    if artifact.name == "base-images":
        return {PAUSE_IMAGE: ImageName(_KUBERNETES_REGISTRY, "pause", artifact.version), PROBE_IMAGE: _BUSYBOX}
    places = {
        **{name: (_KUBERNETES_REGISTRY, component) for name, component in COMPONENT_IMAGES.items()},
        # etcd's own release script pushes every patch here.
        "etcd-image": ("quay.io", "coreos/etcd"),
        "coredns-image": (_KUBERNETES_REGISTRY, "coredns/coredns"),
    }
    if artifact.name not in places:
        return {}
    return {images_in(artifact)[0]: ImageName(*places[artifact.name], f"v{artifact.version}")}


def published_digest(checksums: bytes, file: str) -> str | None:
    """From a bare digest, or from the lines of `sha256sum`, which may stand inside a PGP signature."""
    text = checksums.decode("utf-16" if checksums[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", "replace")
    found = {each[0] for each in [re.fullmatch("[0-9a-fA-F]{64}", text.strip())] if each}
    for line in text.splitlines():
        if (entry := re.fullmatch(r"([0-9a-fA-F]{64})\s+\*?(\S*/)?(\S+)", line.strip())) and entry[3] == file:
            found.add(entry[1])
    digests = {each.lower() for each in found}
    return digests.pop() if len(digests) == 1 else None
