"""The JSON of what commands return."""

import dataclasses
from collections.abc import Mapping
from datetime import datetime


def as_json(value: object) -> object:
    """Dataclasses become objects with camel-case keys. The keys of mappings are data, and stay."""
    if dataclasses.is_dataclass(value):
        return {_camel(field.name): as_json(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {key: as_json(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(each) for each in value]
    return value.isoformat() if isinstance(value, datetime) else value


def _camel(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(word.capitalize() for word in rest)
