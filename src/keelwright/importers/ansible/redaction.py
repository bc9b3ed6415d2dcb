"""Makes the copy of an inventory that Ansible reads, with a placeholder for each value.

Only what Ansible cannot do is checked here: it expands ranges without a limit, its errors quote whole lines with
their secrets, and it skips a misplaced YAML key with a warning. It checks the groups and ranges itself.
"""

import ast
import json
import re
import shlex
import warnings
from collections.abc import Callable
from contextlib import suppress
from string import ascii_letters
from typing import Any

from keelwright.importers.ansible import variables
from keelwright.importers.source import Findings, Value, refusal
from keelwright.model.spec.cluster import MAX_HOSTS
from keelwright.model.spec.syntax.scalars import FieldError, Unquoted, WholeNumber, kind_of, nearest
from keelwright.model.yaml_loader import Node

SECTIONS = ("hosts", "children", "vars")
TOO_MANY_HOSTS = (f"There are more than {MAX_HOSTS:,} hosts.", "Check the ranges, or split the inventory.")

_MAX_MEMBERSHIPS = 10 * MAX_HOSTS
_MAX_LINE = 65_536
_NAME = r"[-\w.]{1,253}"
_RANGE = r"\[(?:([0-9]{0,18}):([0-9]{1,18})|([A-Za-z]):([A-Za-z]))(?::([1-9][0-9]{0,8}))?\]"
_HOSTS = rf"(?:[-\w.]|{_RANGE})+(?::[0-9]{{1,5}})?"
_IPV6 = r"\[?[0-9a-fA-F]*(:[0-9a-fA-F]*){2,7}(\](:[0-9]+)?)?"
_HEADING = re.compile(rf"\[({_NAME})(?::(hosts|children|vars))?\]\s*([#;].*)?")


class RedactedCopy:
    def __init__(self, findings: Findings) -> None:
        self.findings = findings
        # The texts, by relative path.
        self.files: dict[str, str] = {}
        # For Ansible's errors, which give no line: each copy's original, and the last line that names each group.
        self.originals: dict[str, tuple[str, dict[str, int]]] = {}
        self.placeholders: dict[str, Value] = {}
        self.unknown: dict[str, Value] = {}
        # By a host's name: the file, the line that first lists it, and where it would belong if it were a group.
        self.bare_names: dict[str, tuple[str, int, str]] = {}
        self._memberships = 0
        self._file, self._line = "", 0
        self._group_lines: dict[str, int] = {}

    def add_ini(self, file: str, text: str) -> None:
        self._add(f"{len(self.files):05}.ini", file, lambda: self._ini(text))

    def add_yaml(self, file: str, tree: Node) -> None:
        self._add(f"{len(self.files):05}.json", file, lambda: json.dumps(self._groups(tree)))

    def add_variables(self, name: str, file: str, tree: Node) -> None:
        self._add(name, file, lambda: json.dumps(self._yaml_variables(tree)))

    def _add(self, name: str, file: str, redact: Callable[[], str]) -> None:
        self._file, self._group_lines = self.originals[name] = file, {}
        try:
            self.files[name] = redact()
        except FieldError as error:
            raise refusal(file, self._line, error.message, error.remedy) from None

    def _ini(self, text: str) -> str:
        lines, group, section = [], "ungrouped", "hosts"
        for self._line, line in enumerate(map(str.strip, text.split("\n")), 1):
            if not line or line.startswith(("#", ";")):
                continue
            if len(line) > _MAX_LINE:
                raise FieldError(f"This line has more than {_MAX_LINE:,} characters.", "Move its values to host_vars.")
            if heading := _HEADING.fullmatch(line):
                group, section = heading[1], heading[2] or "hosts"
                lines.append(f"[{self._group(heading[1])}:{section}]")
            elif line.startswith("[") and not (section == "hosts" and re.match(r"\[[\w:]*:[\w:]*\][-\w.:]", line)):
                remedy = "Write [group], [group:vars] or [group:children], without spaces."
                raise FieldError("This is not a valid section heading.", remedy)
            elif section == "children":
                lines.append(self._group(_without_comment(line)))
            elif section == "vars":
                lines += self._ini_variables([line], "Only variables go under [group:vars].")
            else:
                lines.append(self._ini_host(line))
                self.bare_names.setdefault(lines[-1], (self._file, self._line, f"[{group}:children]"))
        return "\n".join(lines)

    def _ini_host(self, line: str) -> str:
        try:
            pattern, *words = shlex.split(line, comments=True)
        except ValueError:
            raise FieldError("A quote is never closed, or a backslash ends the line.", "Close or remove it.") from None
        if "=" in pattern:
            raise FieldError("There is a variable in place of a host.", "Put it after a host, or under [group:vars].")
        remedy = "Put no space around `=`, quote a value with spaces, and begin a comment with `#`."
        return " ".join([self._hosts(pattern), *self._ini_variables(words, remedy)])

    def _ini_variables(self, assignments: list[str], remedy: str) -> list[str]:
        nodes = {}
        for assignment in assignments:
            name, equals, written = map(str.strip, assignment.partition("="))
            if not (equals and re.fullmatch(_NAME, name)):
                raise FieldError("A variable is not of the form `name=value`.", remedy)
            nodes[name] = _ini_value(written, self._line)
        return [f"{name}={placeholder}" for name, placeholder in self._redact(nodes).items()]

    def _groups(self, section: Node) -> dict[str, Any]:
        copied = {}
        for name, group in self._members(section, "groups").items():
            sections = self._mapping(group, "hosts, children and vars")
            if self._group(name) in SECTIONS:
                raise FieldError(f"`{name}` is in the place of a group.", "Indent it below its group.")
            copied[name] = {key: self._section(name, key, node) for key, node in sections.items()}
        return copied

    def _section(self, group: str, key: str, section: Node) -> dict[str, Any]:
        if key == "children":
            return self._groups(section)
        if key == "vars":
            return self._yaml_variables(section)
        if key != "hosts":
            self._line, meant = section.line, nearest(key, SECTIONS, 0.7)
            remedy = f"Did you mean `{meant}`?" if meant else "Indent it below `hosts`, `children` or `vars`."
            raise FieldError(f"Unknown field in the group {group}.", remedy)
        copied = {}
        for pattern, host in self._members(section, "hosts").items():
            self._line = host.line
            self.bare_names.setdefault(self._hosts(pattern), (self._file, host.line, f"`children` of {group}"))
            copied[pattern] = self._yaml_variables(host)
        return copied

    def _yaml_variables(self, section: Node) -> dict[str, str | int]:
        nodes = self._mapping(section, "variables")
        for name, node in nodes.items():
            # Without a space, `name:value` is one word to YAML, and the variable would be lost.
            if node.value is None and ("=" in name or ":" in name):
                self._line = node.line
                raise FieldError("This is not of the form `name: value`.", "Put a colon and a space after the name.")
        return self._redact(nodes)

    def _members(self, section: Node, content: str) -> dict[str, Node]:
        """Ansible also takes a single name in place of a mapping."""
        if isinstance(section.value, str) and section.value and " " not in section.value:
            return {str(section.value): Node(section.line, None)}
        return self._mapping(section, content)

    def _mapping(self, node: Node, content: str) -> dict[str, Node]:
        self._line = node.line
        if node.value and not isinstance(node.value, dict):
            message = f"Expected a mapping of {content}, found {kind_of(node.value)}."
            raise FieldError(message, "Put each on a line of its own as `name:`, with no `-` before it.")
        return node.value if isinstance(node.value, dict) else {}

    def _group(self, name: str) -> str:
        if not re.fullmatch(_NAME, name):
            raise FieldError("This is not a valid group name.", "Use letters, digits and - _ . only.")
        self._group_lines[name] = self._line
        return name

    def _hosts(self, pattern: str) -> str:
        self._memberships += (size := count_hosts(pattern))
        if size > MAX_HOSTS:
            raise FieldError(*TOO_MANY_HOSTS)
        if self._memberships > _MAX_MEMBERSHIPS:
            raise FieldError(f"The groups list more than {_MAX_MEMBERSHIPS:,} hosts in all.", "Split the inventory.")
        return pattern

    def _redact(self, nodes: dict[str, Node]) -> dict[str, str | int]:
        """Variables that the importer does not know are dropped, or Ansible would repeat each for every host."""
        redacted: dict[str, str | int] = {}
        for name, node in nodes.items():
            value = Value(node, self._file, self.findings, (name,), is_optional=name in variables.OPTIONAL)
            if name == "ansible_group_priority":
                redacted[name] = value.read(WholeNumber(0, 999_999_999)) or 0
            elif name in variables.KNOWN:
                redacted[name] = placeholder = f"placeholder{len(self.placeholders)}"
                self.placeholders[placeholder] = value
            else:
                self.unknown.setdefault(name, value)
        return redacted


def count_hosts(pattern: str) -> int:
    """How many hosts Ansible will make of a name with ranges."""
    if len(pattern) > 253 or not re.fullmatch(f"{_HOSTS}|{_IPV6}", pattern):
        remedy = "Write one such as node1, node1:2222 or node[01:10], with a space before any variable."
        raise FieldError("This is not a host's name or range.", remedy)
    count = 1
    for first, last, first_letter, last_letter, step in re.findall(_RANGE, pattern):
        start, end = (int(first or 0), int(last)) if last else map(ascii_letters.index, (first_letter, last_letter))
        if end < start:
            raise FieldError("This range contains no host.", "Write the lower end first.")
        count *= (end - start) // int(step or 1) + 1
    return count


def _without_comment(written: str) -> str:
    return re.split(r"(?:^|\s)[#;]", written, maxsplit=1)[0].strip()


def _ini_value(written: str, line: int) -> Node:
    """Ansible reads a value as a Python literal if it can. Numbers keep their spelling here."""
    if written.startswith(("'", '"', "[", "{")):
        ignored = suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError)
        with ignored, warnings.catch_warnings(action="ignore"):
            return _tree(ast.literal_eval(written), line)
    plain = _without_comment(written)
    return Node(line, None if plain == "None" else Unquoted(plain))


def _tree(literal: object, line: int) -> Node:
    if isinstance(literal, dict):
        return Node(line, {str(key): _tree(item, line) for key, item in literal.items()})
    if isinstance(literal, list | tuple):
        return Node(line, [_tree(item, line) for item in literal])
    return Node(line, None if literal is None else str(literal))
