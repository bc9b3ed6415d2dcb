"""Rules for presets: their own fields, and what they need from the rest of the file."""

from collections.abc import Iterator, Mapping
from ipaddress import IPv4Network, ip_address, ip_network
from typing import Any

from pydantic import ValidationError

from keelwright.config.draft import Draft, Mistake
from keelwright.model.catalog.presets import NAMESPACES, releases_of
from keelwright.model.spec.addons import Addon, addon_name, addons_in
from keelwright.model.spec.cluster import ClusterSpec
from keelwright.model.spec.presets import VALUES, Address, bounds_of
from keelwright.model.spec.syntax.scalars import FieldError, json_value, nearest, text
from keelwright.render.addons.presets.copies import is_chart_of
from keelwright.render.addons.presets.expansion import DEFAULT_GROUP, pools_name
from keelwright.render.objects.dns import forbids_host_access

_OF_CHARTS = ("valuesFiles", "hooks", "test")


def check(file: Draft, spec: ClusterSpec | None) -> Iterator[Mistake]:
    """`spec` is None if some field is not valid. The rules that need it then wait until that is fixed."""
    items = [item for group in file["addons"].items() for item in group["items"].items()]
    for group in file["addons"].items():
        if group["name"].written == DEFAULT_GROUP:
            yield group["name"].mistake("Keelwright keeps this name for its default add-ons.", "Choose another.")
    seen: set[str] = set()
    for item in items:
        if item["preset"].absent:
            for field in (item[name] for name in ("version", "enabled", "addressPools") if item[name].given):
                yield field.mistake("Only a preset takes this field.", "Remove it.")
        elif (preset := item["preset"].read(text)) in NAMESPACES and preset:
            if preset in seen:
                yield item["preset"].mistake("Another add-on has this preset.", "Keep one of them.")
            seen.add(preset)
            yield from _own_fields(item, preset)
    for item, addon in zip(items, addons_in(spec.addons), strict=True) if spec else ():
        if spec and addon.preset and addon.enabled:
            yield from _in_cluster(file, item, addon, spec)


def _own_fields(item: Draft, preset: str) -> Iterator[Mistake]:
    for field in (item[name] for name in ("chart", "manifests") if item[name].given):
        yield field.mistake("A preset brings its own objects.", "Remove this field or `preset`.", item["preset"])
    if (version := item["version"].read(text)) and version not in releases_of(preset):
        remedy = f"Choose from {', '.join(releases_of(preset))}. For any other release, use `chart` or `manifests`."
        yield item["version"].mistake(f"This Keelwright does not know that release of {preset}.", remedy)
    if preset != "metallb" and item["addressPools"].given:
        yield item["addressPools"].mistake("Only the preset metallb takes this field.", "Remove it.")
    if preset in VALUES:
        for field in (item[name] for name in _OF_CHARTS if item[name].given):
            yield field.mistake(f"The preset {preset} is not a chart, and does not take this field.", "Remove it.")
        if isinstance(values := item["values"].read(json_value), dict):
            yield from _values(item["values"], preset, values)


def _values(field: Draft, preset: str, values: Mapping[str, Any]) -> Iterator[Mistake]:
    model = VALUES[preset]
    names = [each.alias or name for name, each in model.model_fields.items()]
    try:
        model.model_validate(values)
    except ValidationError as error:
        for detail in error.errors():
            name, at = str(detail["loc"][0]), (*field.at, *detail["loc"][:1])
            if name not in names:
                meant = nearest(name, names, 0.7)
                remedy = f"Did you mean `{meant}`?" if meant else f"Its values are: {', '.join(names)}."
                yield Mistake(at, f"The preset {preset} has no such value.", remedy)
            elif isinstance(cause := detail.get("ctx", {}).get("error"), FieldError):
                yield Mistake(at, f"{name}: {cause.message}", cause.remedy)
            else:
                message = "Expected a list" if detail["type"] == "tuple_type" else detail["msg"]
                yield Mistake(at, f"{name}: {message}.", "`keelwright schema` shows what is allowed.")


def _in_cluster(file: Draft, item: Draft, addon: Addon, spec: ClusterSpec) -> Iterator[Mistake]:
    assert addon.preset
    release = releases_of(addon.preset).get(addon.version or "")
    if release and not release.suits(spec.kubernetes.version):
        message = f"The preset {addon.preset} has {release.version} only from Kubernetes {release.kubernetes} on."
        yield item["version"].mistake(
            message, "Remove `version`, or upgrade Kubernetes first.", file["kubernetes"]["version"]
        )
    for other in addons_in(spec.addons):
        if other.chart and is_chart_of(addon.preset, other.chart.name):
            message = f"The add-on {other.name} installs your own copy of this."
            yield item["preset"].mistake(message, "Keep one of them.")
    if addon.preset != "metrics-server" and addon.namespace == "kube-system" and forbids_host_access(spec):
        yield item["preset"].mistake(
            f"The Pod Security default of the API server would reject the pods of {addon.preset} in kube-system.",
            "Give it a `namespace` of its own, which Keelwright creates as privileged, or exempt kube-system.",
        )
    if addon.preset == "cilium":
        yield from _cilium(file, item, addon, spec)
        return
    if spec.network.cni == "builtin" and not spec.kubernetes.proxy.serves_services and addon.preset == "metallb":
        yield item["preset"].mistake(
            "Without kube-proxy, nothing would forward a Service's traffic.",
            "Turn it on.",
            file["kubernetes"]["proxy"]["enabled"],
        )
    if not _follows_the_network(addon, spec):
        yield item["preset"].mistake(
            "Its pods need the pod network, which would not be there yet.",
            "Put it into a later group than cilium, or after it in a `sequenced` group.",
        )
    if addon.preset == "metallb":
        yield from _metallb(item, addon, spec)


def _follows_the_network(addon: Addon, spec: ClusterSpec) -> bool:
    """Beside Cilium in a parallel group, it only waits longer."""
    has_passed = False
    for group in spec.addons:
        for each in group.items:
            if each.preset == "cilium" and each.enabled:
                return not has_passed
            has_passed |= group.sequenced and each is addon
        has_passed |= any(each is addon for each in group.items)
    return True


def _cilium(file: Draft, item: Draft, addon: Addon, spec: ClusterSpec) -> Iterator[Mistake]:
    values, own = item["values"], Draft(dict(addon.values))
    if spec.network.cni != "none":
        yield item["preset"].mistake(
            "Cilium cannot run beside the built-in pod network.", "Set `network.cni: none`.", file["network"]["cni"]
        )
    if not spec.kubernetes.proxy.enabled:
        if own["kubeProxyReplacement"].read(text) not in (None, "true"):
            yield values["kubeProxyReplacement"].mistake(
                "With kube-proxy off too, nothing would serve Services.",
                "Remove kubeProxyReplacement, or set `kubernetes.proxy.enabled: true`.",
            )
        if own["k8sServiceHost"].written in ("", spec.network.service_address(1)):
            yield values["k8sServiceHost"].mistake(
                "Without kube-proxy, Cilium cannot reach the API through its Service.",
                "Remove k8sServiceHost. Cilium then uses the balancer on its node.",
            )
    if own["k8sServiceHost"].given and own["k8sServicePort"].absent:
        yield values["k8sServiceHost"].mistake(
            "The default k8sServicePort is that of each node's own balancer.", "Give both values, or neither."
        )
    if own["ipam"]["mode"].written == "cluster-pool":
        listed = own["ipam"]["operator"]["clusterPoolIPv4PodCIDRList"]
        ranges = [each.written for each in listed.items()] or [listed.written]
        if not all(_lies_in(each, spec.network.pods) for each in ranges):
            yield values["ipam"].mistake(
                f"Cilium would give pods addresses outside the pod range {spec.network.pods}.",
                f"Remove ipam.mode, or set ipam.operator.clusterPoolIPv4PodCIDRList to [{spec.network.pods}].",
            )


def _lies_in(written: object, pods: IPv4Network) -> bool:
    try:
        return IPv4Network(str(written)).subnet_of(pods)
    except ValueError:
        return False


def _metallb(item: Draft, addon: Addon, spec: ClusterSpec) -> Iterator[Mistake]:
    if not addon.address_pools:
        yield item["preset"].mistake(
            "MetalLB has no addresses to give to Services.",
            "Add unused addresses of the nodes' subnet, as in `addressPools: [{addresses: [192.0.2.50-192.0.2.59]}]`.",
        )
    own_name = pools_name(addon.name)
    if Draft(own_name).read(addon_name) is None or any(each.name == own_name for each in addons_in(spec.addons)):
        message = f"Its pools become the add-on {own_name}, and that name is taken or too long."
        yield item["preset"].mistake(message, "Give it another `name`.")
    taken, names = list(_taken(spec)), set[str]()
    for field, pool in zip(item["addressPools"].items(), addon.address_pools, strict=True):
        if pool.name in names:
            yield field.mistake(f"Another pool is named {pool.name}.", "Give each pool a `name` of its own.")
        names.add(pool.name)
        if pool.advertise == "l2" and spec.provider.is_cloud:
            message = "A cloud's network ignores the ARP answers that MetalLB announces addresses with."
            yield field.mistake(
                message, "Use the cloud's load balancers, or `advertise: none` with routes of your own."
            )
        for place, written in zip(field["addresses"].items(), pool.addresses, strict=True):
            first, last = bounds_of(written)
            if first.version == 6 and not spec.network.is_dual_stack:
                yield place.mistake("Services have no IPv6 addresses in this cluster.", "Remove this range.")
            for owner, low, high in taken:
                if low.version == first.version and int(low) <= int(last) and int(first) <= int(high):
                    yield place.mistake(f"This overlaps {owner}.", "Give MetalLB addresses that nothing else uses.")
                    break
            taken.append((f"the range {written} of the pool {pool.name}", first, last))


def _taken(spec: ClusterSpec) -> Iterator[tuple[str, Address, Address]]:
    for host in spec.sorted_hosts:
        for each in host.addresses.texts:
            yield f"the address {each} of {host.name}", ip_address(each), ip_address(each)
    for each in spec.endpoint.addresses.texts if spec.endpoint and spec.vip else ():
        yield f"the VIP {each}", ip_address(each), ip_address(each)
    for purpose, ranges in (("pod", spec.network.pod_ranges), ("Service", spec.network.service_ranges)):
        for each in ranges.texts:
            yield f"the {purpose} range {each}", ip_network(each)[0], ip_network(each)[-1]
