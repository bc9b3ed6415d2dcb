"""The location of a backup or of a folder of backups: a local path, a host's path, or S3."""

import re
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Literal, Self

from keelwright.errors import InputError
from keelwright.model.spec.backup import S3_SCHEME
from keelwright.model.state.backups import HOST_SCHEME

_FORMS = f"Write a path on this workstation, {S3_SCHEME}BUCKET/PREFIX or {HOST_SCHEME}NAME/PATH."


@dataclass(frozen=True)
class Location:
    kind: Literal["local", "host", "s3"]
    # The host or the bucket.
    place: str
    # Absolute. Nothing in it is percent-encoded.
    path: PurePosixPath

    @classmethod
    def parse(cls, text: str) -> Self:
        if not text or not text.isprintable():
            raise InputError(f"{text!r} is not a location.", _FORMS)
        if not re.match(r"[A-Za-z0-9+]+://", text):
            return cls("local", "", PurePosixPath(Path(text).absolute()))
        if not (match := re.fullmatch(rf"({S3_SCHEME}|{HOST_SCHEME})([A-Za-z0-9][-A-Za-z0-9._]*)(/.*)?", text)):
            raise InputError(f"{text} is not a location.", _FORMS)
        path = PurePosixPath("/" + (match[3] or "").lstrip("/"))
        if ".." in path.parts:
            raise InputError(f"{text} has `..` in it.", "Write the path out.")
        return cls("s3" if match[1] == S3_SCHEME else "host", match[2], path)

    @property
    def parent(self) -> Self:
        return replace(self, path=self.path.parent)

    def __truediv__(self, name: str) -> Self:
        return replace(self, path=self.path / name)

    def __str__(self) -> str:
        return str(self.path) if self.kind == "local" else f"{self.kind}://{self.place}{self.path}"
