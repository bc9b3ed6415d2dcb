"""What every section of the cluster file has in common."""

from collections.abc import Mapping

from pydantic import BaseModel, ConfigDict, model_validator
from pydantic.alias_generators import to_camel


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        alias_generator=to_camel,
        serialize_by_alias=True,
        hide_input_in_errors=True,
        # Most are only ever read as parts of another.
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _skip_empty_sections(cls, written: object) -> object:
        """A section whose entries are all commented out is null to YAML, and means the default."""
        if not isinstance(written, dict) or None not in written.values():
            return written
        headings = {
            field.alias for field in cls.model_fields.values() if isinstance(field.default, Section | Mapping | tuple)
        }
        return {key: value for key, value in written.items() if value is not None or key not in headings}
