"""Parses a host's addresses and routes, from the output of `ip` or from /proc."""

from collections.abc import Iterable, Mapping
from ipaddress import IPv4Address, IPv4Network, IPv6Address

from keelwright.model.state.inspection import Route


def parse_links(tagged: Mapping[str, list[str]]) -> dict[str, tuple[str, int]]:
    """Map each address to its interface and prefix length."""
    links = {}
    for line in filter(None, tagged["address"]):
        _, interface, _, with_prefix, *_ = line.split()
        held, _, length = with_prefix.partition("/")
        if interface != "lo" or held not in links:
            links[held] = interface, int(length or 32)
    direct = [route for route in parse_routes(tagged["route"]) if not route.has_gateway]
    for address in map(IPv4Address, tagged["local"]):
        around = [(route.destination.prefixlen, route.interface) for route in direct if address in route.destination]
        prefix_length, interface = max(around, default=(32, "lo"))
        links[str(address)] = interface, prefix_length
    for digits, _, length, _, _, interface in map(str.split, tagged["inet6"]):
        links[str(IPv6Address(int(digits, 16)))] = interface, int(length, 16)
    return links


def parse_routes(lines: Iterable[str]) -> tuple[Route, ...]:
    routes = []
    for interface, first, gateway, _, _, _, _, mask, *_ in map(str.split, lines):
        destination = IPv4Network((kernel_address(first), int(mask, 16).bit_count()), strict=False)
        routes.append(Route(destination, interface, has_gateway=bool(int(gateway, 16))))
    return tuple(routes)


def kernel_address(digits: str) -> IPv4Address | IPv6Address:
    """/proc prints each four bytes in the processor's order, which is little-endian on amd64 and arm64."""
    packed = b"".join(bytes.fromhex(digits[start : start + 8])[::-1] for start in range(0, len(digits), 8))
    return IPv4Address(packed) if len(packed) == 4 else IPv6Address(packed)
