"""Rules for the IPv6 halves of addresses and ranges."""

from collections.abc import Iterator
from ipaddress import IPv6Address

from keelwright.config.checks.hosts import roles, title
from keelwright.config.draft import Draft
from keelwright.config.mistake import Mistake
from keelwright.model import dual_stack
from keelwright.model.dual_stack import Ranges
from keelwright.model.spec.cluster import Network, Role
from keelwright.model.spec.syntax import values
from keelwright.model.spec.syntax.scalars import text

_DEFAULT = Network()
_SERVICE_PREFIXES = range(108, 125)
_SMALLEST_SHARE = 120


def check(file: Draft) -> Iterator[Mistake]:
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
    yield from _claims(file, [each for each in (pods, services) if each], with_vip=has_vip)
    if pods and services and (pods.v6 or services.v6):
        yield from _ranges(network, pods, services)


def _v6_at(field: Draft) -> IPv6Address | None:
    return field.read(lambda written: dual_stack.addresses(written).v6)


def _claims(file: Draft, ranges: list[Ranges], *, with_vip: bool) -> Iterator[Mistake]:
    claims = [(host["address"], title(host)) for host in file["hosts"].items()]
    owners: dict[IPv6Address, str] = {}
    is_lab = file["provider"]["type"].read(text) == "lab"
    for field, owner in claims + [(file["endpoint"]["address"], "the VIP")] * with_vip:
        if not ((pair := field.read(dual_stack.addresses)) and pair.v6):
            continue
        if (first := owners.setdefault(pair.v6, owner)) != owner:
            yield field.mistake(f"{pair.v6} is already the address of {first}.", "Give each an address of its own.")
        elif around := next((each.v6 for each in ranges if each.v6 and pair.v6 in each.v6), None):
            yield field.mistake(f"There is an overlap of the range {around} with {owner}.", "Move the range.")
        elif is_lab and pair.v6 != (twin := dual_stack.lab_twin(pair.v4)):
            yield field.mistake(f"In the lab, {pair.v4} goes with {twin}.", "Write that.")


def _ranges(network: Draft, pods: Ranges, services: Ranges) -> Iterator[Mistake]:
    if not (pods.v6 and services.v6):
        lacking = "services" if pods.v6 else "pods"
        yield network[lacking].mistake("Only one of the two ranges is dual-stack.", f"Make network.{lacking} a pair.")
        return
    if pods.is_v6_first != services.is_v6_first:
        yield network["services"].mistake("The pods have another primary family.", "Write both pairs in one order.")
    if pods.v6.overlaps(services.v6):
        yield network["services"].mistake(f"There is an overlap of {pods.v6} and {services.v6}.", "Move one of them.")
    if services.v6.prefixlen not in _SERVICE_PREFIXES:
        message = f"Kubernetes does not take a service range of the size of {services.v6}."
        yield network["services"].mistake(message, "Use a prefix length from /108 to /124.")
    prefix = network["nodePrefix"].read(values.node_prefix, _DEFAULT.node_prefix)
    if prefix and dual_stack.node_prefix_v6(pods, prefix) > _SMALLEST_SHARE:
        message = f"{pods.v6} is too small to give a share to as many nodes as {pods.v4} does."
        yield network["pods"].mistake(message, "Use a shorter prefix, such as /56.")
