"""The stand-ins that Ansible gets for the values of variables."""

from keelwright.config.yaml_tree import Node
from keelwright.importers.ansible import variables
from keelwright.importers.findings import Findings
from keelwright.importers.value import Value
from keelwright.model.spec.syntax.scalars import whole_number

_PRIORITY = "ansible_group_priority"


class Tickets:
    def __init__(self, findings: Findings) -> None:
        self.values: dict[str, Value] = {}
        self.unknown: dict[str, Value] = {}
        self._findings = findings

    def exchange(self, file: str, written: dict[str, Node]) -> dict[str, str | int]:
        """Variables that mean nothing here are dropped, or Ansible would repeat each of them for every host."""
        given: dict[str, str | int] = {}
        for name, node in written.items():
            value = Value(node, file, self._findings, (name,))
            if name == _PRIORITY:
                given[name] = value.read(lambda number: whole_number(number, 0, 999_999_999)) or 0
            elif name in variables.KNOWN:
                given[name] = ticket = f"ticket{len(self.values)}"
                self.values[ticket] = value
            else:
                self.unknown.setdefault(name, value)
        return given
