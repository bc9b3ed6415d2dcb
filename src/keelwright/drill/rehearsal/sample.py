"""Which hosts the copy has, and at which addresses. Pure."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network

from keelwright.drill.rehearsal.results import CopiedHost
from keelwright.errors import InputError
from keelwright.model.spec.cluster import ClusterSpec, Host

VIP = 10
_HOSTS = range(11, 255)


@dataclass(frozen=True)
class Sample:
    hosts: tuple[CopiedHost, ...]
    # By name. A host that the change renames has one address under both names.
    addresses: dict[str, IPv4Address]
    vip: IPv4Address


def sample_of(before: ClusterSpec, after: ClusterSpec, subnet: IPv4Network, size: int) -> Sample:
    """Every control-plane node and etcd host, and `size` of the workers that share a pool and an edit."""
    groups: dict[object, list[tuple[Host, ...]]] = defaultdict(list)
    for old, new in _machines(before, after):
        sides = tuple(host for host in (old, new) if host)
        is_unique = any(host.is_control_plane or host.is_etcd for host in sides)
        groups[sides[0].name if is_unique else _likeness(old, new)].append(sides)
    chosen = [(sides, len(group[index::size])) for group in groups.values() for index, sides in enumerate(group[:size])]
    if len(chosen) > len(_HOSTS):
        raise InputError(f"The copy would have {len(chosen)} hosts, and a lab has room for {len(_HOSTS)}.")
    return Sample(
        hosts=tuple(CopiedHost(host.name, host.roles, host.pool, count) for (host, *_), count in chosen),
        addresses={host.name: subnet[last] for (sides, _), last in zip(chosen, _HOSTS, strict=False) for host in sides},
        vip=subnet[VIP],
    )


def _machines(before: ClusterSpec, after: ClusterSpec) -> Iterable[tuple[Host | None, Host | None]]:
    """Each machine as the two files have it. A new name at the address of a name that goes is the same machine."""
    added = {host.address: host for host in after.sorted_hosts if not before.host_named(host.name)}
    for host in before.sorted_hosts:
        yield host, after.host_named(host.name) or added.pop(host.address, None)
    yield from ((None, host) for host in added.values())


def _likeness(old: Host | None, new: Host | None) -> object:
    edited = tuple(field for field, value in old if value != getattr(new, field)) if old and new else ()
    return tuple((host.pool,) if host else None for host in (old, new)), edited
