"""The variables that hold for the whole cluster."""

from collections.abc import Callable
from typing import TypeVar

from keelwright.importers.ansible import variables
from keelwright.importers.ansible.inventory import Inventory
from keelwright.importers.ansible.roles import Roles
from keelwright.importers.source import Value
from keelwright.model.spec.cluster import Role
from keelwright.model.spec.syntax.scalars import boolean, one_line

T = TypeVar("T")


class Shared:
    """They come from the control-plane nodes, or else from the other hosts and from kubeasz's load balancers."""

    def __init__(self, inventory: Inventory, roles: Roles) -> None:
        self._control_planes = [host for host in inventory if Role.CONTROL_PLANE in roles.get(host.name, ())]
        self._members = [host for host in inventory if Role.ETCD in roles.get(host.name, ())]
        self._nodes = [host for host in inventory if host.name in roles]
        self._balancers = [host for host in inventory if "ex_lb" in host.groups]

    def find(self, *names: str) -> Value | None:
        assert variables.KNOWN.issuperset(names), "Ansible is shown only the variables that are known"
        hosts = self._control_planes + (self._balancers if names[0].startswith("EX_") else [])
        if names[0].startswith("etcd_"):
            hosts = self._members or hosts
        found = list(dict.fromkeys(value for host in hosts if (value := host.find(names))))
        for other in found[1:]:
            other.ignore()
            if other.node.plain() != found[0].node.plain():
                other.refuse(f"This differs from {found[0]}, but a cluster has only one.", "Make the two the same.")
        return found[0] if found else None

    def find_on_any_node(self, name: str) -> Value | None:
        """For what nodes use, and so may be set for the workers alone. The cluster file has one value for all."""
        first = self.find(name)
        for value in dict.fromkeys(value for host in self._nodes if (value := host.find((name,)))):
            first = first or value
            if value.node.plain() != first.node.plain():
                value.leave_out(f"it differs from {first}, and a cluster has only one")
        return first

    def read(self, names: str | tuple[str, ...], read: Callable[[object], T]) -> T | None:
        return value.read(read) if (value := self.find(*([names] if isinstance(names, str) else names))) else None

    def is_on(self, name: str) -> bool:
        return bool(self.read(name, boolean))

    def items(self, name: str) -> list[Value]:
        return value.items() if (value := self.find(name)) else []

    def lines(self, name: str) -> list[str]:
        return [line for item in self.items(name) if (line := item.read(one_line))]
