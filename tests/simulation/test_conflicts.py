"""A plan refuses settings that cannot work together, unless the cluster already has them."""

from dataclasses import replace

import pytest

from keelwright.errors import Code, RefusedError
from keelwright.model.steps import WriteRecord
from keelwright.plan import plan
from keelwright.plan.operations.apply import ApplyRequest
from tests.simulation.cluster_files import cluster, flag, kubernetes
from tests.simulation.observer import gather_facts
from tests.simulation.scenarios import built


def small(proxy, **sections):
    return cluster("cp1 w1", kubernetes=kubernetes(proxy={"enabled": False, **proxy}, **sections))


def test_only_a_conflict_that_is_new_is_refused():
    snapshot = gather_facts(built(named := small({"replacedBy": "mine"})), named)
    with pytest.raises(RefusedError) as refusal:
        plan(ApplyRequest(small({}), "run"), snapshot)
    assert refusal.value.code == Code.CANNOT_WORK

    # As an earlier release recorded it, which knew no such rule.
    record = snapshot.record.record
    kept = record.spec.model_copy(update={"kubernetes": small({}).kubernetes})
    edited = record.model_copy(update={"spec": kept})
    earlier = replace(snapshot, record=snapshot.record.model_copy(update={"record": edited}))
    assert plan(ApplyRequest(small({}, scheduler=flag("v")), "run"), earlier).steps
    assert {type(step) for step in plan(ApplyRequest(named, "run"), earlier).steps if step.host} <= {WriteRecord}
    with pytest.raises(RefusedError, match="AlwaysPullImages"):
        plan(ApplyRequest(small({}, apiServer=flag("enable-admission-plugins", "AlwaysPullImages")), "run"), earlier)
