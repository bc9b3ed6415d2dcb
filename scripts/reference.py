"""Writes the generated pages of docs/reference from the code: `python -m scripts.reference`."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer

from keelwright.cli import app
from keelwright.config import json_schema
from keelwright.errors import Code

DOCS = Path(__file__).parents[1] / "docs"
Schema = dict[str, Any]

_WRITTEN_BY = "<!-- Written by `python -m scripts.reference`. Edit the help and the descriptions in the code. -->"


def commands(command: Any = None, words: tuple[str, ...] = ()) -> Iterator[tuple[str, Any]]:
    """Every command that can be run, under its full name."""
    command = command or typer.main.get_command(app)
    if not hasattr(command, "list_commands"):
        yield " ".join(words), command
        return
    context = typer.Context(command)
    for name in command.list_commands(context):
        yield from commands(command.get_command(context, name), (*words, name))


def sections_in(field: Schema, suffix: str = "") -> Iterator[tuple[str, str]]:
    """The definitions that a field's value may follow, each with `[]` if it stands in a list."""
    if "$ref" in field:
        yield field["$ref"].rpartition("/")[2], suffix
    for choice in field.get("anyOf", ()):
        yield from sections_in(choice, suffix)
    for key, mark in (("items", "[]"), ("additionalProperties", ".*")):
        if isinstance(field.get(key), dict):
            yield from sections_in(field[key], suffix + mark)


def values_of(field: Schema) -> list[object]:
    """The allowed values of a field that is an enumeration."""
    values = [*field.get("enum", ()), *([field["const"]] if "const" in field else [])]
    return values + [value for choice in field.get("anyOf", ()) for value in values_of(choice)]


def commands_page() -> str:
    found = dict(commands())
    rows = {
        name: [_parameter_row(command, each) for each in command.params if not each.hidden]
        for name, command in found.items()
    }
    # A command may explain a shared option in its own words, which then stand in its own table.
    shared = [row for row in rows["apply"] if sum(row in each for each in rows.values()) > len(rows) * 3 / 4]
    lines = ["# Commands", "", _WRITTEN_BY, ""]
    lines += ["[Scripting](scripting.md) has the exit codes and the JSON. Every command takes these options:", ""]
    lines += _table(("Option", "Meaning"), shared)
    for name, command in found.items():
        lines += [f"## `{name}`", "", " ".join(command.help.split()), ""]
        lines += _table(("Takes", "Meaning"), [row for row in rows[name] if row not in shared])
    return "\n".join(lines)


def _parameter_row(command: Any, parameter: Any) -> tuple[str, str]:
    spelling, meaning = parameter.get_help_record(typer.Context(command))
    if parameter.param_type_name == "argument":
        spelling = re.sub(r"[][]", "", parameter.metavar or parameter.name.upper())
    spelling = re.sub(r"<(?:list\[)?([^]>]*)]?>", lambda kind: kind[1] if "|" in kind[1] else "VALUE", spelling)
    meaning = re.sub(r"\[default: ([^];]*).*?]", r"Default: \1.", meaning).replace("[required]", "Required.")
    return f"`{spelling}`", " ".join(meaning.split()).replace("Default: ..", "Default: this folder.")


def fields_page() -> str:
    schema = json_schema()
    definitions = schema["$defs"]
    component = definitions["ComponentSettings"]
    first_place: dict[str, str] = {}

    def rows_of(section: Schema, path: str) -> Iterator[tuple[str, str, str]]:
        is_component = path and section["properties"].keys() >= component["properties"].keys()
        for name, field in section["properties"].items():
            if not (is_component and name in component["properties"]):
                yield from rows_from(section, name, field, path)

    def rows_from(section: Schema, name: str, field: Schema, path: str) -> Iterator[tuple[str, str, str]]:
        default, meaning = _default(section, name), _meaning(field)
        inner, suffix = next(sections_in(field), (None, ""))
        if inner and definitions[inner]["properties"].keys() >= component["properties"].keys():
            meaning += " It takes the fields of [every component](#every-component)."
        elif inner in first_place:
            meaning, inner = f"{meaning} Its fields are those of `{first_place[inner]}`.", None
        yield f"`{path}{name}`", default, meaning
        if inner:
            first_place[inner] = f"{path}{name}"
            yield from rows_of(definitions[inner], f"{path}{name}{suffix}.")

    heading = ("Field", "Default", "Meaning")
    groups = {name: list(rows_from(schema, name, field, "")) for name, field in schema["properties"].items()}
    lines = ["# Fields of the cluster file", "", _WRITTEN_BY, ""]
    lines += ["[The cluster file](cluster-file.md) has examples, and the rules that span fields. A field that is"]
    lines += ["required within an optional section is needed only if that section is written.", ""]
    lines += _table(heading, [rows[0] for rows in groups.values() if len(rows) == 1])
    for name, rows in groups.items():
        lines += [f"## `{name}`", "", *_table(heading, rows)] if len(rows) > 1 else []
    lines += ["## Every component", "", *_table(heading, list(rows_of(component, "")))]
    return "\n".join(lines)


def _default(section: Schema, name: str) -> str:
    if name in section.get("required", ()):
        return "required"
    default = section["properties"][name].get("default")
    return "" if default in (None, "") else f"`{default if isinstance(default, str) else json.dumps(default)}`"


def _meaning(field: Schema) -> str:
    meaning = field["description"]
    if any(str(value) not in meaning for value in values_of(field)):
        meaning += f" It is {' or '.join(f'`{value}`' for value in values_of(field))}."
    for choice in (field, *field.get("anyOf", ())):
        if "minimum" in choice and "maximum" in choice:
            meaning += f" From {choice['minimum']} to {choice['maximum']}."
    return meaning


def errors_page() -> str:
    lines = ["# Error codes", "", _WRITTEN_BY, ""]
    lines += ["With `-o json`, an error has one of these values in `error.code`. Exit codes 2 and 3 mean that nothing"]
    lines += ["was changed, so a run that meets such an error after its first change exits with 1 instead.", ""]
    rows = [(f"`{code}`", " or ".join(map(str, code.exit_codes)), code.meaning) for code in sorted(Code)]
    return "\n".join(lines + _table(("Code", "Exit code", "Meaning"), rows))


def _table(heading: tuple[str, ...], rows: list[Any]) -> list[str]:
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in (heading, *rows)]
    return [lines[0], "|---" * len(heading) + "|", *lines[1:], ""] if rows else []


PAGES = {
    DOCS / "reference/commands.md": commands_page,
    DOCS / "reference/errors.md": errors_page,
    DOCS / "reference/fields.md": fields_page,
}

if __name__ == "__main__":
    for page, text in PAGES.items():
        page.write_text(text())
