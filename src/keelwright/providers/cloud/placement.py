"""Which zone a new host goes to."""

from collections import Counter
from collections.abc import Mapping, Sequence

from keelwright.model.spec.cluster import Host


def spread(hosts: Sequence[Host], zones: Sequence[str], placed: Mapping[str, str]) -> dict[str, str]:
    """Each goes where there are fewest of its kind. A run that goes on after a killed one decides the same."""
    chosen = {host.name: host.zone for host in hosts if host.zone} | dict(placed)

    def crowding(zone: str, newcomer: Host) -> tuple[int, int, int, str]:
        there = [host for host in hosts if chosen.get(host.name) == zone]
        count = Counter(role for host in there for role in host.roles)
        members = sum(host.is_etcd for host in there) * newcomer.is_etcd
        masters = sum(host.is_master for host in there) * newcomer.is_master
        return members, masters, sum(count[role] for role in newcomer.roles), zone

    for host in sorted(hosts, key=lambda host: (not host.is_etcd, not host.is_master, host.name)):
        if host.name not in chosen and zones:
            chosen[host.name] = min(crowding(zone, host) for zone in zones)[-1]
    return chosen
