"""The cluster file's `artifacts`: where binaries and images come from."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema, model_validator

from keelwright.model.catalog.image_names import IMAGE_CHARACTERS, image_name
from keelwright.model.spec import fields
from keelwright.model.spec.bundle import SHA256, BundleLocation, sha256
from keelwright.model.spec.section import Section
from keelwright.model.spec.syntax.scalars import FieldError, matching, one_line
from keelwright.model.spec.syntax.values import DURATION, VERSION, port, seconds_in

SourceName = Literal["upstream", "packages"]

_FOREVER = "forever"
_URL = r"https?://([-A-Za-z0-9.]+|\[[0-9A-Fa-f:]+\])(:[0-9]+)?(/[-A-Za-z0-9._~/]*)?"


def _url(value: object) -> str:
    remedy = "Write https://HOST/PATH or http://HOST/PATH. A login goes in username and password."
    url = matching(value, _URL, "This is not the URL of a mirror.", remedy, 2000)
    if number := re.match(r"https?://(?:\[.*\]|[^:/]+):([0-9]+)", url):
        port(number[1])
    return url.rstrip("/")


def _version(value: object) -> str:
    return matching(value, VERSION, "This is not a version of the form x.y.z.", "Name a release in full.").lstrip("vV")


def _deadline(value: object) -> str:
    remedy = f"Write a length of time with the units s, m, h and d, such as 30m, or write {_FOREVER}."
    deadline = matching(value, f"{DURATION}|{_FOREVER}", "This is not a length of time.", remedy)
    if deadline != _FOREVER and not seconds_in(deadline):
        raise FieldError("The deadline cannot be zero.", remedy)
    return deadline


def digest_address(value: object) -> str:
    """Normalised as digests are looked up. `keelwright.config` checks that the address is one that is downloaded."""
    address = re.sub("(?i)^https?://", "", one_line(value).strip())
    with suppress(FieldError):
        # No file's name has a colon, and an image's tag has one before it.
        return image_name(address) if ":" in address.rpartition("/")[2] else address
    return address


def _mirror_fields(value: object) -> object:
    return {"url": _url(value)} if isinstance(value, str) else value


_Url = Annotated[str, BeforeValidator(_url), fields.written_as(_URL)]
_Version = Annotated[str, BeforeValidator(_version), fields.written_as(VERSION)]
_Deadline = Annotated[str, BeforeValidator(_deadline), fields.written_as(f"{DURATION}|{_FOREVER}")]
_Images = Annotated[
    tuple[Annotated[str, BeforeValidator(image_name), fields.written_as(IMAGE_CHARACTERS)], ...],
    # Neither order nor repetition means anything, so neither may count as a change.
    AfterValidator(lambda names: tuple(sorted(set(names)))),
]
_Digests = Annotated[
    Mapping[Annotated[str, BeforeValidator(digest_address)], Annotated[str, BeforeValidator(sha256)]],
    WithJsonSchema({"type": "object", "additionalProperties": {"type": "string", "pattern": f"^{SHA256}$"}}),
]


class Mirror(Section):
    url: _Url = Field(description="https://HOST/PATH is fetched from URL/HOST/PATH.")
    images: _Url | None = Field(default=None, description="A registry that has the images. Default: url.")
    ca: fields.Certificates | None = Field(default=None, description="The CA of the mirror's certificate.")
    username: fields.Secret | None = Field(default=None, repr=False, description="The user to log in as.")
    password: fields.Secret | None = Field(default=None, repr=False, description="That user's password or token.")

    @model_validator(mode="after")
    def _has_both_credentials(self) -> Self:
        if bool(self.username) != bool(self.password):
            raise FieldError("A login needs both `username` and `password`.", "Give both or neither.")
        return self


_Mirror = Annotated[Mirror, BeforeValidator(_mirror_fields, json_schema_input_type=Mirror | _Url)]


class Versions(Section):
    containerd: _Version | None = Field(default=None, description="The release of containerd.")
    runc: _Version | None = Field(default=None, description="The release of runc.")
    cni_plugins: _Version | None = Field(default=None, description="The release of the CNI plugins.")
    coredns: _Version | None = Field(default=None, description="The release of CoreDNS.")
    helm: _Version | None = Field(default=None, description="The release of Helm.")

    @property
    def by_artifact(self) -> dict[str, str]:
        names = {"cni_plugins": "cni-plugins", "coredns": "coredns-image"}
        return {names.get(field, field): version for field, version in self if version}


class Artifacts(Section):
    source: SourceName = Field(
        default="upstream",
        description="upstream: the official releases. packages: conda-forge and Debian, the lab's default.",
    )
    # These only affect the workstation's downloads, so they are not recorded.
    mirror: _Mirror | None = Field(
        default=None, exclude=True, description="A mirror to download from instead of the upstream sites."
    )
    digests: _Digests = Field(
        default={},
        exclude=True,
        description="SHA-256 digests that override the built-in ones, by a file's original URL or an image's name:tag.",
    )
    deadline: _Deadline = Field(
        default="10m", exclude=True, description="How long a download may make no progress, or forever."
    )
    bundle: BundleLocation | None = Field(
        default=None, exclude=True, description="A bundle to take everything from: its path, or its url and sha256."
    )
    extra_images: _Images = Field(default=(), description="More images to upload to every node.")
    versions: Versions = Field(default=Versions(), description="Overrides for the default dependency versions.")

    @property
    def deadline_seconds(self) -> float:
        return float("inf") if self.deadline == _FOREVER else seconds_in(self.deadline)
