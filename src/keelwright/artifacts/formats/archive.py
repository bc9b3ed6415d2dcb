"""The format in which artifacts are cached and uploaded: a tar file, compressed with zstd."""

import shutil
import sys
import tarfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from keelwright.artifacts.formats.elf import Needs
from keelwright.artifacts.formats.tar import CHUNK, TarWriter
from keelwright.files import open_atomically
from keelwright.model.catalog.artifacts import Artifact, contents_of

if sys.version_info >= (3, 14):
    from compression import zstd as zstd
else:
    from backports import zstd as zstd

# Level 6 makes Kubernetes 7% smaller and takes almost three times as long.
_LEVEL = 3
_WORKERS = 2


@dataclass(frozen=True)
class Archive:
    """The files of `contents_of(artifact)`. `sha256` and `size` are those of the compressed file."""

    artifact: Artifact
    path: Path
    sha256: str
    size: int
    needs: Needs = field(default_factory=Needs)


def pack(artifact: Artifact, files: Mapping[str, Path], target: Path) -> None:
    parameter = zstd.CompressionParameter
    _, most_workers = parameter.nb_workers.bounds()  # 0 in a libzstd built without threads
    options: dict[int, int] = {
        parameter.compression_level: _LEVEL,
        parameter.checksum_flag: 1,
        parameter.nb_workers: min(_WORKERS, most_workers),
    }
    with (
        open_atomically(target, 0o644) as out,
        zstd.ZstdFile(out, "w", options=options) as compressed,
        TarWriter(compressed) as tar,
    ):
        for name in contents_of(artifact):
            tar.add_file(name, files[name], _mode_of(name))


def unpack(archive: Archive, into: Path) -> None:
    """Files are renamed into place, so one that is running at the moment can be replaced."""
    into.mkdir(parents=True, exist_ok=True)
    with zstd.ZstdFile(archive.path) as stream, tarfile.open(fileobj=stream, mode="r|") as tar:
        for entry in tar:
            if entry.name in contents_of(archive.artifact) and (content := tar.extractfile(entry)):
                with open_atomically(into / entry.name, _mode_of(entry.name)) as out:
                    shutil.copyfileobj(content, out, CHUNK)


def _mode_of(name: str) -> int:
    return 0o644 if name.endswith(".tar") else 0o755
