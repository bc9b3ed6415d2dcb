"""The way that particular operations take, beyond where they end."""

from itertools import permutations
from random import Random

import pytest

from keelwright.model import services as named
from keelwright.model import steps
from keelwright.plan import plan
from keelwright.plan.operations.apply import ApplyRequest
from tests.simulation.catalogue import BY_NAME, undisturbed
from tests.simulation.cluster_files import cluster, keys, kubernetes
from tests.simulation.observer import gather_facts
from tests.simulation.operations import BADLY_FLAGGED, CONTROL_PLANES, THREE
from tests.simulation.scenarios import built, succeed
from tests.simulation.world import World


@pytest.mark.parametrize("name", ["give the API server a bad flag", "give etcd a bad flag"])
def test_a_bad_flag_never_reaches_a_second_host(name):
    world, _ = undisturbed(name)
    assert len(world.poisoned) == 1


def test_a_file_that_was_undone_is_applied_again_only_with_retry():
    world, _ = undisturbed("give the API server a bad flag")
    assert not succeed(world, BADLY_FLAGGED, ends="rolled-back").steps
    assert succeed(world, BADLY_FLAGGED, ends="undone", retry=True).steps


def test_a_flag_restarts_its_component_once_on_each_host_and_nothing_else():
    _, outcome = undisturbed("change a flag")
    assert outcome.hosts_of(steps.Restart) == outcome.hosts_of(steps.Restart, named.API_SERVER)
    assert sorted(outcome.hosts_of(steps.Restart)) == list(CONTROL_PLANES)


@pytest.mark.parametrize("name", ["create three control-plane nodes", "replace a control-plane node"])
def test_a_new_node_runs_no_pod_before_its_services_work(name):
    _, outcome = undisturbed(name)
    starts = [step for step in outcome.steps if type(step) is steps.Start and step.component == named.KUBELET]
    assert starts
    assert all(steps.Start.key_of(step.host, named.PROXY) in step.after for step in starts)


def test_new_api_names_restart_nothing():
    _, outcome = undisturbed("add API names")
    assert sorted(outcome.hosts_of(steps.Reload, named.API_SERVER)) == list(CONTROL_PLANES)
    assert not outcome.hosts_of(steps.Restart)


@pytest.mark.parametrize(
    "name", ["replace a control-plane node", "replace the only control-plane node", "change the image"]
)
def test_a_replaced_host_comes_back_as_the_same_member(name):
    world, outcome = undisturbed(name)
    assert "cp1" in outcome.hosts_of(steps.CreateMachine)
    assert world.store.members == BY_NAME[name].begin().store.members


@pytest.mark.parametrize(
    "name",
    [
        "repair a wiped control-plane node",
        "replace a control-plane node and its data",
        "swap a dead control-plane node",
    ],
)
def test_a_member_without_data_is_removed_before_its_successor_joins(name):
    _, outcome = undisturbed(name)
    changes = [type(step) for step in outcome.steps if isinstance(step, steps.MemberStep)]
    assert changes == [steps.RemoveMember, steps.AddLearner, steps.Promote]


@pytest.mark.parametrize(("holder", "leader", "idle"), list(permutations(CONTROL_PLANES)))
def test_the_snapshot_is_taken_on_the_member_that_neither_leads_nor_serves_the_endpoint(holder, leader, idle):
    world = built(THREE)
    world.holder, world.store.leader = holder, leader
    assert succeed(world, cluster("cp1 cp2 cp3 cp4 w1")).hosts_of(steps.SnapshotEtcd) == [idle]


def test_each_host_is_rebooted_once_and_the_holder_of_the_vip_last():
    _, outcome = undisturbed("reboot all hosts")
    assert outcome.hosts_of(steps.Reboot) == ["cp2", "cp3", "w1", "cp1"]


@pytest.mark.parametrize(
    ("name", "host", "is_the_moment"),
    [
        ("swap all three control-plane nodes", "cp5", lambda world: world["cp5"].unit(named.ETCD).manifest),
        (
            "replace the only control-plane node",
            "cp1",
            lambda world: named.ETCD in world["cp1"].processes and world["cp1"].boots > 1,
        ),
        ("shrink from three to one", "cp1", lambda world: "cp1" not in world.busy),
        ("shrink to the leader", "cp1", lambda world: world["cp1"].record.record.journal.changing_file),
    ],
)
def test_an_operation_survives_a_power_cut_at_a_delicate_moment(name, host, is_the_moment):
    operation = BY_NAME[name]
    first = next(index for index, world in enumerate(operation.moments(0)) if is_the_moment(world))
    for index in range(first, first + 3):
        operation.lose_power(0, index, host)


def test_what_failed_before_a_change_is_not_held_against_the_run_that_resumes_it():
    operation = BY_NAME["change a flag while DNS is broken"]
    world = next(each.copy() for each in operation.moments(0) if len(each.api_servers) < len(CONTROL_PLANES))
    assert not succeed(world, operation.spec).hosts_of(steps.Baseline)
    assert not world["cp1"].record.record.journal.failed_before


def test_what_begins_to_fail_during_a_change_is_held_against_it():
    operation = BY_NAME["change a flag while DNS is broken"]
    world = next(each.copy() for each in operation.moments(0) if len(each.api_servers) < len(CONTROL_PLANES))
    world.failing_checks |= {"logs"}
    outcome = operation.run(world, 0)
    assert outcome.message.startswith("logs fails"), outcome


def test_a_second_apply_does_nothing():
    world, _ = undisturbed("grow from one to three")
    assert not succeed(world, THREE).steps


@pytest.mark.parametrize(
    "name",
    [
        "create five control-plane nodes",
        "grow from three to five",
        "swap all three control-plane nodes",
        "repair all roots erased",
    ],
)
def test_the_order_of_hosts_in_the_file_changes_no_plan(name):
    operation, random = BY_NAME[name], Random(name)
    spec = operation.spec
    for world in (operation.begin(), *random.sample(operation.moments(0), 2)):
        orders = (spec.hosts, spec.hosts[::-1], tuple(random.sample(spec.hosts, len(spec.hosts))))
        files = [spec.model_copy(update={"hosts": hosts}) for hosts in orders]
        first, *others = (plan(ApplyRequest(each, "run", keys=keys()), gather_facts(world, each)) for each in files)
        assert others == [first, first]


def test_a_control_plane_nodes_kubelet_is_not_taken_for_a_workers():
    own = {"name": "own", "roles": ["worker"], "content": "text"}
    world = World()
    steps = succeed(world, cluster("cp1 w1", kubernetes=kubernetes(runtime="pods"), staticPods=[own])).steps
    assert [name for name in ("cp1", "w1") if "/etc/kubernetes/manifests/own.yaml" in world[name].files] == ["w1"]
    assert not [step for step in steps if step.action == "restart"]
