"""Dual-stack clusters with IPv6 first, where an API server advertises an address of its host's balancer."""

from tests.simulation.cluster_files import VIP, cluster, ipv6_of, kubernetes
from tests.simulation.moves import moved, old_addresses_removed
from tests.simulation.operations import SSH, USUAL
from tests.simulation.scenarios import Operation

NETWORK = {"pods": ["fd00:244::/56", "10.244.0.0/16"], "services": ["fd00:96::/112", "10.96.0.0/16"]}
RUNTIMES = ("systemd", "pods")


def _pair(address):
    return [ipv6_of(address), address]


def _dual(names, runtime, **addresses):
    hosts = [
        {"name": host.name, "address": _pair(addresses.get(host.name, str(host.address))), "roles": host.roles}
        for host in cluster(names).hosts
    ]
    sections = {"kubernetes": kubernetes(runtime=runtime), "endpoint": {"address": _pair(VIP)}, "network": NETWORK}
    return cluster(names, hosts=hosts, provider=SSH, **sections)


def _join(runtime):
    return Operation(f"grow to three with IPv6 first, on {runtime}", _dual("cp1 w1", runtime), _dual(USUAL, runtime))


def _move(runtime, keep_old):
    file = _dual(USUAL, runtime, cp1="192.0.2.41")
    what = "give a control-plane node a second address" if keep_old else "repair a moved control-plane node"
    first, then = moved(keep_old=keep_old, cp1=41), old_addresses_removed(file)
    return Operation(f"{what} with IPv6 first, on {runtime}", _dual(USUAL, runtime), file, first=first, then=then)


JOINS = tuple(map(_join, RUNTIMES))
MOVES = tuple(_move(runtime, keep_old) for runtime in RUNTIMES for keep_old in (True, False))
OPERATIONS = (*JOINS, *MOVES)
