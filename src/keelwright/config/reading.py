"""Reads one cluster file as YAML."""

import re
from contextlib import suppress
from pathlib import Path

from keelwright.config import ranges
from keelwright.config.other_tools import format_of
from keelwright.config.tree import Place, Source, Value, from_yaml
from keelwright.errors import InputError, Problem
from keelwright.model.spec.cluster import ClusterSpec
from keelwright.model.spec.syntax.scalars import kind_of
from keelwright.model.yaml_loader import CLUSTER_FILE, NO_ANCHOR, Node, YamlError, decode, parse_one

_MAX_BYTES = CLUSTER_FILE.megabytes << 20


def source_of(path: Path, order: int = 0) -> Source:
    return Source(order, str(path), path.absolute().parent)


def read(source: Source) -> tuple[Value | None, list[Problem]]:
    """A mapping, or a null for an empty file. None if a problem stopped the parser.

    Raises `InputError` if the file cannot be opened.
    """
    saved = _bytes(Path(source.name))
    try:
        node, errors = _parse(saved)
    except YamlError as error:
        return None, [_of_another_tool(source, saved) or _problem(source, error)]
    if _has_foreign_fields(node) and (problem := _of_another_tool(source, saved)):
        return None, [problem]
    return from_yaml(node, source), [_problem(source, error) for error in errors]


def _has_foreign_fields(node: Node) -> bool:
    """Any other file is not parsed a second time."""
    ours = {field.alias for field in ClusterSpec.model_fields.values()}
    fields = node.value if isinstance(node.value, dict) else {}
    version = fields["apiVersion"].value if "apiVersion" in fields else None
    return version != "keelwright/v1" and (version is not None or not fields.keys() <= ours)


def _of_another_tool(source: Source, saved: bytes) -> Problem | None:
    with suppress(YamlError):
        if len(saved) <= _MAX_BYTES and (found := format_of(decode(saved))) and found.reader != "keelwright":
            return Problem(source.name, 1, "", f"This is {found.title}, not a cluster file.", found.remedy(source.name))
    return None


def _bytes(path: Path) -> bytes:
    try:
        with path.absolute().open("rb") as stream:
            return stream.read(_MAX_BYTES + 1)
    except FileNotFoundError:
        remedy = "Name the cluster file with -f, or write one with `keelwright init`."
        raise InputError(f"{path} does not exist.", remedy) from None
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not a valid path"
        raise InputError(f"Cannot read {path}: {cause}.", "Name a readable cluster file with -f.") from None


def _parse(saved: bytes) -> tuple[Node, list[YamlError]]:
    if len(saved) > _MAX_BYTES:
        raise YamlError(1, f"The file is larger than {CLUSTER_FILE.megabytes} MB.", "Check that it is the right file.")
    try:
        tree, errors = parse_one(saved, CLUSTER_FILE)
    except YamlError as error:
        raise _for_unquoted_range(error, saved) or error from None
    if not isinstance(tree.value, dict | None):
        message = f"The file contains {kind_of(tree.value)}, not the fields of a cluster."
        raise YamlError(tree.line, message, "`keelwright init` writes one to start from.")
    return tree, errors


def _for_unquoted_range(error: YamlError, saved: bytes) -> YamlError | None:
    line = "".join(decode(saved).split("\n")[error.line - 1 : error.line])
    if re.search(rf"[{{\[](.*[ ,])?[-\w.:]+{ranges.NUMBERS}", line[:500]):
        message = "Within {braces} or [brackets], YAML takes the bracket of a range for the start of a list."
        return YamlError(error.line, message, 'Quote the range, as in "w[01-40]".')
    return None


def _problem(source: Source, error: YamlError) -> Problem:
    hint = " An anchor holds only within its own file." if source.order and error.message == NO_ANCHOR else ""
    return Place(source, error.line, error.within).problem(error.message + hint, error.remedy)
