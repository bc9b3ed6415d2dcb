"""The rules of a takeover from kubeadm, and that the simulation objects to an unsafe one."""

import pytest

from keelwright.model import services as named
from keelwright.model.steps import takeover
from tests.simulation.catalogue import BY_NAME, undisturbed
from tests.simulation.cluster_files import flag, kubernetes
from tests.simulation.events import aged, dead
from tests.simulation.failures import BrokenInvariantError
from tests.simulation.operations import USUAL
from tests.simulation.scenarios import refusal, succeed
from tests.simulation.takeovers import KUBESPRAY, TAKEOVER, check_is_kubeadms, files
from tests.simulation.unsafe_plans import tamper, with_fields, without


def halfway():
    """cp1's API server is parked, and ours does not run yet."""
    return next(each.copy() for each in TAKEOVER.moments(0) if named.API_SERVER in each["cp1"].parked)


def test_a_takeover_that_was_killed_can_be_given_back():
    world = halfway()
    succeed(world, TAKEOVER.spec, "rollback")
    check_is_kubeadms(world)


def test_a_rollback_that_resumes_while_the_api_is_down_still_deletes_our_objects():
    operation = BY_NAME["give a single node back to kubeadm"]
    world = next(each.copy() for each in operation.moments(0) if not each.api_servers)
    assert world.store.contents.objects
    succeed(world, operation.spec, "rollback", allow_outage=True)
    check_is_kubeadms(world)


def test_a_rollback_that_was_killed_amid_its_first_write_copies_the_record_first():
    def is_on_one_host(world):
        stages = [each.record.record.journal.takeover.stage for each in world.machines.values() if each.record]
        return stages.count("giving-back") == 1

    operation = BY_NAME["give back to kubeadm"]
    world = next(each.copy() for each in operation.moments(0) if is_on_one_host(each))
    succeed(world, operation.spec, "rollback")
    check_is_kubeadms(world)


def test_nothing_else_is_done_halfway_and_every_host_must_answer():
    world = halfway()
    assert refusal(world, TAKEOVER.spec, "reboot", hosts=("w1",)).code == "unfinished"
    dead("w1")(world)
    assert refusal(world, TAKEOVER.spec).code == "unreachable"


def test_a_failed_takeover_says_that_kubeadm_has_the_cluster_again():
    assert undisturbed("fail to take over etcd")[1].remedy == "The cluster was given back to kubeadm."


def test_the_cluster_is_not_given_back_once_kubeadms_certificates_may_have_expired():
    world, _ = undisturbed(TAKEOVER.name)
    aged(days=31)(world)
    assert refusal(world, TAKEOVER.spec, "rollback").code == "past-return"


def test_after_the_first_change_a_rollback_undoes_only_that_change():
    world, _ = undisturbed(TAKEOVER.name)
    _, changed = files(USUAL, kubernetes=kubernetes(scheduler=flag("v")))
    succeed(world, changed)
    assert not succeed(world, changed, "rollback").hosts_of(takeover.GiveBack)
    assert refusal(world, TAKEOVER.spec, "rollback").code == "no-change"


@pytest.mark.parametrize(
    ("name", "edit", "error_text"),
    [
        (TAKEOVER.name, with_fields(takeover.TakeOver, guard=None), "without a guard"),
        (TAKEOVER.name, without(takeover.TakeOver, "w1"), "lose their certificates"),
        (KUBESPRAY.name, with_fields(takeover.TakeOver, bypasses_proxy=False), "through the proxy"),
        ("give back to kubeadm", without(takeover.ParkCertificates, "cp2"), "without its certificates"),
        ("give back to kubeadm", without(takeover.GiveBack, "w1"), "still parked"),
    ],
)
def test_an_unsafe_takeover_is_caught(name, edit, error_text):
    with pytest.raises(BrokenInvariantError, match=error_text):
        tamper(BY_NAME[name], step=edit)
