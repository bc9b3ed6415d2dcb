"""A bundle's index: its members, with their offsets and digests."""

from functools import cached_property
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import AfterValidator, Field, StrictInt, StringConstraints, model_validator

from keelwright.model.catalog.artifacts import Artifact, revised
from keelwright.model.spec.addons import Addon, Chart
from keelwright.model.state.stored import Stored

FORMAT = 1

Kind = Literal["listing", "package", "chart", "addon", "artifact"]


class Key(NamedTuple):
    """Identifies a member. A bundle has one version of each package, so a package's key has no version."""

    kind: Kind
    name: str
    version: str = ""
    architecture: str = ""
    distribution: str = ""

    @classmethod
    def of_artifact(cls, artifact: Artifact, architecture: str) -> "Key":
        return cls("artifact", artifact.name, artifact.version, architecture)

    @classmethod
    def of_chart(cls, chart: Chart) -> "Key":
        return cls("chart", f"{chart.repository}/{chart.name}", chart.version or "")

    @classmethod
    def of_local_files(cls, addon: Addon) -> "Key":
        return cls("addon", addon.name, "chart" if addon.chart else "manifests")

    @classmethod
    def of_listing(cls, distribution: str, architecture: str) -> "Key":
        return cls("listing", "Packages", "", architecture, distribution)

    @classmethod
    def of_package(cls, name: str, distribution: str, architecture: str) -> "Key":
        return cls("package", name, "", architecture, distribution)

    def __str__(self) -> str:
        if self.kind == "chart":
            return f"the chart {self.name} {self.version}"
        if self.kind == "addon":
            return f"the {self.version} of the add-on {self.name}"
        if self.kind == "artifact":
            return f"{Artifact(self.name, self.version)} for {self.architecture}"
        what = "the packages" if self.kind == "listing" else f"the package {self.name}"
        return f"{what} of {self.distribution or 'an unknown distribution'} for {self.architecture}"


def _staying_inside(name: str) -> str:
    if name.startswith(("/", "-")) or {".", ".."} & set(name.split("/")):
        raise ValueError("it leads out of its folder")
    return name


def _text(pattern: str) -> StringConstraints:
    return StringConstraints(pattern=f"^{pattern}$")


_Digest = Annotated[str, _text("[0-9a-f]{64}")]
_Word = Annotated[str, _text("[a-z0-9.]{0,32}")]
_FileName = Annotated[str, _text("[A-Za-z0-9][-A-Za-z0-9._+]{0,99}")]
_Name = Annotated[str, _text("[-A-Za-z0-9._+~%:@/]{1,2300}"), AfterValidator(_staying_inside)]
_Version = Annotated[str, _text("[-A-Za-z0-9._+~:@]{0,500}"), AfterValidator(_staying_inside)]
_Path = Annotated[str, _text("[-A-Za-z0-9._+/]{1,100}"), AfterValidator(_staying_inside)]


class Member(Stored):
    kind: Kind
    name: _Name
    version: _Version = ""
    architecture: _Word = ""
    distribution: _Word = ""
    source: Annotated[str, _text("[ -~]{0,2300}")] = ""
    # For an artifact: the files in its archive, and what they need on a host.
    files: tuple[_FileName, ...] = ()
    glibc: Annotated[str, _text(r"[0-9]{1,4}(\.[0-9]{1,4}){1,3}")] | None = None
    libraries: tuple[_FileName, ...] = ()
    # Its name in the tar file, and the offset of its content.
    path: _Path
    offset: StrictInt = Field(ge=0)
    size: StrictInt = Field(gt=0, lt=8**11)
    sha256: _Digest

    @model_validator(mode="after")
    def _has_a_plain_name(self) -> Self:
        if self.kind != "chart" and set(self.name) & set("/%:@~"):
            raise ValueError("its name is not that of a file")
        return self

    @property
    def artifact(self) -> Artifact:
        return Artifact(self.name, self.version)

    @property
    def key(self) -> Key:
        version = "" if self.kind == "package" else self.version
        return Key(self.kind, self.name, version, self.architecture, self.distribution)


class Index(Stored):
    format: Literal[1]
    # The `artifacts.source` that it was built with.
    source: _Word
    # The digest of everything behind the index, so that one pass of sha256sum on a host verifies every member.
    body_sha256: _Digest
    members: tuple[Member, ...]

    @cached_property
    def by_key(self) -> dict[Key, Member]:
        """An older bundle still works: its earlier archive substitutes for an artifact's current revision."""
        artifacts = (each for each in self.members if each.kind == "artifact")
        substitutes = {Key.of_artifact(revised(each.artifact), each.architecture): each for each in artifacts}
        return substitutes | {member.key: member for member in self.members}

    @property
    def outdated(self) -> str | None:
        """A note for the user, if any archive is such a substitute."""
        if not (names := sorted({member.name for key, member in self.by_key.items() if key != member.key})):
            return None
        lacks = {"base-images": "the probe image of busybox 1.37", "cni-plugins": "all but four CNI plugins"}
        missing = " and ".join(lacks[name] for name in names)
        return f"An earlier Keelwright built this bundle, so it lacks {missing}. Build it again to get them"

    @property
    def architectures(self) -> list[str]:
        return sorted({member.architecture for member in self.members if member.kind == "artifact"})

    @property
    def distributions(self) -> list[str]:
        return sorted({member.distribution for member in self.members if member.kind == "listing"})

    def versions_of(self, name: str) -> list[str]:
        found = (each.version for each in self.members if (each.kind, each.name) == ("artifact", name))
        return list(dict.fromkeys(found))
