"""Every simulated operation."""

from tests.simulation import (
    addon_operations,
    containerd_operations,
    dependency_operations,
    disasters,
    dual_stack_operations,
    etcd_operations,
    host_operations,
    kubelet_operations,
    moves,
    network_operations,
    operations,
    pod_operations,
    pool_operations,
    spares,
    takeovers,
    unattended,
    upgrades,
)
from tests.simulation.run import Outcome
from tests.simulation.world import World

OPERATIONS = (
    *operations.OPERATIONS,
    *host_operations.OPERATIONS,
    *etcd_operations.OPERATIONS,
    *disasters.OPERATIONS,
    *upgrades.OPERATIONS,
    *pod_operations.OPERATIONS,
    *pool_operations.OPERATIONS,
    *addon_operations.OPERATIONS,
    *dependency_operations.OPERATIONS,
    *containerd_operations.OPERATIONS,
    *kubelet_operations.OPERATIONS,
    *takeovers.OPERATIONS,
    *network_operations.OPERATIONS,
    *moves.OPERATIONS,
    *dual_stack_operations.OPERATIONS,
    *spares.OPERATIONS,
    *unattended.OPERATIONS,
)
BY_NAME = {operation.name: operation for operation in OPERATIONS}


def undisturbed(name: str) -> tuple[World, Outcome]:
    """The world as an undisturbed run leaves it, and what that run did."""
    trace = BY_NAME[name].told(0)
    return trace.end.copy(), trace.outcome
