"""Rules for addresses, ranges and ports, in IPv4 and in dual-stack clusters."""

from collections import Counter
from collections.abc import Iterator
from ipaddress import IPv4Address, IPv4Network, IPv6Address
from typing import NamedTuple

from keelwright.config.checks.hosts import ipv4_at, roles, title
from keelwright.config.draft import Draft, Mistake, overriding
from keelwright.model import dual_stack, ports
from keelwright.model.dual_stack import Ranges
from keelwright.model.spec.cluster import Network, Role
from keelwright.model.spec.syntax import values as syntax
from keelwright.model.spec.syntax.scalars import text

_DEFAULT = Network()
_SERVICE_PREFIXES = range(12, 29)

# `is_private` would also let in loopback, link-local and documentation addresses.
_PRIVATE = tuple(map(IPv4Network, ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16")))
_TAKEN_IN_LAB = {
    0: "the network's own address",
    1: "the lab's switch",
    2: "the workstation",
    255: "the broadcast address",
}
_V6_SERVICE_PREFIXES = range(108, 125)
_LONGEST_V6_NODE_PREFIX = 120


class _Claim(NamedTuple):
    """An address that a host or the VIP takes."""

    field: Draft
    owner: str
    address: IPv4Address


class _Range(NamedTuple):
    field: Draft
    purpose: str
    network: IPv4Network

    def __str__(self) -> str:
        return f"the {'default ' if self.field.absent else ''}{self.purpose} range {self.network}"


def check(file: Draft) -> Iterator[Mistake]:
    endpoint = file["endpoint"]
    mode = endpoint["mode"].read(text, "vip")
    claims = _host_claims(file)
    yield from _port_collision(file["kubernetes"]["apiServer"]["port"])
    if mode == "vip":
        yield from _port_collision(endpoint["port"])
        if vip := ipv4_at(endpoint["address"]):
            if holder := next((claim for claim in claims if claim.address == vip), None):
                yield endpoint["address"].mistake(
                    f"The VIP {vip} is also the address of {holder.owner}.",
                    "Give the VIP an unused address.",
                    holder.field,
                )
            claims.append(_Claim(endpoint["address"], "the VIP", vip))
    elif mode in ("external", "local"):
        if mode == "local":
            yield from _port_collision(endpoint["port"])
        for field in (endpoint["interface"], endpoint["routerId"]):
            if field.given:
                yield field.mistake(
                    f"With mode {mode} there is no VIP for this to apply to.", "Remove it.", endpoint["mode"]
                )
    yield from _policy(file)
    yield from _dual_stack(file)
    # A cluster that works with overlapping ranges can still be taken over.
    if file["takeover"].absent:
        yield from _ranges(file, claims)
    if file["provider"]["type"].read(text) == "lab":
        yield from _lab_addresses(claims)
        for owner in (file, *overriding(file)):
            if owner["ssh"]["host"].given:
                yield owner["ssh"]["host"].mistake(
                    "Lab hosts are reached at their addresses.", "Remove it.", file["provider"]["type"]
                )


def _policy(file: Draft) -> Iterator[Mistake]:
    policy = file["network"]["policy"]
    if policy.read(text) != "enforce":
        return
    if file["network"]["cni"].read(text) == "none":
        yield policy.mistake(
            "With `cni: none`, the pod network that you install enforces policies.",
            "Remove it.",
            file["network"]["cni"],
        )
    elif file["artifacts"]["source"].read(text) == "packages":
        remedy = "Write reject or ignore, or create the cluster with `source: upstream`."
        yield policy.mistake(
            "`source: packages` has no binary that enforces NetworkPolicy.", remedy, file["artifacts"]["source"]
        )


def _port_collision(field: Draft) -> Iterator[Mistake]:
    port = field.read(syntax.port)
    if port in ports.OWNERS:
        yield field.mistake(f"Port {port} is taken: {ports.OWNERS[port]}.", "Choose another, such as 6443.")


def range_mistakes(file: Draft) -> list[Mistake]:
    """The overlaps that `check` allows in a cluster that is taken over."""
    return list(_ranges(file, _host_claims(file)))


def _host_claims(file: Draft) -> list[_Claim]:
    hosts = file["hosts"].items()
    return [_Claim(host["address"], title(host), address) for host in hosts if (address := ipv4_at(host["address"]))]


def _ranges(file: Draft, claims: list[_Claim]) -> Iterator[Mistake]:
    pods = _range(file["network"]["pods"], "pod", _DEFAULT.pods)
    services = _range(file["network"]["services"], "service", _DEFAULT.services)
    if pods and services and pods.network.overlaps(services.network):
        field = services.field if services.field.given else pods.field
        yield field.mistake(f"There is an overlap of {pods} and {services}.", "Move one of them.", pods.field)
    if pods:
        yield from _addresses_inside(pods, claims)
        yield from _room_for_nodes(file, pods)
    if services:
        yield from _addresses_inside(services, claims)
        if services.network.prefixlen not in _SERVICE_PREFIXES:
            size = "large" if services.network.prefixlen < _SERVICE_PREFIXES[0] else "small"
            yield services.field.mistake(
                f"The service range {services.network} is too {size}.",
                "Use a prefix length from /12 to /28, which holds 16 addresses.",
            )


def _range(field: Draft, purpose: str, default: IPv4Network) -> _Range | None:
    network = field.read(lambda written: dual_stack.ranges(written).v4, default)
    return _Range(field, purpose, network) if network else None


def _addresses_inside(span: _Range, claims: list[_Claim]) -> Iterator[Mistake]:
    """One mistake for each range, because moving the range fixes it for every host."""
    inside = [claim for claim in claims if claim.address in span.network]
    if not inside:
        return
    named = [f"{claim.owner} ({claim.address})" for claim in inside[:5]]
    more = f" and {len(inside) - len(named)} more" if len(inside) > len(named) else ""
    field = span.field if span.field.given else inside[0].field
    yield field.mistake(
        f"There is an overlap of {span} with {', '.join(named)}{more}.",
        f"Set network.{span.field.at[-1]} to a range that your machines do not use.",
        *(claim.field for claim in inside[:5]),
    )


def _room_for_nodes(file: Draft, pods: _Range) -> Iterator[Mistake]:
    prefix_field = file["network"]["nodePrefix"]
    prefix = prefix_field.read(syntax.node_prefix, _DEFAULT.node_prefix)
    if prefix is None:
        return
    nodes = sum(roles(host) not in (None, {Role.ETCD}) for host in file["hosts"].items())
    subnets = pods.network.num_addresses >> (32 - prefix)
    if subnets < nodes:
        field = next((field for field in (pods.field, prefix_field) if field.given), file["hosts"])
        yield field.mistake(
            f"Each node needs a /{prefix}, but {pods} has room for {subnets} of {nodes}.",
            "Widen network.pods, or raise network.nodePrefix.",
            prefix_field,
        )


def _lab_addresses(claims: list[_Claim]) -> Iterator[Mistake]:
    private = [claim for claim in claims if any(claim.address in network for network in _PRIVATE)]
    subnets = Counter(IPv4Network((claim.address, 24), strict=False) for claim in private)
    # The majority decides which subnet is the lab's, so that the order of the hosts does not matter.
    lab = max(sorted(subnets), key=subnets.__getitem__, default=None)
    for field, _, address in claims:
        if lab is None:
            remedy = f"Use one /24 inside {', '.join(map(str, _PRIVATE))}."
            yield field.mistake(f"The lab needs private addresses, and {address} is not one.", remedy)
        elif address not in lab:
            remedy = "Put all hosts and the VIP in one private /24."
            yield field.mistake(f"{address} is outside the lab's network {lab}.", remedy)
        elif taken_by := _TAKEN_IN_LAB.get(address.packed[-1]):
            yield field.mistake(f"{address} is {taken_by}.", "Use an address from .3 to .254.")


def _dual_stack(file: Draft) -> Iterator[Mistake]:
    network = file["network"]
    pods = network["pods"].read(dual_stack.ranges, _DEFAULT.pod_ranges)
    services = network["services"].read(dual_stack.ranges, _DEFAULT.service_ranges)
    has_vip = file["endpoint"]["mode"].read(text, "vip") == "vip" and _v6_at(file["endpoint"]["address"]) is not None
    for host in file["hosts"].items():
        held = roles(host) or set()
        is_needed = (pods and pods.v6 and services and services.v6 and held - {Role.ETCD}) or (
            has_vip and Role.CONTROL_PLANE in held
        )
        pair = host["address"].read(dual_stack.addresses)
        if is_needed and pair and not pair.v6:
            message = f"The cluster is dual-stack, and {title(host)} has no IPv6 address."
            yield host["address"].mistake(message, "Write both, as in [192.0.2.11, 2001:db8::11].")
    yield from _v6_claims(file, [each for each in (pods, services) if each], with_vip=has_vip)
    if pods and services and (pods.v6 or services.v6):
        yield from _v6_ranges(network, pods, services)


def _v6_at(field: Draft) -> IPv6Address | None:
    return field.read(lambda written: dual_stack.addresses(written).v6)


def _v6_claims(file: Draft, ranges: list[Ranges], *, with_vip: bool) -> Iterator[Mistake]:
    claims = [(host["address"], title(host)) for host in file["hosts"].items()]
    owners: dict[IPv6Address, tuple[Draft, str]] = {}
    is_lab = file["provider"]["type"].read(text) == "lab"
    for field, owner in claims + [(file["endpoint"]["address"], "the VIP")] * with_vip:
        if not ((pair := field.read(dual_stack.addresses)) and pair.v6):
            continue
        taken, first = owners.setdefault(pair.v6, (field, owner))
        if first != owner:
            yield field.mistake(f"{pair.v6} is already the address of {first}.", "Give each a unique address.", taken)
        elif around := next((each.v6 for each in ranges if each.v6 and pair.v6 in each.v6), None):
            yield field.mistake(
                f"There is an overlap of the range {around} with {owner}.",
                "Move the range.",
                file["network"]["pods" if around == ranges[0].v6 else "services"],
            )
        elif is_lab and pair.v6 != (twin := dual_stack.lab_ipv6_address(pair.v4)):
            yield field.mistake(f"In the lab, {pair.v4} goes with {twin}.", "Write that.")


def _v6_ranges(network: Draft, pods: Ranges, services: Ranges) -> Iterator[Mistake]:
    if not (pods.v6 and services.v6):
        lacking = "services" if pods.v6 else "pods"
        yield network[lacking].mistake(
            "Only one of the two ranges is dual-stack.",
            f"Make network.{lacking} a pair.",
            network["pods" if pods.v6 else "services"],
        )
        return
    if pods.is_v6_first != services.is_v6_first:
        yield network["services"].mistake(
            "The pod range has another primary family.", "Write both pairs in the same order.", network["pods"]
        )
    if pods.v6.overlaps(services.v6):
        yield network["services"].mistake(
            f"There is an overlap of {pods.v6} and {services.v6}.", "Move one of them.", network["pods"]
        )
    if services.v6.prefixlen not in _V6_SERVICE_PREFIXES:
        message = f"Kubernetes does not take a service range of the size of {services.v6}."
        yield network["services"].mistake(message, "Use a prefix length from /108 to /124.")
    prefix = network["nodePrefix"].read(syntax.node_prefix, _DEFAULT.node_prefix)
    if prefix and dual_stack.node_prefix_v6(pods, prefix) > _LONGEST_V6_NODE_PREFIX:
        message = f"{pods.v6} is too small: it has subnets for fewer nodes than {pods.v4}."
        yield network["pods"].mistake(message, "Use a shorter prefix, such as /56.", network["nodePrefix"])
