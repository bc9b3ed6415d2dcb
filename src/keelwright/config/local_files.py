"""The files on the workstation that a cluster file points to."""

from collections.abc import Iterator
from pathlib import Path

from keelwright.config import limits, marked
from keelwright.config.draft import Draft, extra_files
from keelwright.config.mistake import Mistake
from keelwright.model.spec.fields import Local
from keelwright.model.spec.syntax.scalars import FieldError
from keelwright.model.spec.syntax.values import local_path


def inline_sources(file: Draft, folder: Path) -> Iterator[Mistake]:
    """Replaces each `source` with its `content`, so that the recorded file stands on its own."""
    room = limits.MAX_BYTES
    for entry in (*extra_files(file), *file["staticPods"].items()):
        source = entry["source"].read(local_path)
        if source is None or not entry["content"].absent:
            continue
        try:
            content = _read_text(absolute(source, folder), room)
        except FieldError as error:
            yield entry["source"].mistake(error.message, error.remedy)
        else:
            room -= len(content.encode())
            entry.written["content"] = content
            del entry.written["source"]


def resolve_paths(file: Draft, folder: Path) -> Iterator[Mistake]:
    for field in marked.places(file, Local.PATH):
        if (written := field.read(local_path)) is None:
            continue
        try:
            file.put(field.at, str(absolute(written, folder)))
        except FieldError as error:
            yield field.mistake(error.message, error.remedy)


def absolute(written: str, folder: Path) -> Path:
    try:
        return folder / Path(written).expanduser()
    except RuntimeError:
        raise FieldError("The home folder that '~' stands for is unknown.", "Write the full path.") from None


def read_bytes(path: Path, most: int, shown_as: str) -> bytes:
    remedy = "Name a readable file. A relative path starts at the cluster file's folder."
    try:
        # Opening a pipe would wait for ever.
        if path.exists() and not path.is_file():
            raise FieldError(f"Cannot read {shown_as}: it is not a regular file.", remedy)
        with path.open("rb") as stream:
            return stream.read(most)
    except OSError as error:
        raise FieldError(f"Cannot read {shown_as}: {error.strerror}.", remedy) from None


def _read_text(path: Path, room: int) -> str:
    saved = read_bytes(path, room + 1, str(path))
    if len(saved) > room:
        message = f"With {path}, the source files come to more than {limits.MAX_MEGABYTES} MB."
        raise FieldError(message, "Put large files on the hosts by other means.")
    try:
        if b"\0" not in saved:
            return saved.decode()
    except UnicodeDecodeError:
        pass
    raise FieldError(f"{path} is not UTF-8 text.", "Save it as UTF-8. Binary files are not supported.")
