"""From an inventory's variables to the ranges, the pod network and DNS."""

from collections.abc import Callable

from keelwright.importers import syntax
from keelwright.importers.ansible import variables
from keelwright.importers.ansible.shared import Shared
from keelwright.importers.kubeadm.flags import may_be_secret
from keelwright.importers.outline import Outline
from keelwright.model.spec import dns
from keelwright.model.spec.syntax import values
from keelwright.model.spec.syntax.scalars import FieldError, WholeNumber, boolean, one_line, text

# Kubespray's own, for an inventory that turns IPv6 on and names no range.
_IPV6_RANGES = {"pods": "fd85:ee78:d8a6:8607::1:0/112", "services": "fd85:ee78:d8a6:8607::1000/116"}
_INSTALLED_BY_THE_USER = ("cni", "none", "custom_cni")


def put(outline: Outline, shared: Shared) -> None:
    _ranges(outline, shared)
    _pod_network(outline, shared)
    _dns(outline, shared)


def _ranges(outline: Outline, shared: Shared) -> None:
    has_ipv6 = shared.read(variables.DUAL_STACK, boolean)
    for field, names in (("pods", variables.PODS), ("services", variables.SERVICES)):
        if value := shared.find(*names):
            outline.put_range(field, value)
        if outline.get(f"network.{field}") is None:
            outline.findings.assumed.append(f"network.{field} has Keelwright's default, not the playbooks'.")
        if has_ipv6:
            written = shared.read(f"{names[0]}_ipv6", syntax.ipv6_range)
            outline.ipv6_ranges.setdefault(field, written or _IPV6_RANGES[field])
    outline.put("network.nodePrefix", shared.read(variables.NODE_PREFIX, values.node_prefix))


def _pod_network(outline: Outline, shared: Shared) -> None:
    value = shared.find(*variables.POD_NETWORK)
    # Calico is Kubespray's default.
    plugin = ((value and value.read(one_line)) or "calico").lower()
    replaces = variables.PROXY_REPLACEMENTS.get(plugin)
    if shared.is_on("kube_proxy_remove") or (replaces and shared.read(replaces, _is_on_or_strict)):
        outline.put("kubernetes.proxy.enabled", False)
    elif value and plugin not in ("cilium", *_INSTALLED_BY_THE_USER):
        value.leave_out("the built-in pod network is used. To install this one yourself, set `network.cni: none`")
    if plugin == "cilium":
        outline.put("network.cni", "none")
        outline.add_preset({"preset": "cilium"})
        outline.findings.assumed.append("Cilium is the preset, with its own release and values.")
    elif plugin in _INSTALLED_BY_THE_USER:
        outline.put("network.cni", "none")
        outline.findings.assumed.append("You install the pod network, for example as one of the `addons`.")
    if shared.read("enable_network_policy", boolean) is False:
        outline.put("network.policy", "ignore")
    outline.put("network.mtu", shared.read(variables.MTU, WholeNumber(576, 65535)))


def _is_on_or_strict(value: object) -> bool:
    return text(value) not in ("partial", "probe", "disabled") and (text(value) == "strict" or boolean(value))


def _dns(outline: Outline, shared: Shared) -> None:
    if (mode := shared.read("dns_mode", one_line)) in ("none", "manual"):
        outline.put("network.dns.enabled", False)
        if mode == "manual" and (servers := shared.read("manual_dns_server", one_line)):
            outline.put("kubernetes.kubelet.config.clusterDNS", [each.strip() for each in servers.split(",")])
        return
    outline.put("network.dns.replicas", shared.read(variables.DNS_REPLICAS, WholeNumber(1, 1000)))
    upstreams = (item.read(dns.server) for item in shared.items("upstream_dns_servers"))
    outline.put("network.dns.upstreams", list(dict.fromkeys(filter(None, upstreams))))
    zones: dict[str, list[str]] = {}
    # Pods ask the node's cache first, so its zones win.
    for block in (*shared.items("coredns_external_zones"), *shared.items("nodelocaldns_external_zones")):
        forwarded = list(dict.fromkeys(filter(None, (item.read(dns.server) for item in block["nameservers"].items()))))
        for item in block["zones"].items() if forwarded else ():
            if zone := item.read(lambda written: dns.zone(text(written).partition(":")[0])):
                zones[zone] = forwarded
        block["rewrite"].leave_out("put such rules into network.dns.extraServers")
    outline.put("network.dns.zones", zones)
    outline.put("network.dns.hosts", shared.read("dns_etchosts", _hosts))
    texts = (shared.read(name, _without_secret(dns.plugins_text)) for name in variables.COREFILE)
    outline.put("network.dns.extraPlugins", "".join(f"{each}\n" for each in texts if each) or None)


def _hosts(value: object) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for address, *names in filter(None, (line.partition("#")[0].split() for line in text(value).splitlines())):
        for name in names:
            addresses = found.setdefault(dns.host_name(name), [])
            addresses += [] if dns.host_address(address) in addresses else [dns.host_address(address)]
    return found


def _without_secret(read: Callable[[object], str]) -> Callable[[object], str]:
    def checked(value: object) -> str:
        if may_be_secret(text(value), text(value)):
            raise FieldError("It may hold a secret.", "Put it into network.dns.extraPlugins.")
        return read(value)

    return checked
