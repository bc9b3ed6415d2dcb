"""The user's extraArgs over our flags."""

import pytest

from keelwright.model.spec.components import ComponentSettings
from keelwright.render.component import flags

GATES = "feature-gates"
CASES = {
    "flags are sorted": ({"b": 2, "a": "x"}, {"ab": "y"}, ["--a=x", "--ab=y", "--b=2"]),
    "only None leaves one of ours out": ({"a": None, "b": 0, "c": ""}, {}, ["--b=0", "--c="]),
    "the user's value wins": ({"v": 0}, {"v": 4}, ["--v=4"]),
    "a list repeats a flag in its own order": ({"a": "ours"}, {"a": ["z", "y"]}, ["--a=z", "--a=y"]),
    "null drops ours": ({"a": 1, "b": 2}, {"a": None}, ["--b=2"]),
    "null for a flag that we do not set is nothing": ({}, {"a": None}, []),
    "an empty value is not null": ({"a": 1}, {"a": ""}, ["--a="]),
    "a switch is written as Go reads it": ({}, {"a": True, "b": False}, ["--a=true", "--b=false"]),
    "a value stays one word": ({}, {"a": "x y=$z 'q'"}, ["--a=x y=$z 'q'"]),
    "the user's gates come after ours": ({GATES: "A=true"}, {GATES: "A=false"}, [f"--{GATES}=A=true,A=false"]),
    "a list of gates adds up": ({GATES: "A=1"}, {GATES: ["B=1", "C=0"]}, [f"--{GATES}=A=1,B=1,C=0"]),
    "the user's gates may stand alone": ({GATES: None}, {GATES: "B=true"}, [f"--{GATES}=B=true"]),
    "null drops our gates too": ({GATES: "A=true"}, {GATES: None}, []),
}


@pytest.mark.parametrize(("ours", "extra", "expected"), CASES.values(), ids=CASES)
def test_flags_are_merged_so_that(ours, extra, expected):
    assert list(flags(ours, ComponentSettings.model_validate({"extraArgs": extra}))) == expected
