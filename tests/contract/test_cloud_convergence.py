"""A seeded sample of tests/long/test_cloud_kills.py."""

import random

import pytest

from tests.clouds.operations import require_convergence
from tests.clouds.stage import SERVERS


@pytest.mark.parametrize("operation", ["create", "replace"])
@pytest.mark.parametrize("kind", SERVERS)
def test_a_run_that_is_killed_in_a_storm_converges_with_nothing_leaked_or_doubled(kind, operation, tmp_path):
    chance = random.Random(f"{kind} {operation}")
    require_convergence(kind, operation, tmp_path, lambda calls, changes: [(chance.choice(changes), chance.random())])
