"""A place in a file to import, which knows its line and whether anything has been made of it."""

import re
from collections.abc import Callable, Iterator
from typing import TypeVar

from keelwright.config.mistake import field_path
from keelwright.config.yaml_tree import Encrypted, Node
from keelwright.errors import Problem
from keelwright.importers.findings import Findings
from keelwright.model.spec.syntax.scalars import FieldError, Location, kind_of

T = TypeVar("T")

_TEMPLATE = re.compile(r"\{[{%#]|\$[{(]|\$[A-Z_]{2}")


class Value:
    def __init__(self, node: Node, file: str, findings: Findings, at: Location = ()) -> None:
        self.node = node
        self.file = file
        self.findings = findings
        self.at = at
        self.asked: dict[str, Value] = {}
        self._is_settled = False

    def __getitem__(self, key: str) -> "Value":
        if key not in self.asked:
            self.asked[key] = self._below(self._mapping().get(key, Node(self.node.line, None)), key)
        return self.asked[key]

    def __str__(self) -> str:
        return f"{field_path(self.at) or 'a field'} ({self.file}:{self.node.line})"

    @property
    def given(self) -> bool:
        """To both Ansible and kubeadm, an empty text is as good as none."""
        return isinstance(self.node.value, Encrypted) or self.node.value not in (None, "")

    @property
    def veil(self) -> str | None:
        """Why the value cannot be known, if it cannot."""
        if isinstance(self.node.value, Encrypted):
            return "it is encrypted"
        return "it is a template" if isinstance(self.node.value, str) and _TEMPLATE.search(self.node.value) else None

    def entries(self) -> dict[str, "Value"]:
        return {key: self[key] for key in self._mapping()}

    def items(self) -> list["Value"]:
        self._is_settled = True
        if isinstance(self.node.value, list):
            return [self._below(node, index) for index, node in enumerate(self.node.value)]
        self._expected("a list", "Write its items in [brackets], or each on a line that begins with `- `.")
        return []

    def read(self, syntax: Callable[[object], T]) -> T | None:
        """None if there is no value, or it is veiled or wrong. The findings are told of the last two."""
        self._is_settled = True
        if self.veil:
            self.leave_out(self.veil)
        elif self.given:
            try:
                return syntax(self.node.plain())
            except FieldError as error:
                self.refuse(error.message, error.remedy)
        return None

    def pass_over(self) -> None:
        self._is_settled = True

    def leave_out(self, reason: str) -> None:
        self._is_settled = True
        if self.given:
            self.findings.left_out.append(f"{self}: {reason}.")

    def refuse(self, message: str, remedy: str) -> None:
        self._is_settled = True
        self.findings.problems.append(Problem(self.file, self.node.line, field_path(self.at), message, remedy))

    def unread(self) -> Iterator[tuple["Value", "Value"]]:
        """The outermost fields that nothing was made of, each after the mapping that holds it."""
        if self._is_settled or not isinstance(self.node.value, dict):
            return
        for key, node in self.node.value.items():
            field = self.asked.get(key) or self._below(node, key)
            if field.asked:
                yield from field.unread()
            elif not field._is_settled and field.given and node.value not in ({}, []):
                yield self, field

    def _below(self, node: Node, step: str | int) -> "Value":
        return Value(node, self.file, self.findings, (*self.at, step))

    def _mapping(self) -> dict[str, Node]:
        if isinstance(self.node.value, dict):
            return self.node.value
        self._expected("a mapping", "Write `key: value` entries, indented below it.")
        return {}

    def _expected(self, shape: str, remedy: str) -> None:
        if self.veil:
            self.leave_out(self.veil)
        elif self.given and self.node.value not in ({}, []):
            self.refuse(f"Expected {shape}, found {kind_of(self.node.value)}.", remedy)
