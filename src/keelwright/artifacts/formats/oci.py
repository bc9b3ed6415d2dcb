"""Packs images into an OCI archive that `ctr images import` takes."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from keelwright.artifacts.formats.tar import TarWriter
from keelwright.files import sha256_of

_MEDIA_TYPE = "application/vnd.oci.image."
MANIFEST = f"{_MEDIA_TYPE}manifest.v1+json"
_PATH = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


@dataclass(frozen=True)
class Image:
    """`layer` is a plain tar file: the archive around it is compressed as a whole."""

    name: str
    layer: Path
    entrypoint: tuple[str, ...] = ()
    command: tuple[str, ...] = ()
    user: str = ""


@dataclass(frozen=True)
class PulledImage:
    """As the registry sent it, so that it keeps its digest. The blobs are keyed by SHA-256."""

    media_type: str
    manifest: bytes
    blobs: Mapping[str, Path]


def write_archive(images: Sequence[Image], arch: str, target: Path) -> Path:
    with _layout(target, arch) as layout:
        for image in images:
            layout.name(image.name, _add_image(layout, image, arch))
    return target


def write_pulled(images: Mapping[str, PulledImage], arch: str, target: Path) -> None:
    """`images` are keyed by the names that they get on a node."""
    with _layout(target, arch) as layout:
        for name, image in images.items():
            for digest, blob in image.blobs.items():
                layout.add_file(digest, blob)
            layout.name(name, layout.add_document(image.media_type, image.manifest))


class _Layout:
    """Adds each blob once, however many images share it."""

    def __init__(self, tar: TarWriter, arch: str) -> None:
        self._tar, self._platform = tar, {"architecture": arch, "os": "linux"}
        self._added: set[str] = set()
        self.manifests: list[dict[str, object]] = []

    def add_file(self, digest: str, file: Path) -> None:
        if digest not in self._added:
            self._added.add(digest)
            self._tar.add_file(f"blobs/sha256/{digest}", file)

    def add_document(self, media_type: str, content: bytes) -> dict[str, object]:
        digest = hashlib.sha256(content).hexdigest()
        if digest not in self._added:
            self._added.add(digest)
            self._tar.add_bytes(f"blobs/sha256/{digest}", content)
        return _descriptor(media_type, digest, len(content))

    def name(self, name: str, manifest: dict[str, object]) -> None:
        annotations = {"io.containerd.image.name": name}
        self.manifests.append({**manifest, "platform": self._platform, "annotations": annotations})


@contextmanager
def _layout(target: Path, arch: str) -> Iterator[_Layout]:
    with target.open("wb") as out, TarWriter(out) as tar:
        tar.add_bytes("oci-layout", _encode({"imageLayoutVersion": "1.0.0"}))
        layout = _Layout(tar, arch)
        yield layout
        index = {"schemaVersion": 2, "mediaType": f"{_MEDIA_TYPE}index.v1+json", "manifests": layout.manifests}
        tar.add_bytes("index.json", _encode(index))


def _descriptor(media_type: str, digest: str, size: int) -> dict[str, object]:
    return {"mediaType": media_type, "digest": f"sha256:{digest}", "size": size}


def _add_image(layout: _Layout, image: Image, arch: str) -> dict[str, object]:
    digest = sha256_of(image.layer)
    layout.add_file(digest, image.layer)
    layer = _descriptor(f"{_MEDIA_TYPE}layer.v1.tar", digest, image.layer.stat().st_size)
    settings = {"Env": [_PATH], "Entrypoint": image.entrypoint, "Cmd": image.command, "User": image.user}
    config = {
        "architecture": arch,
        "os": "linux",
        "config": {key: value for key, value in settings.items() if value},
        "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]},
    }
    manifest = {
        "schemaVersion": 2,
        "mediaType": MANIFEST,
        "config": layout.add_document(f"{_MEDIA_TYPE}config.v1+json", _encode(config)),
        "layers": [layer],
    }
    return layout.add_document(MANIFEST, _encode(manifest))


def _encode(document: object) -> bytes:
    return json.dumps(document, sort_keys=True, separators=(",", ":")).encode()
