"""An INI inventory with tickets for its values, line for line."""

import ast
import re
import shlex
import warnings

from keelwright.config import yaml_errors
from keelwright.config.yaml_tree import Node
from keelwright.importers.ansible import variables
from keelwright.importers.ansible.census import Census
from keelwright.importers.ansible.tickets import Tickets
from keelwright.importers.findings import nearest, refusal
from keelwright.model.spec.syntax.scalars import FieldError, Unquoted

LONGEST_LINE = 65_536

_SECTION = re.compile(r"\[([^:\]\s]+)(?::(\w+))?\]\s*([#;].*)?")
_VARIABLE = re.compile(r"[-\w.]+")
_QUOTING = re.compile(r"""['"\\#]""")


def copy(file: str, text: str, census: Census, tickets: Tickets) -> str:
    copier, lines = _Copier(file, census, tickets), []
    for number, line in enumerate(text.split("\n"), 1):
        try:
            lines.append(copier.line(line.strip(" \t"), number))
        except FieldError as error:
            raise refusal(file, number, error.message, error.remedy) from None
    for group, number in copier.mentioned.items():
        if group not in census.groups:
            meant = nearest(group, sorted(census.groups))
            remedy = f"Did you mean `{meant}`?" if meant else "Add its section, which may be empty."
            raise refusal(file, number, "This group has no section of hosts or children.", remedy)
    return "\n".join(lines)


class _Copier:
    def __init__(self, file: str, census: Census, tickets: Tickets) -> None:
        self.mentioned: dict[str, int] = {}
        self._file = file
        self._census = census
        self._tickets = tickets
        self._group, self._kind = "ungrouped", "hosts"

    def line(self, line: str, number: int) -> str:
        if not line.strip() or line.lstrip().startswith(("#", ";")):
            return ""
        if len(line) > LONGEST_LINE:
            raise FieldError(f"This line has more than {LONGEST_LINE:,} characters.", "Move its values to host_vars.")
        if line.startswith("```"):
            raise FieldError("This line is a Markdown code fence.", "Remove both fences.")
        if yaml_errors.ODD_SPACE.search(line.partition("#")[0]):
            raise FieldError(*yaml_errors.ODD_SPACE_CAUSE)
        if line.startswith("[") and (self._kind != "hosts" or not re.match(r"\[[\w:]*:[\w:]*\][-\w.:]", line)):
            return self._section(line, number)
        if self._kind == "vars":
            return self._variable(line, number)
        if self._kind == "children":
            child = _without_comment(line)
            self._census.add_child(self._group, child, self._file, number)
            self.mentioned.setdefault(child, number)
            return child
        return self._hosts(line, number)

    def _section(self, line: str, number: int) -> str:
        match = _SECTION.fullmatch(line)
        if not match or match[2] not in (None, "hosts", "vars", "children"):
            remedy = "Write [group], [group:vars] or [group:children], without spaces."
            raise FieldError("This is not the heading of a section.", remedy)
        self._group, self._kind = match[1], match[2] or "hosts"
        if self._kind == "vars":
            self._census.mention_group(self._group)
            self.mentioned.setdefault(self._group, number)
        else:
            self._census.add_group(self._group)
        return f"[{self._group}:{self._kind}]"

    def _variable(self, line: str, number: int) -> str:
        name, equals, written = (part.strip() for part in line.partition("="))
        if not equals or not _VARIABLE.fullmatch(name):
            raise FieldError("This line is not of the form `name=value`.", "Only variables go under [group:vars].")
        setting = {name: _node(name, written, number)}
        self._census.add_settings(f"group {self._group}", self._file, setting)
        return "".join(self._assignments(setting))

    def _hosts(self, line: str, number: int) -> str:
        try:
            pattern, *words = shlex.split(line, comments=True) if _QUOTING.search(line) else line.split()
        except ValueError:
            raise FieldError("A quote is never closed, or a backslash ends the line.", "Close or remove it.") from None
        if "=" in pattern:
            raise FieldError("A variable stands in the place of a host.", "Put it after a host, or under [group:vars].")
        settings: dict[str, Node] = {}
        for word in words:
            name, equals, written = word.partition("=")
            if not equals or not _VARIABLE.fullmatch(name):
                remedy = "Put no space around `=`, quote a value with spaces, and begin a comment with `#`."
                raise FieldError("What follows the host is not of the form `name=value`.", remedy)
            if name in settings and name in variables.KNOWN:
                raise FieldError(f"Duplicate variable: `{name}` is on this line twice.", "Keep one of the two.")
            settings[name] = _node(name, written, number)
        self._census.add_hosts(pattern, self._file, settings)
        return " ".join([pattern, *self._assignments(settings)])

    def _assignments(self, settings: dict[str, Node]) -> list[str]:
        return [f"{name}={ticket}" for name, ticket in self._tickets.exchange(self._file, settings).items()]


def _without_comment(written: str) -> str:
    return re.split(r"(?:^|\s)[#;]", written, maxsplit=1)[0].strip()


def _node(name: str, written: str, line: int) -> Node:
    """Ansible reads a value as a Python literal if it can. Numbers keep their spelling here."""
    if name in variables.KNOWN and re.match("[\u2018\u201c\u201e]", written):
        raise FieldError(
            "These are typographic quotes, which Ansible takes for part of the value.", "Use straight ones."
        )
    if name in variables.KNOWN and written.startswith(("'", '"', "[", "{")):
        try:
            with warnings.catch_warnings(action="ignore"):
                return _tree(ast.literal_eval(written), line)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            pass
    plain = _without_comment(written)
    return Node(line, None if plain == "None" else Unquoted(plain))


def _tree(literal: object, line: int) -> Node:
    if isinstance(literal, dict):
        return Node(line, {str(key): _tree(item, line) for key, item in literal.items()})
    if isinstance(literal, list | tuple):
        return Node(line, [_tree(item, line) for item in literal])
    return Node(line, None if literal is None else str(literal))
