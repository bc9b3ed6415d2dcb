"""`recover` and `backup restore` lose no more than they must, and can be taken up again."""

from dataclasses import replace
from datetime import timedelta

import pytest

from keelwright.clients.etcd.last_write import renewed_at
from keelwright.errors import RefusedError
from keelwright.model.services import ETCD
from keelwright.model.state.backups import GoodBackup, LastBackup
from keelwright.model.steps import MoveDns
from keelwright.model.steps import etcd as store_steps
from keelwright.plan import plan
from keelwright.plan.operations.apply import ApplyRequest
from keelwright.plan.operations.recover import RecoverRequest
from tests.simulation.catalogue import undisturbed
from tests.simulation.cluster_files import cluster
from tests.simulation.disasters import FROM_BACKUP, fenced
from tests.simulation.events import BACKUP, backed_up, dead, in_turn, killed, stopped, wiped
from tests.simulation.handlers.precautions import keep_backup
from tests.simulation.observer import gather_facts
from tests.simulation.operations import CONTROL_PLANES, SSH, THREE, THREE_BY_SSH
from tests.simulation.scenarios import built, succeed

FIVE_BY_SSH = cluster("cp1 cp2 cp3 cp4 cp5 w1", provider=SSH)


def recovery_beside_a_backup(backup_age):
    world = built(THREE)
    in_turn(wiped("cp2", "cp3"))(world)
    seen = gather_facts(world, THREE)
    note = LastBackup(1, GoodBackup(seen.taken - backup_age, "s3://ops/last"))
    etcd = replace(seen.etcd, written={"cp1": seen.taken - timedelta(hours=2)})
    hosts = {**seen.hosts, "cp1": replace(seen.hosts["cp1"], last_backup=note)}
    return plan(RecoverRequest(THREE, "run"), replace(seen, etcd=etcd, hosts=hosts))


def test_a_survivors_age_is_shown_and_a_newer_backup_is_preferred():
    assert "(2:00:00 ago)" in recovery_beside_a_backup(timedelta(hours=3)).warnings[0]
    with pytest.raises(RefusedError, match=r"\(1:00:00 ago\) is newer") as raised:
        recovery_beside_a_backup(timedelta(hours=1))
    assert "keelwright backup restore s3://ops/last" in raised.value.remedy


def test_a_stored_lease_gives_its_renewal_and_anything_else_gives_none():
    spec = b"\x0a\x03cp1\x10\x0f\x1a\x02\x08\x01\x22\x08\x08\x80\xa8\xd6\xb9\x07\x10\x05"
    lease = b"\x0a\x00\x12%c%s" % (len(spec), spec)
    stored = b"k8s\0\x0a\x07\x12\x05Lease\x12%c%s\x1a\x00" % (len(lease), lease)
    assert renewed_at(stored).timestamp() == 2_000_000_000
    assert [renewed_at(each) for each in (b"", stored[:20], b"k8s:enc:aescbc:v1:\xff\xff")] == [None] * 3


@pytest.mark.parametrize(
    "moment",
    [lambda world: world["cp2"].record.record.journal.rebuild, lambda world: len(world.stores) == 2],
    ids=["once it is decided", "once the new store is made"],
)
def test_a_recovery_whose_chosen_host_dies_goes_on_from_the_other_survivor(moment):
    world, lost = built(FIVE_BY_SSH), ("cp3", "cp4", "cp5")
    in_turn(dead(*lost), killed(FIVE_BY_SSH, "recover", moment, **fenced(*lost)), dead("cp1"))(world)
    writes = world.client_writes.acknowledged
    outcome = succeed(world, FIVE_BY_SSH, "recover", **fenced("cp1", *lost))
    assert outcome.hosts_of(store_steps.RestoreEtcd) == outcome.hosts_of(store_steps.AnnounceEtcd) == ["cp2"]
    assert world.store.contents.holds(writes)


def test_a_restore_is_undone_by_restoring_the_backup_that_it_took():
    world = built(THREE)
    in_turn(backed_up)(world)
    writes = world.client_writes.acknowledged
    succeed(world, THREE, "restore", **FROM_BACKUP)
    assert not world.store.contents.holds(writes)
    (way_back,) = world.backups.keys() - {BACKUP}
    succeed(world, THREE, "restore", backup=way_back)
    assert world.store.contents.holds(writes)


def test_an_etcd_cluster_without_a_quorum_is_restored_without_a_backup():
    world = built(THREE)
    in_turn(backed_up, stopped(ETCD, *CONTROL_PLANES))(world)
    assert not succeed(world, THREE, "restore", **FROM_BACKUP).hosts_of(store_steps.BackUpBeforeRestore)


@pytest.mark.parametrize("blank", [(), CONTROL_PLANES], ids=["in place", "on blank control-plane nodes"])
def test_a_key_that_was_shelved_between_the_snapshot_and_the_record_comes_back(blank):
    world = built(THREE)
    snapshot, (old,) = world.store.contents, world["cp1"].record.record.keys.encryption
    succeed(world, THREE, "rotate", subject="encryption-key")
    keep_backup(world, BACKUP, world["cp1"].record.record, snapshot)
    assert old in world["cp1"].record.record.keys.shelved_encryption
    in_turn(wiped(*blank))(world)
    succeed(world, THREE, "restore", **FROM_BACKUP)
    assert world["cp1"].record.record.keys.encryption[1:] == (old,)


@pytest.mark.parametrize(("node", "moves"), [("cp2", [("cp2", "cp3")]), ("w1", [])])
def test_dns_is_moved_off_the_fenced_hosts(node, moves):
    world, _ = undisturbed("recover from a fenced majority")
    snapshot = gather_facts(world, THREE_BY_SSH)
    snapshot = replace(snapshot, kube=replace(snapshot.kube, dns_pods=({"spec": {"nodeName": node}},)))
    planned = plan(ApplyRequest(THREE_BY_SSH, "run", addon_contents={}), snapshot)
    assert [step.away_from for step in planned.steps if isinstance(step, MoveDns)] == moves
