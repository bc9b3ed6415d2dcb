"""Addresses and ranges that may be a dual-stack pair of IPv4 and IPv6."""

from collections.abc import Callable
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from typing import Generic, TypeVar

from keelwright.model.spec.syntax import values
from keelwright.model.spec.syntax.scalars import FieldError, text

V4 = TypeVar("V4")
V6 = TypeVar("V6")

_NEEDS_IPV4 = "Give a list of two, one of IPv4 and one of IPv6, the primary family first."


@dataclass(frozen=True)
class Pair(Generic[V4, V6]):
    """The control plane's own traffic always goes over IPv4, so that half is always there."""

    v4: V4
    v6: V6 | None = None
    is_v6_first: bool = False

    @property
    def texts(self) -> tuple[str, ...]:
        """The primary family first."""
        halves = (self.v6, self.v4) if self.is_v6_first else (self.v4, self.v6)
        return tuple(str(half) for half in halves if half is not None)

    def as_written(self) -> str | list[str]:
        return list(self.texts) if self.v6 else str(self.v4)

    def __str__(self) -> str:
        """As Kubernetes' flags take it."""
        return ",".join(self.texts)


Addresses = Pair[IPv4Address, IPv6Address]
Ranges = Pair[IPv4Network, IPv6Network]
# Without an IPv6 address, `v4` may also be a DNS name.
EndpointAddresses = Pair[str, IPv6Address]


def is_v6(address: str) -> bool:
    return ":" in address


def bracketed(address: str) -> str:
    return f"[{address}]" if is_v6(address) else address


def with_port(address: str, port: int) -> str:
    return f"{bracketed(address)}:{port}"


def addresses(value: object) -> Addresses:
    return _pair(value, values.address, _v6_address)


def ranges(value: object) -> Ranges:
    return _pair(value, values.address_range, _v6_range)


def endpoint_addresses(value: object) -> EndpointAddresses:
    if isinstance(value, list):
        return _pair(value, lambda half: str(values.address(half)), _v6_address)
    return _pair(value, values.address_or_name, _v6_address)


def certificate_name(value: object) -> str:
    return str(_v6_address(value)) if _looks_like_v6(value) else values.address_or_name(value)


def _pair(value: object, read_v4: Callable[[object], V4], read_v6: Callable[[object], V6]) -> Pair[V4, V6]:
    if isinstance(value, Pair):
        return value
    halves = value if isinstance(value, list) else [value]
    families = list(map(_looks_like_v6, halves))
    if families == [True]:
        raise FieldError("IPv6 alone is not supported.", _NEEDS_IPV4)
    if sorted(families) not in ([False], [False, True]):
        raise FieldError("This list is not a dual-stack pair.", f"Give one IPv4 value. Or: {_NEEDS_IPV4}")
    v4 = read_v4(halves[families.index(False)])
    return Pair(v4, read_v6(halves[families.index(True)]), families[0]) if True in families else Pair(v4)


def _looks_like_v6(value: object) -> bool:
    return isinstance(value, str) and value.count(":") > 1 and "//" not in value


def _v6_address(value: object) -> IPv6Address:
    remedy = "Write it without brackets, a prefix length, a zone or a port, such as 2001:db8::11."
    try:
        parsed = IPv6Address(text(value))
    except ValueError:
        raise FieldError("This is not an IPv6 address.", remedy) from None
    if parsed.scope_id or parsed.is_link_local or parsed.is_multicast or parsed.is_unspecified or parsed.ipv4_mapped:
        raise FieldError("Other machines cannot reach this IPv6 address.", "Give a global or a unique local one.")
    return parsed


def _v6_range(value: object) -> IPv6Network:
    written = text(value)
    try:
        first, _ = written.split("/")
        parsed = IPv6Network(written, strict=False)
    except ValueError:
        remedy = "Write an address and a prefix length, such as fd00:10:244::/56."
        raise FieldError("This is not an IPv6 range.", remedy) from None
    if _v6_address(first) != parsed.network_address:
        raise FieldError(f"{written} does not begin at its range's first address.", f"Did you mean {parsed}?")
    return parsed


def node_prefix_v6(pods: Ranges, node_prefix: int) -> int:
    """A /64 where the range allows it. There are at least as many node subnets as in IPv4."""
    assert pods.v6
    # The controller manager hands out at most 2**16.
    return pods.v6.prefixlen + max(node_prefix - pods.v4.prefixlen, min(64 - pods.v6.prefixlen, 16))


def node_pod_ranges(pods: Ranges, v4_share: IPv4Network) -> Ranges:
    """A node's part of both ranges. It has the same position in each."""
    if pods.v6 is None:
        return Pair(v4_share)
    position = (int(v4_share.network_address) - int(pods.v4.network_address)) // v4_share.num_addresses
    prefix = node_prefix_v6(pods, v4_share.prefixlen)
    return Pair(v4_share, IPv6Network((pods.v6[position << (128 - prefix)], prefix)), pods.is_v6_first)


def lab_ipv6_address(address: IPv4Address) -> IPv6Address:
    """The IPv6 address that goes with an address in the lab. It reads the same: 10.213.0.11 has fd00:10:213::11."""
    return IPv6Address("fd00:{}:{}:{}::{}".format(*address.packed))
