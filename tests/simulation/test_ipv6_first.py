"""With IPv6 first, an API server advertises an address on which only its host's balancer listens."""

import pytest

from keelwright.model import services as named
from keelwright.model import steps
from tests.simulation.cluster_files import VIP, cluster, ipv6_of, kubernetes
from tests.simulation.moves import moved
from tests.simulation.operations import SSH
from tests.simulation.scenarios import built, succeed

NETWORK = {"pods": ["fd00:244::/56", "10.244.0.0/16"], "services": ["fd00:96::/112", "10.96.0.0/16"]}


def pair(address):
    return [ipv6_of(address), address]


def dual(names, runtime, moved_to=None, **sections):
    hosts = [
        {"name": host.name, "address": pair((moved_to or {}).get(host.name, str(host.address))), "roles": host.roles}
        for host in cluster(names).hosts
    ]
    sections |= {"kubernetes": kubernetes(runtime=runtime), "endpoint": {"address": pair(VIP)}, "network": NETWORK}
    return cluster(names, hosts=hosts, **sections)


def check_balancer_is_first(outcome, host):
    starts = [each for each in outcome.steps if isinstance(each, steps.Start | steps.Restart | steps.Reload)]
    balancer, server = (
        next(each for each in starts if (each.host, each.component) == (host, component))
        for component in (named.API_BALANCER, named.API_SERVER)
    )
    assert balancer.key in server.after


@pytest.mark.parametrize("runtime", ["systemd", "pods"])
def test_a_joining_node_has_its_balancer_before_its_api_server(runtime):
    world = built(dual("cp1 w1", runtime))
    outcome = succeed(world, dual("cp1 cp2 cp3 w1", runtime))
    check_balancer_is_first(outcome, "cp2")
    check_balancer_is_first(outcome, "cp3")


@pytest.mark.parametrize("runtime", ["systemd", "pods"])
@pytest.mark.parametrize("keep_old", [True, False])
def test_a_moving_node_has_its_balancer_before_its_api_server(runtime, keep_old):
    world = built(dual("cp1 cp2 cp3 w1", runtime, provider=SSH))
    moved(keep_old=keep_old, cp1=41)(world)
    outcome = succeed(world, dual("cp1 cp2 cp3 w1", runtime, {"cp1": "192.0.2.41"}, provider=SSH))
    check_balancer_is_first(outcome, "cp1")
