"""The cluster file's section on where programs and images come from."""

from typing import Literal

from pydantic import Field

from keelwright.model.section import Section


class Artifacts(Section):
    source: Literal["packages"] = Field(default="packages", description="packages: conda-forge and Debian.")
