"""The cluster file's `addons`. What lies on the workstation is not recorded: a digest stands for it."""

from collections.abc import Iterable
from typing import Annotated

from pydantic import BeforeValidator, Field
from pydantic.json_schema import SkipJsonSchema

from keelwright.model.catalog.image_names import IMAGE_CHARACTERS, image_name
from keelwright.model.spec import fields
from keelwright.model.spec.section import Section
from keelwright.model.spec.syntax.scalars import matching
from keelwright.model.spec.syntax.values import DNS_LABEL

OCI_SCHEME = "oci://"
# Helm's limit for the name of a release.
_LONGEST_NAME = 53
_CHART_NAME = "[A-Za-z0-9][-A-Za-z0-9._]*"
_CHART_VERSION = r"v?[0-9]+\.[0-9]+\.[0-9]+(-[-0-9A-Za-z.]+)?(\+[-0-9A-Za-z.]+)?"
_REPOSITORY = "(https?|oci)://[-A-Za-z0-9.]+(:[0-9]{1,5})?(/[-A-Za-z0-9._~%+/]*)?"


def addon_name(value: object) -> str:
    remedy = "Use lower-case letters, digits and hyphens, with no hyphen at either end."
    return matching(value, DNS_LABEL, "This is not a name for an add-on or a group.", remedy, _LONGEST_NAME)


def _namespace(value: object) -> str:
    return matching(value, DNS_LABEL, "This is not the name of a namespace.", "Use a lower-case DNS label.")


def _chart_name(value: object) -> str:
    return matching(value, _CHART_NAME, "This is not the name of a chart.", "Put all before the last / in repository.")


def _chart_version(value: object) -> str:
    remedy = "Name one release, such as 1.18.2. A range would mean another chart from one day to the next."
    return matching(value, _CHART_VERSION, "This is not the version of a chart.", remedy)


def repository(value: object) -> str:
    remedy = "Write https://HOST/PATH or oci://HOST/PATH. A login goes in username and password."
    return matching(value, _REPOSITORY, "This is not the URL of a repository.", remedy, 2000).rstrip("/")


_Name = Annotated[str, BeforeValidator(addon_name), fields.written_as(DNS_LABEL)]
_Namespace = Annotated[str, BeforeValidator(_namespace), fields.written_as(DNS_LABEL)]
_ChartName = Annotated[str, BeforeValidator(_chart_name), fields.written_as(_CHART_NAME)]
_ChartVersion = Annotated[str, BeforeValidator(_chart_version), fields.written_as(_CHART_VERSION)]
_Repository = Annotated[str, BeforeValidator(repository), fields.written_as(_REPOSITORY)]
_Image = Annotated[str, BeforeValidator(image_name), fields.written_as(IMAGE_CHARACTERS)]


class Chart(Section):
    path: fields.AbsoluteLocalPath | None = Field(
        default=None, exclude=True, description="A chart's folder or archive on the workstation."
    )
    repository: _Repository | None = Field(default=None, description="A chart repository's URL, or oci://HOST/PATH.")
    name: _ChartName | None = Field(default=None, description="The chart's name in the repository.")
    version: _ChartVersion | None = Field(default=None, description="The chart's exact version.")
    username: fields.Secret | None = Field(default=None, exclude=True, repr=False, description="For the repository.")
    password: fields.Secret | None = Field(default=None, exclude=True, repr=False, description="That user's password.")
    ca: fields.Certificates | None = Field(
        default=None, exclude=True, description="The authority of the repository's certificate."
    )

    def __str__(self) -> str:
        return f"{self.repository}/{self.name} {self.version}" if self.repository else "a local chart"


class Hooks(Section):
    install: fields.Switch = Field(default=True, description="Whether the chart's hooks run at its installation.")
    upgrade: fields.Switch = Field(default=True, description="Whether they run at an upgrade, and at its rollback.")


class Addon(Section):
    name: _Name = Field(description="The name of the add-on, and of a chart's release.")
    namespace: _Namespace = Field(
        default="kube-system", description="That of the release, or of objects that name none. It is made if need be."
    )
    chart: Chart | None = Field(default=None, description="A Helm chart.")
    values_files: tuple[fields.AbsoluteLocalPath, ...] = Field(
        default=(), exclude=True, description="Files of values for the chart. A later one wins."
    )
    values: fields.FreeSettings = Field(
        default={}, exclude=True, repr=False, description="Values for the chart. They win over the files."
    )
    manifests: tuple[fields.AbsoluteLocalPath, ...] = Field(
        default=(), exclude=True, description="Files and folders of Kubernetes objects, in place of a chart."
    )
    images: tuple[_Image, ...] = Field(default=(), description="Images that every node is given beforehand.")
    wait: fields.Switch = Field(default=True, description="Whether its workloads must become ready.")
    timeout_seconds: fields.Seconds = Field(default=300, description="How long each wait, hook and test may take.")
    hooks: Hooks = Field(default=Hooks(), description="When the chart's hooks run.")
    test: fields.Switch = Field(default=False, description="Whether the chart's tests must pass after each change.")
    bootstrap_only: fields.Switch = Field(default=False, description="Install it once, and then leave it to others.")
    # Of its `Contents`. The planner fills it in.
    digest: SkipJsonSchema[str] = ""


class AddonGroup(Section):
    name: _Name = Field(description="The group's name, for plans.")
    sequenced: fields.Switch = Field(default=False, description="Whether each item waits for the one before it.")
    items: tuple[Addon, ...] = Field(description="Its charts and manifests.")


def addons_in(groups: Iterable[AddonGroup]) -> list[Addon]:
    return [addon for group in groups for addon in group.items]
