"""Operations reach the file's cluster, with every invariant held on the way.

The interruptions and power cuts are a seeded sample. tests/long/test_simulation_matrix.py has them all.
"""

from random import Random

import pytest

from tests.simulation.catalogue import BY_NAME
from tests.simulation.scenarios import Operation, labelled, power_cuts

SEED = 0
# Each takes long, and much of its way is another's too.
LEFT_TO_THE_MATRIX = (
    "recover dedicated hosts",
    "recover amid an upgrade",
    "restore with auxiliaries",
    "restore what had another worker",
    "roll back a migration to an external etcd",
    "roll back a patch",
    "upgrade by three minors",
    "upgrade while swapping a control-plane node",
    "upgrade etcd by way of a patch",
    "upgrade etcd and Kubernetes",
    "call an upgrade off by the old file",
    "recover before etcd",
    "catch a worker up with a whole rotation of ca",
)
OPERATIONS = [operation for name, operation in BY_NAME.items() if name not in LEFT_TO_THE_MATRIX]


def share(purpose: str, fraction: float) -> list[Operation]:
    """By name, so that a new operation changes no other's lot."""
    return [operation for operation in OPERATIONS if Random(f"{purpose} {operation}").random() < fraction]


@pytest.mark.parametrize("operation", OPERATIONS, ids=str)
def test_an_undisturbed_operation_converges(operation):
    assert operation.told(SEED).outcome.code == operation.ends


@pytest.mark.parametrize("operation", share("kill", 0.2), ids=str)
def test_an_interrupted_operation_is_finished_by_the_next_run(operation):
    moments = operation.moments(SEED)
    index = Random(operation.name).randrange(len(moments))
    with labelled(f"killed at moment {index}"):
        operation.resume(moments[index], index)


@pytest.mark.parametrize("operation", share("power", 0.1), ids=str)
def test_an_operation_converges_once_a_host_that_lost_power_is_back(operation):
    index, host = Random(operation.name).choice(power_cuts(operation.moments(SEED)))
    with labelled(f"{host} lost its power at moment {index}"):
        operation.lose_power(SEED, index, host)
