"""The cluster file's section on where machines come from."""

from typing import Literal

from pydantic import Field

from keelwright.model import fields
from keelwright.model.section import Section


class Provider(Section):
    type: Literal["ssh", "lab"] = Field(
        default="ssh", description="ssh: machines that exist. lab: hosts created on this workstation."
    )
    image: fields.Image | None = Field(
        default=None, description="What new machines boot. Changing it replaces every host, one at a time."
    )
