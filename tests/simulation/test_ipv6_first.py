"""With IPv6 first, an API server advertises an address on which only its host's balancer listens."""

import pytest

from keelwright.model import services as named
from keelwright.model import steps
from tests.simulation.dual_stack_operations import JOINS, MOVES


def check_balancer_is_first(outcome, host):
    starts = [each for each in outcome.steps if isinstance(each, steps.Start | steps.Restart | steps.Reload)]
    balancer, server = (
        next(each for each in starts if (each.host, each.component) == (host, component))
        for component in (named.API_BALANCER, named.API_SERVER)
    )
    assert balancer.key in server.after


@pytest.mark.parametrize("operation", JOINS, ids=str)
def test_a_joining_node_has_its_balancer_before_its_api_server(operation):
    check_balancer_is_first(operation.told(0).outcome, "cp2")
    check_balancer_is_first(operation.told(0).outcome, "cp3")


@pytest.mark.parametrize("operation", MOVES, ids=str)
def test_a_moving_node_has_its_balancer_before_its_api_server(operation):
    check_balancer_is_first(operation.told(0).outcome, "cp1")
