"""From an inventory's variables to the settings of the whole cluster."""

from collections.abc import Callable
from typing import TypeVar

from keelwright.importers import syntax
from keelwright.importers.ansible import variables
from keelwright.importers.ansible.inventory import Inventory
from keelwright.importers.outline import Outline
from keelwright.importers.source import Value
from keelwright.model.spec.cluster import Role
from keelwright.model.spec.syntax import values
from keelwright.model.spec.syntax.scalars import boolean, text

T = TypeVar("T")


class _Shared:
    """Cluster-wide variables. They come from the control-plane nodes and from kubeasz's load balancers."""

    def __init__(self, inventory: Inventory, roles: dict[str, set[Role]]) -> None:
        self._control_planes = [host for host in inventory if Role.CONTROL_PLANE in roles.get(host.name, ())]
        self._balancers = [host for host in inventory if "ex_lb" in host.groups]

    def find(self, names: tuple[str, ...]) -> Value | None:
        hosts = self._control_planes + (self._balancers if names[0].startswith("EX_") else [])
        found = list(dict.fromkeys(value for host in hosts if (value := host.find(names))))
        for other in found[1:]:
            if other.node.plain() != found[0].node.plain():
                other.refuse(f"This differs from {found[0]}, but a cluster has only one.", "Make the two the same.")
        return found[0] if found else None

    def read(self, names: tuple[str, ...], read: Callable[[object], T]) -> T | None:
        return value.read(read) if (value := self.find(names)) else None


def put(outline: Outline, inventory: Inventory, roles: dict[str, set[Role]]) -> None:
    shared = _Shared(inventory, roles)
    if outline.choices.kubernetes is None:
        outline.put("kubernetes.version", shared.read(variables.VERSION, syntax.release))
    outline.put("kubernetes.apiServer.port", shared.read(variables.API_PORT, values.port))
    for field, names in (("pods", variables.PODS), ("services", variables.SERVICES)):
        if value := shared.find(names):
            outline.put(f"network.{field}", syntax.ipv4_range(value))
        if outline.get(f"network.{field}") is None:
            outline.findings.assumed.append(f"network.{field} has Keelwright's default, not the playbooks'.")
    outline.put("network.nodePrefix", shared.read(variables.NODE_PREFIX, values.node_prefix))
    _name_and_domain(outline, shared)
    if plugin := shared.find(variables.POD_NETWORK):
        plugin.leave_out("the built-in network, which has no NetworkPolicy, is used. To bring yours, set `cni: none`")
    _endpoint(outline, shared)


def _name_and_domain(outline: Outline, shared: _Shared) -> None:
    """To Kubespray and kubernetes/contrib, `cluster_name` is the default of the DNS domain."""
    domain = shared.read(variables.DNS_DOMAIN, values.dns_name)
    if (value := shared.find(variables.CLUSTER_NAME)) and (name := value.read(text)):
        if syntax.is_cluster_name(name):
            outline.put("name", name)
        elif "." in name and domain is None:
            domain = value.read(values.dns_name)
            outline.findings.assumed.append(f"{value} is the DNS domain.")
        elif name != domain:
            value.leave_out("a cluster's name is a DNS label of at most 32 characters")
    outline.put("network.dnsDomain", domain)


def _endpoint(outline: Outline, shared: _Shared) -> None:
    listed = shared.find(variables.CERTIFICATE_NAMES)
    names = syntax.certificate_names(listed) if listed else []
    name = shared.read(variables.BALANCER_NAME, values.dns_name)
    found, mode = (None, "vip") if outline.choices.endpoint else _main_endpoint(outline, shared, name)
    outline.put_endpoint(found, mode, [name, *names] if name else names)


def _main_endpoint(outline: Outline, shared: _Shared, name: str | None) -> tuple[tuple[str, int | None] | None, str]:
    balancer = shared.find(variables.BALANCER)
    written = balancer["port"] if balancer else shared.find(variables.BALANCER_PORT)
    port = (written and written.read(values.port)) or outline.get("kubernetes.apiServer.port")
    if shared.read(variables.VIP_SWITCH, boolean) is not False and (vip := shared.read(variables.VIP, syntax.address)):
        return (vip, port), "vip"
    if balancer and (address := balancer["address"].read(values.address_or_name) or name):
        return (address, port), "external"
    if found := shared.read(variables.BALANCER_ADDRESS, syntax.host_and_port):
        return (found[0], found[1] or port), "external"
    return None, "external"
