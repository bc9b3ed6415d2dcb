"""Reads the files to import, and collects their errors and the notes on the result."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from keelwright.config.draft import field_path
from keelwright.config.other_tools import format_of
from keelwright.errors import ClusterFileError, Code, InputError, Problem
from keelwright.model.listing import abridged
from keelwright.model.spec.syntax.scalars import FieldError, Location, json_value, kind_of
from keelwright.model.yaml_loader import IMPORTED_FILE, Encrypted, Node, YamlError, decode, parse

T = TypeVar("T")

_TEMPLATE = re.compile(r"\{[{%#]|\$[{(]|\$[A-Z_]{2}")


class SourceError(ClusterFileError):
    """The mistakes in the files to import."""

    default_code = Code.BAD_INPUT


def refusal(file: str, line: int, message: str, remedy: str) -> SourceError:
    return SourceError([Problem(file, line, "", message, remedy)])


@dataclass
class Findings:
    problems: list[Problem] = field(default_factory=list)
    assumed: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def warn(self, note: str) -> None:
        """For what is left out and must not be overlooked, such as a host."""
        self.left_out.append(note)
        self.warnings.append(note)

    def raise_problems(self) -> None:
        if self.problems:
            raise SourceError(sorted(dict.fromkeys(self.problems), key=lambda each: (each.file, each.line)))


def some(names: Iterable[str], most: int = 8) -> str:
    return abridged(list(dict.fromkeys(names)), most)


class Value:
    """A mistake in a value that `is_optional` only leaves it out: another playbook may mean something else by it."""

    def __init__(
        self, node: Node, file: str, findings: Findings, at: Location = (), *, is_optional: bool = False
    ) -> None:
        self.is_optional = is_optional
        self.node = node
        self.file = file
        self.findings = findings
        self.at = at
        self.looked_up: dict[str, Value] = {}
        self._is_used = False

    def __getitem__(self, key: str) -> "Value":
        if key not in self.looked_up:
            self.looked_up[key] = self._below(self._mapping().get(key, Node(self.node.line, None)), key)
        return self.looked_up[key]

    def __str__(self) -> str:
        return f"{field_path(self.at) or 'a field'} ({self.file}:{self.node.line})"

    @property
    def given(self) -> bool:
        """To both Ansible and kubeadm, an empty string means that the value is not set."""
        return isinstance(self.node.value, Encrypted) or self.node.value not in (None, "")

    @property
    def hidden_because(self) -> str | None:
        """Why the value cannot be read, or None if it can."""
        if isinstance(self.node.value, Encrypted):
            return "it is encrypted"
        return "it is a template" if isinstance(self.node.value, str) and _TEMPLATE.search(self.node.value) else None

    @property
    def was_read(self) -> bool:
        return self._is_used or bool(self.looked_up)

    def standing_for(self, written: str, *, at: Location | None = None) -> "Value":
        """Text that was made from this value, and is reported at its place."""
        self._is_used = True
        node = Node(self.node.line, written)
        return Value(node, self.file, self.findings, at or self.at, is_optional=self.is_optional)

    def without_hidden(self) -> Any:
        """A template or an encrypted value may lie at any depth. A list that holds one is left out as a whole."""
        if isinstance(self.node.value, dict):
            found = ((key, item.without_hidden()) for key, item in self.entries().items())
            return {key: each for key, each in found if each is not None} or None
        if isinstance(self.node.value, list):
            items = [item.without_hidden() for item in self.items()]
            return None if None in items else items
        # An empty prefix of a claim is a setting, and differs from none.
        is_empty_prefix = self.at[-1:] == ("prefix",) and not self.given
        return "" if is_empty_prefix else self.read(json_value)

    def entries(self) -> dict[str, "Value"]:
        return {key: self[key] for key in self._mapping()}

    def items(self) -> list["Value"]:
        self._is_used = True
        if isinstance(self.node.value, list):
            return [self._below(node, index) for index, node in enumerate(self.node.value)]
        self._expected("a list", "Write its items in [brackets], or each on a line that begins with `- `.")
        return []

    def read(self, syntax: Callable[[object], T]) -> T | None:
        """None if there is no value, or it is hidden or invalid. The last two are added to the findings."""
        self._is_used = True
        if self.hidden_because:
            self.leave_out(self.hidden_because)
        elif self.given:
            try:
                return syntax(self.node.plain())
            except FieldError as error:
                self.refuse(error.message, error.remedy)
        return None

    def ignore(self) -> None:
        self._is_used = True

    def leave_out(self, reason: str) -> None:
        self._is_used = True
        if self.given:
            self.findings.left_out.append(f"{self}: {reason}.")

    def refuse(self, message: str, remedy: str) -> None:
        self._is_used = True
        if self.is_optional:
            self.findings.warn(f"{self} is left out. {message} {remedy}")
        else:
            self.findings.problems.append(Problem(self.file, self.node.line, field_path(self.at), message, remedy))

    def unread(self) -> Iterator[tuple["Value", "Value"]]:
        """The outermost fields that the importer has not used, each with its parent mapping."""
        if self._is_used or not isinstance(self.node.value, dict):
            return
        for key, node in self.node.value.items():
            field = self.looked_up.get(key) or self._below(node, key)
            if field.looked_up:
                yield from field.unread()
            elif not field._is_used and field.given and node.value not in ({}, []):
                yield self, field

    def _below(self, node: Node, step: str | int) -> "Value":
        return Value(node, self.file, self.findings, (*self.at, step), is_optional=self.is_optional)

    def _mapping(self) -> dict[str, Node]:
        if isinstance(self.node.value, dict):
            return self.node.value
        self._expected("a mapping", "Write `key: value` entries, indented below it.")
        return {}

    def _expected(self, shape: str, remedy: str) -> None:
        if self.hidden_because:
            self.leave_out(self.hidden_because)
        elif self.given and self.node.value not in ({}, []):
            self.refuse(f"Expected {shape}, found {kind_of(self.node.value)}.", remedy)


class Reader:
    """The size limit applies to the total of all files that one reader reads."""

    def __init__(self) -> None:
        self._room = IMPORTED_FILE.megabytes << 20

    def text(self, path: Path) -> str:
        try:
            with path.open("rb") as stream:
                saved = stream.read(self._room + 1)
            self._room -= len(saved)
            if self._room < 0:
                message = f"With this file, the input is larger than {IMPORTED_FILE.megabytes} MB."
                raise YamlError(1, message, "Check that it is the right file.")
            return decode(saved)
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.", "Name a readable file.") from None
        except YamlError as error:
            raise refusal(str(path), error.line, error.message, error.remedy) from None


def require_format(path: Path, text: str, reader: str) -> None:
    """Refuses a file that is recognisably not for this importer."""
    if (found := format_of(text)) and found.reader != reader:
        raise refusal(str(path), 1, f"This is {found.title}.", found.remedy(str(path)))


def documents(path: Path, text: str) -> list[Node]:
    try:
        found, errors = parse(text, IMPORTED_FILE)
    except YamlError as error:
        errors = [error]
    if errors:
        # No field is named: in another tool's file, a typo anywhere may have turned a secret into a key.
        raise SourceError([Problem(str(path), each.line, "", each.message, each.remedy) for each in errors])
    return found
