"""Every operation reaches the file's cluster, with every invariant held on the way.

The interruptions and power cuts are a seeded sample. tests/long/test_simulation_matrix.py has them all.
"""

from random import Random

import pytest

from tests.simulation.operations import OPERATIONS
from tests.simulation.stories import power_cuts, told_as

SEED = 0
INTERRUPTIONS, POWER_CUTS = 2, 1

pytestmark = pytest.mark.parametrize("operation", OPERATIONS, ids=str)


def test_an_undisturbed_operation_converges(operation):
    assert operation.moments(SEED)


def test_an_interrupted_operation_is_finished_by_the_next_run(operation):
    moments = operation.moments(SEED)
    for index in Random(operation.name).sample(range(len(moments)), INTERRUPTIONS):
        with told_as(f"killed at moment {index}"):
            operation.resume(moments[index], index)


def test_an_operation_converges_once_a_host_that_lost_power_is_back(operation):
    for index, host in Random(operation.name).sample(power_cuts(operation.moments(SEED)), POWER_CUTS):
        with told_as(f"{host} lost its power at moment {index}"):
            operation.lose_power(SEED, index, host)
