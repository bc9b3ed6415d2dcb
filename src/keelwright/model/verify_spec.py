"""The cluster file's section on how a running cluster is checked."""

from collections.abc import Mapping

from pydantic import Field

from keelwright.model import fields
from keelwright.model.section import Section


class ProbePod(Section):
    labels: fields.Labels = Field(default={}, description="More labels for every object that `verify` makes.")
    annotations: Mapping[fields.LabelKey, fields.FileContent] = Field(
        default={}, description="Annotations for every object that `verify` makes."
    )
    spec: fields.FreeSettings = Field(default={}, description="Merged into each pod's spec. null drops a key.")
    container: fields.FreeSettings = Field(
        default={}, description="Merged into each pod's container. null drops a key."
    )


class Verification(Section):
    commands: tuple[fields.ShellCommand, ...] = Field(
        default=(), description="Shell commands that must succeed on the workstation before and after a change."
    )
    timeout_seconds: fields.Seconds = Field(default=600, description="How long each command may take.")
    pod: ProbePod = Field(default=ProbePod(), description="What your admission policies ask of the probe pods.")
    allow_skipped: fields.Switch = Field(
        default=False, description="Whether a change may start although some checks cannot run on most nodes."
    )
