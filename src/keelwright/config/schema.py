"""The JSON Schema of the cluster file, for editors and linters."""

from typing import Any

from keelwright.config import limits
from keelwright.model.spec.cluster import ClusterSpec


def json_schema() -> dict[str, Any]:
    """What may be typed, in draft 2020-12. Only `load` knows the rules that span fields."""
    schema = ClusterSpec.model_json_schema()
    for section in (schema, *schema["$defs"].values()):
        del section["title"]
        section["properties"] = {name: _tidy(field) for name, field in section["properties"].items()}
    schema["properties"]["hosts"] |= {"minItems": 1, "maxItems": limits.MAX_HOSTS}
    schema["$defs"]["ExtraFile"]["oneOf"] = [
        {"required": ["content"]},
        {"required": ["source"], "properties": {"source": {"type": "string"}}},
    ]
    dialect = "https://json-schema.org/draft/2020-12/schema"
    return {"$schema": dialect, "title": "Keelwright cluster file", **schema}


def _tidy(field: dict[str, Any]) -> dict[str, Any]:
    field.pop("title", None)
    if not isinstance(field.get("default"), dict | list):
        return field
    # An optional heading may stand with nothing under it. Its default is told by the fields below it.
    del field["default"]
    return {"description": field.pop("description"), "anyOf": [field, {"type": "null"}]}
