"""Files as one tar archive."""

import io
import tarfile
from collections.abc import Mapping


def tar_of(files: Mapping[str, bytes], *, compressed: bool = False) -> bytes:
    """Only their owner can read them."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz" if compressed else "w") as archive:
        for name, content in files.items():
            header = tarfile.TarInfo(name)
            header.size, header.mode = len(content), 0o600
            archive.addfile(header, io.BytesIO(content))
    return buffer.getvalue()
