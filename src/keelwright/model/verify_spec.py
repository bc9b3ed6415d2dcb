"""The cluster file's section on how a running cluster is checked."""

from pydantic import Field

from keelwright.model import fields
from keelwright.model.section import Section


class Verification(Section):
    commands: tuple[fields.ShellCommand, ...] = Field(
        default=(), description="Shell commands that must succeed on the workstation before and after a change."
    )
    timeout_seconds: fields.Seconds = Field(default=600, description="How long each command may take.")
