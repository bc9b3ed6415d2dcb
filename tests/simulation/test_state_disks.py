"""A full state disk stops nothing else, and copies of etcd's data do not pile up."""

from datetime import UTC, datetime

from keelwright.model import paths, steps
from keelwright.model.services import SCHEDULER
from keelwright.model.steps.etcd import ReleaseReserve
from keelwright.observe.status.report import status_of
from keelwright.plan.phases.state_disks import expired
from tests.simulation.observer import gather_facts
from tests.simulation.operations import THREE
from tests.simulation.scenarios import built, refusal, succeed


def with_full_disks(*names, has_reserve):
    world = built(THREE)
    for name in names:
        world[name].free_bytes, world[name].has_reserve = 0, has_reserve
    world["cp3"].stop(SCHEDULER)
    return world


def test_status_fails_and_the_reserve_lets_a_repair_through_and_comes_back():
    world = with_full_disks("cp1", has_reserve=True)
    (finding,) = (
        each for each in status_of(THREE, gather_facts(world, THREE), steps.Plan()).findings if each.code == "disk"
    )
    assert (finding.severity, finding.host) == ("error", "cp1")
    assert paths.STATE in finding.message
    assert succeed(world, THREE).hosts_of(ReleaseReserve) == ["cp1"]
    assert not world["cp1"].has_reserve
    world["cp1"].free_bytes = 1 << 30
    world["cp3"].stop(SCHEDULER)
    succeed(world, THREE)
    assert world["cp1"].has_reserve


def test_the_other_control_plane_nodes_are_repaired_beside_one_whose_disk_stays_full():
    world = with_full_disks("cp1", has_reserve=False)
    assert "its state disk is full" in succeed(world, THREE, ends="incomplete").message
    assert world.is_ready("cp3", SCHEDULER)


def test_a_majority_of_full_disks_is_named_and_not_taken_for_dead():
    outcome = refusal(with_full_disks("cp1", "cp2", has_reserve=False), THREE)
    assert outcome.remedy == f"Free some room in {paths.STATE} on cp1. Free some room in {paths.STATE} on cp2."


def test_copies_go_after_a_week_but_for_the_newest_of_each_kind():
    old = (f"{paths.SET_ASIDE}/20260101T000000Z-abc/etcd", f"{paths.SNAPSHOTS}/20260222T000000Z.db")
    kept = (
        f"{paths.SET_ASIDE}/20260102T000000Z-abc/etcd",
        f"{paths.SNAPSHOTS}/20260223T000000Z.db",
        f"{paths.SNAPSHOTS}/20260301T000000Z.db",
        f"{paths.SNAPSHOTS}/by-hand.db",
        f"{paths.BEFORE_RESTORE}/prod-490e4f7d-20250101T000000.000Z.tar.zst",
    )
    assert expired((*kept, *old), datetime(2026, 3, 1, 12, tzinfo=UTC)) == old
