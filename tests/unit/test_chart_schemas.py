"""Which of a chart's schemas helm would download something for."""

import json

import pytest

from keelwright.render.addons.schemas import without_remote_schemas

OWN = "https://charts.example.org/app/values.schema.json"


@pytest.mark.parametrize(
    ("schema", "is_left_out"),
    [
        ({"allOf": [{"$ref": "https://schemas.example.org/pod.json#/a"}]}, True),
        ({"$id": OWN, "properties": {"a": {"$ref": "parts/a.json"}}}, True),
        ({"$schema": "https://schemas.example.org/own-draft"}, True),
        ({"$schema": "http://json-schema.org/draft-07/schema#", "$ref": "#/definitions/a"}, False),
        ({"$id": OWN, "properties": {"a": {"$ref": "#/$defs/a"}, "b": {"$ref": f"{OWN}#/$defs/a"}}}, False),
        ({"$id": OWN, "$ref": "a.json", "$defs": {"a": {"$id": "a.json"}}}, False),
        ({"properties": {"$ref": {"type": "string"}, "id": {"default": "https://example.org"}}}, False),
    ],
)
def test_a_schema_is_left_out_only_for_a_reference_to_another_server(schema, is_left_out):
    files = {"chart/Chart.yaml": b"name: app", "chart/values.schema.json": json.dumps(schema).encode("utf-8-sig")}
    kept, left_out = without_remote_schemas(files)
    assert left_out == ["chart/values.schema.json"] * is_left_out
    assert kept == {name: content for name, content in files.items() if name not in left_out}


def test_what_cannot_be_read_is_left_for_helm_to_explain():
    files = {"chart/values.schema.json": b"{", "chart/charts/cut-1.0.0.tgz": b"\x1f\x8b\x08"}
    assert without_remote_schemas(files) == (files, [])
