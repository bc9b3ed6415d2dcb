"""Packs one-layer images into an OCI archive that `ctr images import` takes."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from keelwright.artifacts.files import sha256_of
from keelwright.artifacts.tar import TarWriter

_MEDIA_TYPE = "application/vnd.oci.image."
_PATH = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


@dataclass(frozen=True)
class Image:
    """`layer` is a plain tar file: the archive around it is compressed as a whole."""

    name: str
    layer: Path
    entrypoint: tuple[str, ...] = ()
    command: tuple[str, ...] = ()
    user: str = ""


def write_archive(images: Sequence[Image], arch: str, target: Path) -> None:
    with target.open("wb") as out, TarWriter(out) as tar:
        tar.add_bytes("oci-layout", _encode({"imageLayoutVersion": "1.0.0"}))
        blobs = _Blobs(tar)
        manifests = [_add_image(blobs, image, arch) for image in images]
        index = {"schemaVersion": 2, "mediaType": f"{_MEDIA_TYPE}index.v1+json", "manifests": manifests}
        tar.add_bytes("index.json", _encode(index))


class _Blobs:
    """Adds each blob once, however many images share it, and returns its descriptor."""

    def __init__(self, tar: TarWriter) -> None:
        self._tar = tar
        self._added: set[str] = set()

    def add_layer(self, layer: Path) -> dict[str, object]:
        digest = sha256_of(layer)
        if digest not in self._added:
            self._tar.add_file(f"blobs/sha256/{digest}", layer)
        return self._describe("layer.v1.tar", digest, layer.stat().st_size)

    def add_document(self, kind: str, document: object) -> dict[str, object]:
        content = _encode(document)
        digest = hashlib.sha256(content).hexdigest()
        if digest not in self._added:
            self._tar.add_bytes(f"blobs/sha256/{digest}", content)
        return self._describe(kind, digest, len(content))

    def _describe(self, kind: str, digest: str, size: int) -> dict[str, object]:
        self._added.add(digest)
        return {"mediaType": _MEDIA_TYPE + kind, "digest": f"sha256:{digest}", "size": size}


def _add_image(blobs: _Blobs, image: Image, arch: str) -> dict[str, object]:
    platform = {"architecture": arch, "os": "linux"}
    layer = blobs.add_layer(image.layer)
    settings = {"Env": [_PATH], "Entrypoint": image.entrypoint, "Cmd": image.command, "User": image.user}
    config = {
        **platform,
        "config": {key: value for key, value in settings.items() if value},
        "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]},
    }
    manifest = {
        "schemaVersion": 2,
        "mediaType": f"{_MEDIA_TYPE}manifest.v1+json",
        "config": blobs.add_document("config.v1+json", config),
        "layers": [layer],
    }
    return {
        **blobs.add_document("manifest.v1+json", manifest),
        "platform": platform,
        "annotations": {"io.containerd.image.name": image.name},
    }


def _encode(document: object) -> bytes:
    return json.dumps(document, sort_keys=True, separators=(",", ":")).encode()
