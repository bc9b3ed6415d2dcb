"""The error codes, held to the places that raise them."""

import ast
import json
from pathlib import Path

from keelwright import errors
from keelwright.errors import Code


def raised():
    """The place, class and code argument of every call of an error class that names a code."""
    for path in Path(errors.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Call) and (kind := getattr(errors, getattr(node.func, "id", ""), None)):
                yield from ((f"{path}:{node.lineno}", kind, each.value) for each in node.keywords if each.arg == "code")


def test_each_error_has_a_member_of_the_enum_and_an_exit_code_that_the_reference_lists():
    found = list(raised())
    assert len(found) > 100
    for place, kind, code in found:
        assert not isinstance(code, ast.Constant | ast.JoinedStr), place
        if (written := ast.unparse(code)).startswith("Code.") and isinstance(code, ast.Attribute):
            assert kind.exit_code in Code[written.removeprefix("Code.")].exit_codes, place


def test_a_code_prints_and_compares_as_its_plain_value():
    assert (json.dumps(Code.NOT_READY), f"{Code.NOT_READY}") == ('"not-ready"', "not-ready")
    assert Code("not-ready") is Code.NOT_READY
