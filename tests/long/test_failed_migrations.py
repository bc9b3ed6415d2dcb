"""A migration in which each step in turn fails ends on exactly one store."""

import pytest

from keelwright.model.steps import WriteRecord
from tests.simulation.catalogue import BY_NAME, undisturbed


@pytest.mark.parametrize("name", ["migrate to dedicated hosts", "migrate to an external etcd"])
def test_whichever_step_fails_the_cluster_is_on_the_source_or_goes_forward(name):
    operation, steps = BY_NAME[name], undisturbed(name)[1].steps
    cut_over = next(index for index, step in enumerate(steps) if step.key == WriteRecord.key_of(None, "cut-over"))
    source = operation.begin().store.token
    for key in dict.fromkeys(step.key for step in steps):
        world = operation.begin()
        world.doomed[key] = "failed"
        outcome = operation.run(world, key)
        is_early = any(step.key == key for step in steps[: cut_over + 1])
        assert outcome.code != "done", key
        if is_early:
            assert (world.store.token, bool(world.api_servers)) == (source, True), f"{key}: {outcome}"
        world.doomed.clear()
        operation.resume(world, key)
