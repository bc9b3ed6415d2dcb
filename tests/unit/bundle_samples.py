"""Small bundles, sound and forged."""

import hashlib
import io
import json
import random
import tarfile

from keelwright.artifacts.formats.archive import pack, zstd
from keelwright.bundle.index import Key
from keelwright.bundle.layout import BLOCK, Part, head_of, head_size, write_bundle
from keelwright.model.catalog.artifacts import contents_of


def program_text(artifact, name, size=2000):
    return random.Random(f"{artifact} {name}").randbytes(size)


def artifact_part(folder, artifact, arch="amd64", size=2000):
    place = folder / f"{artifact.name}_{artifact.version}_{arch}"
    place.mkdir(exist_ok=True)
    for name in contents_of(artifact):
        (place / name).write_bytes(program_text(artifact, name, size))
    pack(artifact, {name: place / name for name in contents_of(artifact)}, place / "packed")
    return Part(Key.of_artifact(artifact, arch), place / "packed", {"files": contents_of(artifact)})


def hostile_part(folder, artifact, *entries):
    """Each entry is a name, or a link's name and target."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        for each in entries:
            entry = tarfile.TarInfo(each if isinstance(each, str) else each[0])
            if not isinstance(each, str):
                entry.type, entry.linkname = tarfile.SYMTYPE, each[1]
            tar.addfile(entry)
    (folder / "hostile").write_bytes(zstd.compress(packed.getvalue()))
    return Part(Key.of_artifact(artifact, "amd64"), folder / "hostile", {"files": contents_of(artifact)})


def bundle_with(folder, parts, name="bundle.tar"):
    write_bundle(parts, "packages", folder / name)
    return folder / name


def digest_of(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def forge(path, edit):
    """Changes the index as one would who also mends its digest and its offsets."""
    saved = path.read_bytes()
    head, body = saved[: head_size(saved)], saved[head_size(saved) :]
    index = json.loads(head[BLOCK:].rstrip(b"\0"))
    edit(index)
    # Without its indentation it is shorter, and blanks make up for that.
    path.write_bytes(head_of(json.dumps(index, separators=(",", ":")).encode().ljust(len(head) - BLOCK)) + body)
