"""The names of container images, in the one spelling that containerd and the kubelet use."""

import re
from typing import NamedTuple, Self

from keelwright.model.spec.syntax.scalars import FieldError, matching

DOCKER_HUB = "docker.io"
IMAGE_CHARACTERS = "[A-Za-z0-9][-A-Za-z0-9._/:@]*"

# A name becomes part of a file's name, which has 255 bytes at most.
_LONGEST = 200
_REGISTRY = r"[a-z0-9]([-a-z0-9.]*[a-z0-9])?(:[0-9]{1,5})?"
_WORD = r"[a-z0-9]+((\.|__?|-+)[a-z0-9]+)*"
_REST = re.compile(
    rf"(?P<repository>{_WORD}(/{_WORD})*)(:(?P<tag>\w[-\w.]{{0,127}}))?(@(?P<digest>sha256:[0-9a-f]{{64}}))?"
)
_MESSAGE = "This is not the name of an image."
_REMEDY = "Write REGISTRY/NAME:TAG or REGISTRY/NAME@sha256:DIGEST, with no scheme and a name in lower case."


class ImageName(NamedTuple):
    registry: str
    repository: str
    # A tag, or `sha256:` and a digest.
    reference: str

    @classmethod
    def parse(cls, value: object) -> Self:
        """As the kubelet reads a pod's image: Docker Hub and `latest` are defaults, and a digest overrides a tag."""
        written = matching(value, IMAGE_CHARACTERS, _MESSAGE, _REMEDY, _LONGEST)
        first, slash, rest = written.partition("/")
        if not (slash and ("." in first or ":" in first or first == "localhost")):
            first, rest = DOCKER_HUB, written
        parts = _REST.fullmatch(rest)
        if not (parts and re.fullmatch(_REGISTRY, first)) or int(first.partition(":")[2] or 0) > 65535:
            raise FieldError(_MESSAGE, _REMEDY)
        registry, repository = DOCKER_HUB if first == f"index.{DOCKER_HUB}" else first, parts["repository"]
        if registry == DOCKER_HUB and "/" not in repository:
            repository = f"library/{repository}"
        return cls(registry, repository, parts["digest"] or parts["tag"] or "latest")

    @property
    def is_pinned(self) -> bool:
        return ":" in self.reference

    def __str__(self) -> str:
        return f"{self.registry}/{self.repository}{'@' if self.is_pinned else ':'}{self.reference}"


def image_name(value: object) -> str:
    name = ImageName.parse(value)
    if name.registry == "keelwright.local":
        raise FieldError("Images of keelwright.local are Keelwright's own, and no registry has them.", "Remove it.")
    return matching(str(name), IMAGE_CHARACTERS, _MESSAGE, _REMEDY, _LONGEST)
