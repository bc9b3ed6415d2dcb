"""From an inventory's variables to the settings of the whole cluster."""

from keelwright.importers import syntax
from keelwright.importers.ansible import addons, company, components, network, variables
from keelwright.importers.ansible.shared import Shared
from keelwright.importers.outline import Outline
from keelwright.model.spec.syntax import values
from keelwright.model.spec.syntax.scalars import WholeNumber, boolean, text


def put(outline: Outline, shared: Shared) -> None:
    if version := shared.find(*variables.VERSION):
        outline.put_version(version)
    outline.put("kubernetes.apiServer.port", shared.read(variables.API_PORT, values.port))
    network.put(outline, shared)
    _name_and_domain(outline, shared)
    components.put(outline, shared)
    _endpoint(outline, shared)
    company.put(outline, shared)
    addons.put(outline, shared)
    for name, field in variables.DEPENDENCIES.items():
        outline.put(f"artifacts.versions.{field}", shared.read(name, syntax.plain_version))
    outline.put("pki.leafLifetime", shared.read("kube_cert_validity_period", values.leaf_lifetime))
    outline.put("upgrade.drainTimeoutSeconds", shared.read("drain_timeout", _seconds))


def _seconds(value: object) -> int:
    return WholeNumber(1, 86400)(text(value).removesuffix("s"))


def _name_and_domain(outline: Outline, shared: Shared) -> None:
    """To Kubespray and kubernetes/contrib, `cluster_name` is the default of the DNS domain."""
    domain = shared.read(variables.DNS_DOMAIN, values.dns_name)
    if (value := shared.find(*variables.CLUSTER_NAME)) and (name := value.read(text)):
        if syntax.is_cluster_name(name):
            outline.put("name", name)
        elif "." in name and domain is None:
            domain = value.read(values.dns_name)
            outline.findings.assumed.append(f"{value} is the DNS domain.")
        elif name != domain:
            value.leave_out("a cluster's name is a DNS label of at most 32 characters")
    outline.put("network.dnsDomain", domain)


def _endpoint(outline: Outline, shared: Shared) -> None:
    listed = shared.find(*variables.CERTIFICATE_NAMES)
    names = syntax.certificate_names(listed) if listed else []
    name = shared.read(variables.BALANCER_NAME, values.dns_name)
    found, mode = (None, "vip") if outline.choices.endpoint else _main_endpoint(outline, shared, name)
    outline.put_endpoint(found, mode, [name, *names] if name else names)
    if outline.get("endpoint.mode") == "vip":
        outline.put("endpoint.interface", shared.read(variables.VIP_INTERFACE, values.interface))


def _main_endpoint(outline: Outline, shared: Shared, name: str | None) -> tuple[tuple[str, int | None] | None, str]:
    balancer = shared.find(*variables.BALANCER)
    written = balancer["port"] if balancer else shared.find(*variables.BALANCER_PORT)
    port = (written and written.read(values.port)) or outline.get("kubernetes.apiServer.port")
    # kube-vip may be there for Services alone.
    has_vip = all(shared.read(switch, boolean) is not False for switch in variables.VIP_SWITCHES)
    if has_vip and (vip := shared.read(variables.VIP, syntax.address)):
        return (vip, port), "vip"
    if balancer and (address := balancer["address"].read(values.address_or_name) or name):
        return (address, port), "external"
    if found := shared.read(variables.BALANCER_ADDRESS, syntax.host_and_port):
        return (found[0], found[1] or port), "external"
    return None, "external"
