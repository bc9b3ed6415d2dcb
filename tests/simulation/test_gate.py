"""Which runs the checks before a change may refuse."""

import pytest

from keelwright.model import services as named
from keelwright.model import steps
from tests.simulation.cluster_files import cluster, flag, kubernetes
from tests.simulation.events import dead, failing, stopped
from tests.simulation.scenarios import built, refusal, succeed

HOSTS = "cp1 cp2 cp3 w1"
FILE, EDITED = cluster(HOSTS), cluster(HOSTS, kubernetes=kubernetes(scheduler=flag("v")))


def after(event):
    world = built(FILE)
    event(world)
    return world


@pytest.mark.parametrize("check", ["etcd", "api"])
def test_no_planned_change_starts_over_a_failing(check):
    assert refusal(after(failing(check)), EDITED).code == "unhealthy"
    assert refusal(after(failing(check)), FILE, "reboot", hosts=("cp2",)).code == "unhealthy"


def test_a_stopped_member_is_repaired_before_a_change_and_not_beneath_it():
    world = after(stopped(named.ETCD, "cp3"))
    assert refusal(world, EDITED).code == "unhealthy"
    succeed(world, FILE)
    succeed(world, EDITED)


def test_a_dead_host_is_removed_without_asking_the_checks():
    assert not succeed(after(dead("cp3")), cluster("cp1 cp2 cp4 w1"), fenced=frozenset({"cp3"})).hosts_of(
        steps.Baseline
    )


def test_a_repair_that_could_not_be_proved_does_not_undo_later_changes():
    world = after(stopped(named.PROXY, "w1"))
    failing("dns")(world)
    succeed(world, FILE, ends="verify")
    succeed(world, EDITED)
