"""The way that operations on the etcd cluster take, and what they leave behind."""

import pytest

from keelwright.model import services as named
from keelwright.model import steps
from keelwright.model.steps import etcd
from tests.simulation.catalogue import BY_NAME, undisturbed
from tests.simulation.events import BACKUP
from tests.simulation.operations import CONTROL_PLANES
from tests.simulation.run import Run


def keeps_all_writes(name):
    world, _ = undisturbed(name)
    return world.store.contents.holds(BY_NAME[name].begin().client_writes.acknowledged)


@pytest.mark.parametrize(
    "name",
    [
        "restart the lone member",
        "grow from auxiliaries to three",
        "shrink from three to auxiliaries",
        "move etcd to dedicated hosts",
        "move etcd back to the control-plane nodes",
        "move etcd to a whole new set",
        "change an external endpoint",
    ],
)
def test_clients_are_served_by_the_same_etcd_cluster_at_every_moment(name):
    operation = BY_NAME[name]
    token = operation.begin().store.token
    assert all(world.api_endpoints and world.store.token == token for world in operation.moments(0))


def test_auxiliaries_spare_a_growing_cluster_the_moment_of_two_voters():
    assert min(len(world.store.voters) for world in BY_NAME["grow from auxiliaries to three"].moments(0)) == 3


def test_a_firewalled_joining_member_is_refused_with_nothing_changed():
    name = "move etcd behind a firewall"
    world, outcome = undisturbed(name)
    assert outcome.is_refusal
    assert world["cp1"].record == BY_NAME[name].begin()["cp1"].record
    assert not any(world[name].artifacts for name in ("etcd1", "etcd2", "etcd3"))


def test_a_migration_takes_a_backup_and_sets_the_old_data_aside():
    name = "migrate to dedicated hosts"
    (world, _), old = undisturbed(name), BY_NAME[name].begin().store.token
    assert world.store.token != old
    assert world["cp1"].record.record.journal.backup in world.backups
    assert [data.store for name in CONTROL_PLANES for data in world[name].aside] == [old] * 3


@pytest.mark.parametrize(
    "name",
    [
        "fail to copy the keys",
        "fail to fence a control-plane node",
        "fail to compare the keys",
        "call a migration off by rollback",
        "call a migration off by the old file",
    ],
)
def test_a_migration_that_is_given_up_returns_to_the_untouched_source(name):
    (world, _), source = undisturbed(name), BY_NAME[name].begin().store
    assert (world.store.token, world.store.members) == (source.token, source.members)


def test_going_back_from_a_migration_makes_a_third_etcd_cluster_with_the_new_writes():
    world, _ = undisturbed("roll back a migration")
    assert len(world.client_writes.former_stores - {world.store.token}) == 2
    assert keeps_all_writes("roll back a migration")


@pytest.mark.parametrize("name", ["migrate to dedicated hosts", "roll back a migration"])
def test_the_old_file_cannot_take_the_old_members_before_the_new_etcd_cluster_is_verified(name):
    operation = BY_NAME[name]
    old_file = operation.start if operation.command == "migrate" else operation.file
    source = operation.begin().store.token
    world = next(each for each in operation.moments(0) if each["cp1"].record.record.etcd_token != source).copy()
    outcome = Run(world).run(old_file, allow_outage=True)
    assert (outcome.code, outcome.steps) == ("unfinished", ())


def test_a_restore_goes_back_to_the_backup_and_keeps_the_later_writes_aside():
    (world, _), before = undisturbed("restore in place"), BY_NAME["restore in place"].begin()
    _, saved = world.backups[BACKUP]
    assert (
        world.store.contents.writes & before.client_writes.acknowledged
        == saved.writes
        != before.client_writes.acknowledged
    )
    assert all(world[name].aside[0].contents.holds(before.client_writes.acknowledged) for name in CONTROL_PLANES)


def test_a_worker_that_outlives_its_control_plane_nodes_keeps_its_identity_and_its_kubelet():
    name = "restore on new control-plane nodes beside an old worker"
    world, outcome = undisturbed(name)
    assert world["w1"].identity == BY_NAME[name].begin()["w1"].identity
    assert "w1" not in outcome.hosts_of(steps.Start, named.KUBELET) + outcome.hosts_of(steps.Restart, named.KUBELET)


def test_a_recovery_goes_on_from_the_most_advanced_survivor():
    name = "recover from the more advanced of two survivors"
    _, outcome = undisturbed(name)
    assert outcome.hosts_of(etcd.RestoreEtcd) == ["cp2"]
    assert keeps_all_writes(name)


@pytest.mark.parametrize("name", ["take back the old majority", "clear the old majority"])
def test_an_old_majority_that_returns_runs_its_own_etcd_cluster_until_it_is_quarantined(name):
    before = BY_NAME[name].begin()
    (old,) = before.backends["cp2"]
    world, _ = undisturbed(name)
    assert old != before.store.token == world.store.token
    assert [data.store for host in ("cp2", "cp3") for data in world[host].aside] == [old, old]


def test_the_leader_is_defragmented_last():
    _, outcome = undisturbed("defragment")
    assert outcome.hosts_of(etcd.Defragment) == ["cp2", "cp3", BY_NAME["defragment"].begin().store.leader]
    assert not outcome.hosts_of(etcd.Compact)


def test_a_full_etcd_cluster_is_compacted_first_and_its_alarm_cleared_last():
    _, outcome = undisturbed("defragment a full store")
    assert [step.action for step in outcome.steps] == ["compact", *["defragment"] * 3, "clear-alarm"]
