"""What would be unsafe is refused before any step, and the refusal names the host at fault."""

import pytest

from keelwright.model import services as named
from tests.simulation.cluster_files import cluster, flag
from tests.simulation.events import dead, locked, reinstalled, stopped
from tests.simulation.operations import CONTROL_PLANES, FIVE, FLAGGED, ONE, SSH, SWAPPED, THREE, THREE_BY_SSH, USUAL
from tests.simulation.run import Run
from tests.simulation.scenarios import built, succeed, supply
from tests.simulation.world import World


def refusal(world, spec, command="apply", **options):
    outcome = Run(world).run(spec, command, **options)
    assert not outcome.steps, outcome
    return outcome


@pytest.mark.parametrize(
    ("spec", "command", "options"),
    [
        pytest.param(cluster("cp1 cp3 w1"), "apply", {}, id="removing a healthy member"),
        pytest.param(FIVE, "apply", {}, id="growing"),
        pytest.param(cluster(USUAL, etcd=flag("snapshot-count")), "apply", {}, id="restarting etcd"),
        pytest.param(THREE, "reboot", {"hosts": ("cp2",)}, id="rebooting"),
        pytest.param(THREE, "replace", {"hosts": ("cp2",)}, id="replacing"),
    ],
)
def test_a_change_that_needs_a_dead_member_is_refused_and_names_it(spec, command, options):
    world = built(THREE)
    dead("cp3")(world)
    outcome = refusal(world, spec, command, **options)
    assert outcome.code == "quorum"
    assert "cp3: it does not answer" in outcome.message


def test_nothing_changes_without_a_majority_of_the_record():
    world = built(THREE)
    world.cut_power("cp2")
    world.cut_power("cp3")
    outcome = refusal(world, FLAGGED)
    assert outcome.code == "no-majority"
    assert "cp2" in outcome.message
    assert "cp3" in outcome.message


def test_members_are_not_started_empty_when_most_data_is_gone():
    world = built(THREE)
    reinstalled("cp2", "cp3", keep_disk=False)(world)
    outcome = refusal(world, THREE)
    assert outcome.code == "quorum"
    assert "cp2: it has no data" in outcome.message


def test_a_minority_is_not_taken_for_the_cluster_when_no_member_can_list_the_others():
    world = built(THREE)
    reinstalled("cp2", "cp3", keep_disk=False)(world)
    stopped(named.ETCD, "cp1")(world)
    # Blank hosts might be joining nodes. Only the survivor, once it is started, can tell that they are voters.
    succeed(world, THREE, ends="not-ready")
    outcome = refusal(world, THREE)
    assert outcome.code == "quorum"
    assert "cp2: it has no data" in outcome.message


def test_no_cluster_is_founded_while_a_host_is_unreachable():
    world = World()
    supply(world, THREE_BY_SSH)
    world.cut_power("w1")
    outcome = refusal(world, THREE_BY_SSH)
    assert outcome.code == "unreachable"
    assert "w1" in outcome.message


def test_no_second_cluster_is_founded_when_all_control_plane_nodes_are_blank():
    world = built(THREE)
    reinstalled(*CONTROL_PLANES, keep_disk=False)(world)
    assert refusal(world, THREE).code == "record-lost"


def test_no_second_cluster_is_founded_beside_one_that_the_file_does_not_name():
    world, strangers = built(THREE_BY_SSH), cluster("cp4 w2", provider=SSH)
    supply(world, strangers)
    assert refusal(world, strangers).code == "endpoint-taken"


def test_hosts_with_swapped_addresses_are_left_alone():
    world = built(THREE_BY_SSH)
    world["cp2"].address, world["cp3"].address = world["cp3"].address, world["cp2"].address
    assert refusal(world, cluster("cp1 cp2 w1", provider=SSH)).code == "wrong-host"


def test_an_unreachable_joining_member_is_not_counted_on():
    outcome = refusal(built(THREE_BY_SSH), cluster(f"{USUAL} cp4", provider=SSH))
    assert outcome.code == "unreachable"
    assert "cp4" in outcome.message


def test_a_departing_node_that_refuses_the_login_is_not_taken_for_dead():
    world, without = built(THREE_BY_SSH), cluster("cp1 cp2 w1", provider=SSH)
    locked("cp3")(world)
    outcome = refusal(world, without)
    assert outcome.code == "unreachable"
    assert "cp3: it refuses the login" in outcome.message
    world.cut_power("cp3")
    succeed(world, without)


def test_a_host_that_answers_cannot_be_fenced():
    assert refusal(built(THREE), FLAGGED, fenced=frozenset({"cp3"})).code == "alive"


@pytest.mark.parametrize("command", ["reboot", "replace"])
def test_taking_the_only_control_plane_node_down_needs_consent(command):
    assert refusal(built(ONE), ONE, command, hosts=("cp1",)).code == "outage"


def test_the_only_copy_of_the_data_is_not_discarded():
    outcome = refusal(built(ONE), ONE, "replace", hosts=("cp1",), discard_data=True, allow_outage=True)
    assert outcome.code == "only-copy"


def test_a_swap_cannot_be_rolled_back():
    world = built(THREE)
    succeed(world, SWAPPED)
    assert refusal(world, SWAPPED, "rollback").code == "past-return"


def test_a_cluster_is_not_destroyed_in_part():
    world = built(THREE)
    world.cut_power("cp2")
    assert refusal(world, THREE, "destroy").code == "unreachable"
