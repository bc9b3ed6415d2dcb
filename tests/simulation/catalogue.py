"""Every simulated operation."""

from tests.simulation import (
    addon_operations,
    companion_operations,
    disasters,
    operations,
    pod_operations,
    store_operations,
    upgrades,
)
from tests.simulation.engine import Outcome
from tests.simulation.world import World

OPERATIONS = (
    *operations.OPERATIONS,
    *store_operations.OPERATIONS,
    *disasters.OPERATIONS,
    *upgrades.OPERATIONS,
    *pod_operations.OPERATIONS,
    *addon_operations.OPERATIONS,
    *companion_operations.OPERATIONS,
)
BY_NAME = {operation.name: operation for operation in OPERATIONS}


def course(name: str) -> tuple[World, Outcome]:
    """The world as an undisturbed run leaves it, and what that run did."""
    telling = BY_NAME[name].told(0)
    return telling.end.copy(), telling.outcome
