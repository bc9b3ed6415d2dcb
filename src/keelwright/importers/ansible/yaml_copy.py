"""A YAML inventory with tickets for its values. What Ansible would skip with a warning is refused."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from keelwright.config.yaml_tree import Node
from keelwright.importers.ansible.census import Census
from keelwright.importers.ansible.tickets import Tickets
from keelwright.importers.findings import nearest, refusal
from keelwright.model.spec.syntax.scalars import FieldError, kind_of

_SECTIONS = ("hosts", "children", "vars")


def has_groups(tree: Node) -> bool:
    groups = tree.value.values() if isinstance(tree.value, dict) else ()
    return any(isinstance(group.value, dict) and group.value.keys() & _SECTIONS for group in groups)


def copy(file: str, tree: Node, census: Census, tickets: Tickets) -> dict[str, Any]:
    return _Copier(file, census, tickets).groups(tree, None)


def variables_in(file: str, tree: Node) -> dict[str, Node]:
    """`name:value` without a space is one word to YAML, so the variable would go unnoticed."""
    settings = _mapping(file, tree, "variables")
    for name, node in settings.items():
        if node.value is None and ("=" in name or ":" in name):
            raise refusal(file, node.line, "This is not of the form `name: value`.", "Put a colon and a space.")
    return settings


def _mapping(file: str, node: Node, content: str) -> dict[str, Node]:
    if node.value and not isinstance(node.value, dict):
        message = f"Expected a mapping of {content}, found {kind_of(node.value)}."
        raise refusal(file, node.line, message, "Put each on a line of its own as `name:`, with no `-` before it.")
    return node.value if isinstance(node.value, dict) else {}


class _Copier:
    def __init__(self, file: str, census: Census, tickets: Tickets) -> None:
        self._file = file
        self._census = census
        self._tickets = tickets

    def groups(self, section: Node, parent: str | None) -> dict[str, Any]:
        copied = {}
        for name, group in self._members(section, "groups").items():
            with self._at(group):
                if name in _SECTIONS:
                    raise FieldError(f"`{name}` stands in the place of a group.", "Indent it below its group.")
                self._census.add_group(name)
                if parent:
                    self._census.add_child(parent, name, self._file, group.line)
            sections = _mapping(self._file, group, "hosts, children and vars")
            copied[name] = {key: self._section(name, key, node) for key, node in sections.items()}
        return copied

    def _section(self, group: str, key: str, section: Node) -> dict[str, Any]:
        if key == "children":
            return self.groups(section, group)
        if key == "hosts":
            return {pattern: self._host(pattern, host) for pattern, host in self._members(section, "hosts").items()}
        with self._at(section):
            if key != "vars":
                meant = nearest(key, _SECTIONS, 0.7)
                remedy = f"Did you mean `{meant}`?" if meant else "Indent it below `hosts`, `children` or `vars`."
                raise FieldError(f"Unknown field in the group {group}.", remedy)
            settings = variables_in(self._file, section)
            self._census.add_settings(f"group {group}", self._file, settings)
        return self._tickets.exchange(self._file, settings)

    def _host(self, pattern: str, host: Node) -> dict[str, str | int]:
        settings = variables_in(self._file, host)
        with self._at(host):
            self._census.add_hosts(pattern, self._file, settings)
        return self._tickets.exchange(self._file, settings)

    def _members(self, section: Node, content: str) -> dict[str, Node]:
        """Ansible takes a single name for a mapping of one."""
        if isinstance(section.value, str) and section.value and " " not in section.value:
            return {str(section.value): Node(section.line, None)}
        return _mapping(self._file, section, content)

    @contextmanager
    def _at(self, node: Node) -> Iterator[None]:
        try:
            yield
        except FieldError as error:
            raise refusal(self._file, node.line, error.message, error.remedy) from None
