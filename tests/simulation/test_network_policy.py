"""`network.policy` through the planner."""

from dataclasses import replace

import pytest

from keelwright.errors import RefusedError
from keelwright.model import services as named
from keelwright.model import steps
from keelwright.model.state.record import seal
from keelwright.plan import plan
from keelwright.plan.operations.apply import ApplyRequest
from keelwright.render.objects import cluster as objects
from tests.simulation.cluster_files import cluster
from tests.simulation.end_state import check_matches
from tests.simulation.observer import gather_facts
from tests.simulation.scenarios import built, succeed


def file(**network):
    return cluster("cp1 w1", artifacts={"source": "upstream"}, network=network)


def enforcing(world):
    return [name for name in ("cp1", "w1") if world.runs_on(name, named.KUBE_ROUTER)]


def older():
    """As if bootstrapped before the field."""
    world = built(file(policy="ignore"))
    sealed = world["cp1"].record
    spec = sealed.record.spec
    spec = spec.model_copy(update={"network": spec.network.model_copy(update={"policy": None})})
    defaults = {name: value for name, value in sealed.record.defaults.items() if name != "network.policy"}
    world["cp1"].record = seal(sealed.record.model_copy(update={"spec": spec, "defaults": defaults}), sealed, 1)
    return world


def test_a_new_cluster_enforces_or_rejects_and_can_stop_doing_so():
    world = built(file())
    assert enforcing(world) == ["cp1", "w1"]
    succeed(world, file(policy="ignore"))
    check_matches(world, file(policy="ignore"))
    packaged = cluster("cp1 w1")
    assert objects.POLICY_REJECTION in gather_facts(built(packaged), packaged).kube.objects


def test_an_older_cluster_gets_the_controller_at_its_next_apply_and_at_no_reboot():
    world = older()
    succeed(world, file(), "reboot", hosts=("w1",))
    assert enforcing(world) == []
    assert sorted(succeed(world, file()).hosts_of(steps.Start, named.KUBE_ROUTER)) == ["cp1", "w1"]
    check_matches(world, file())


def test_its_stored_policies_need_consent_and_are_listed():
    snapshot = gather_facts(older(), file())
    snapshot = replace(snapshot, kube=replace(snapshot.kube, network_policies=("shop/deny-all",)))
    with pytest.raises(RefusedError, match="shop/deny-all"):
        plan(ApplyRequest(file(), "run"), snapshot)
    assert "shop/deny-all" in "".join(plan(ApplyRequest(file(policy="enforce"), "run"), snapshot).warnings)


def test_only_apply_gives_an_older_cluster_the_default():
    world = older()
    succeed(world, file(), "reboot", hosts=("w1",))
    assert gather_facts(world, file()).record.record.spec.network.policy is None
