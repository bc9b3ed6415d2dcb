"""`network.cni` from builtin to none, through the planner and the engine."""

from itertools import pairwise

import pytest

from keelwright.model import services as named
from keelwright.model import steps
from keelwright.plan import plan
from keelwright.plan.checks.losses import losses_of
from keelwright.plan.operations.apply import ApplyRequest
from tests.simulation.addon_operations import chart, with_addons
from tests.simulation.catalogue import BY_NAME, undisturbed
from tests.simulation.cluster_files import cluster, kubernetes
from tests.simulation.end_state import check_matches
from tests.simulation.moves import called
from tests.simulation.network_operations import BUILTIN, OWN, file, no_network_on, stuck_at_the_second_node
from tests.simulation.observer import gather_facts
from tests.simulation.pod_networks import has_builtin, has_routes
from tests.simulation.scenarios import built, labelled, refusal, succeed

NODES = ("cp1", "w1", "w2")
MOVE, UNDONE = BY_NAME["leave the built-in network"], BY_NAME["leave the built-in network for none"]


def test_the_first_plan_names_every_drain_and_needs_consent():
    request, snapshot = ApplyRequest(OWN, "run"), gather_facts(built(BUILTIN), OWN)
    planned = plan(request, snapshot)
    assert [step.host for step in planned.steps if isinstance(step, steps.Drain)] == ["w1", "w2", "cp1"]
    assert [loss.consent for loss in losses_of(request, planned, snapshot)] == ["--allow-remove pod-network"]


@pytest.mark.parametrize("operation", [MOVE, UNDONE, BY_NAME["roll back half a network move"]], ids=str)
def test_a_node_changes_sides_only_while_it_is_drained_and_the_others_keep_routes_and_policies(operation):
    moments = operation.moments(0)
    for before, world in pairwise(moments):
        builtin = [name for name in NODES if has_builtin(world, name)]
        for name in NODES:
            assert has_builtin(before, name) == (name in builtin) or name not in world.busy
            assert has_routes(world, name) or not builtin
            assert world.runs_on(name, named.KUBE_ROUTER) or name not in builtin or world.is_cordoned(name)
        assert sum(map(world.is_cordoned, NODES)) <= 1


def test_in_the_end_nothing_of_it_is_left_and_there_is_no_way_back():
    world, _ = undisturbed(MOVE.name)
    assert not any(has_routes(world, name) or has_builtin(world, name) for name in NODES)
    assert refusal(world, BUILTIN).code == refusal(world, OWN, "rollback").code == "immutable"
    succeed(world, grown := file("cp1 w1 w2 w3", cni="none"))
    check_matches(world, grown)


def test_without_a_network_only_the_first_node_is_touched():
    world, outcome = undisturbed(UNDONE.name)
    assert set(outcome.hosts_of(steps.Drain)) == {"w1"}
    no_network_on()(world)
    succeed(world, OWN, retry=True)
    check_matches(world, OWN)


def test_a_later_node_stays_cordoned_until_its_network_comes():
    stuck_at_the_second_node(world := built(BUILTIN))
    assert [(has_builtin(world, name), world.is_cordoned(name)) for name in NODES] == [
        *((True, False), (False, False), (False, True))
    ]
    no_network_on()(world)
    assert succeed(world, OWN).hosts_of(steps.Drain) == ["cp1"]
    check_matches(world, OWN)


def test_a_node_that_dies_meanwhile_can_be_removed():
    stuck_at_the_second_node(world := built(BUILTIN))
    world.cut_power("w2")
    succeed(world, fewer := file("cp1 w1", cni="none"))
    check_matches(world, fewer)


def test_a_network_among_the_addons_comes_before_the_first_drain_and_goes_after_the_last():
    plain = cluster("cp1 w1")
    own = cluster("cp1 w1", network={"cni": "none"}).model_copy(update={"addons": with_addons([chart("net")]).addons})
    no_network_on("w1")(world := built(plain))
    actions = [step.action for step in succeed(world, own, ends="undone").steps]
    assert [each for each in actions if each in ("apply-addon", "drain", "remove-addon")] == [
        *("apply-addon", "drain", "drain", "remove-addon")
    ]


@pytest.mark.parametrize(
    "changed",
    [
        file("cp1 w1 w2 w3", cni="none"),
        cluster("cp1 w1 w2", network={"cni": "none"}, kubernetes=kubernetes(proxy={"enabled": False})),
    ],
    ids=["a new node", "no kube-proxy"],
)
def test_what_does_not_go_with_a_move_is_refused(changed):
    assert "one `apply` each" in refusal(built(BUILTIN), changed).remedy


@pytest.mark.parametrize("operation", [MOVE, UNDONE], ids=str)
def test_it_is_finished_after_a_kill(operation):
    for index, moment in list(enumerate(operation.moments(0)))[::9]:
        with labelled(f"killed at moment {index}"):
            operation.resume(moment, index)


def test_a_worker_can_be_renamed_once_a_move_has_been_taken_back():
    world, _ = undisturbed("roll back half a network move")
    succeed(world, renamed := called(BUILTIN, w1="w9"))
    check_matches(world, renamed)
