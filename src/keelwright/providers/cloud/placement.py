"""Which zone a new host goes to."""

from collections import Counter
from collections.abc import Mapping, Sequence

from keelwright.model.spec.cluster import Host


def spread(hosts: Sequence[Host], zones: Sequence[str], placed: Mapping[str, str]) -> dict[str, str]:
    """Each goes where there are fewest of its kind. A run that goes on after a killed one decides the same."""
    chosen = {host.name: host.zone for host in hosts if host.zone} | dict(placed)

    def crowding(zone: str, joining_node: Host) -> tuple[int, int, int, str]:
        there = [host for host in hosts if chosen.get(host.name) == zone]
        count = Counter(role for host in there for role in host.roles)
        members = sum(host.is_etcd for host in there) * joining_node.is_etcd
        control_planes = sum(host.is_control_plane for host in there) * joining_node.is_control_plane
        return members, control_planes, sum(count[role] for role in joining_node.roles), zone

    for host in sorted(hosts, key=lambda host: (not host.is_etcd, not host.is_control_plane, host.name)):
        if host.name not in chosen and zones:
            chosen[host.name] = min(crowding(zone, host) for zone in zones)[-1]
    return chosen
