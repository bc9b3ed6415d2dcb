"""What the passes of `reconcile` do about a dead host."""

from contextlib import suppress
from datetime import timedelta
from itertools import count

import pytest

from keelwright.model import services as named
from keelwright.model import steps
from keelwright.model.steps.dead_hosts import PowerCycle
from keelwright.render.objects.node import is_out_of_service
from tests.simulation.catalogue import BY_NAME
from tests.simulation.cluster_files import cluster
from tests.simulation.end_state import check_matches, is_blank
from tests.simulation.events import back, dead, doomed, in_turn, locked, outdated, powered_on, scrapped, stopped
from tests.simulation.operations import THREE, THREE_BY_SSH, USUAL
from tests.simulation.scenarios import succeed
from tests.simulation.spares import SPARED, WORKERS, final, swapped, with_spares
from tests.simulation.status_invariants import after
from tests.simulation.unattended import Copy

check_swapped = BY_NAME["swap a spare in for the VIP holder"].check


def later(copy, seconds=301):
    """What the pass after that time has done."""
    copy.world.age += timedelta(seconds=seconds)
    return [(each.kind, each.host, each.outcome) for each in copy.run_pass().actions]


def watching(*events, spec):
    copy = Copy(after(*events, spec=spec), spec)
    assert later(copy, 0) == []
    return copy


def test_a_spare_stands_in_after_the_threshold_and_the_dead_host_is_quarantined():
    copy = watching(dead("cp1"), spec=SPARED)
    assert (later(copy, 290), copy._reconciler.longest_pause) == ([], 10)
    assert later(copy, 10) == [("swap", "cp1", "done")]
    assert [each.event for each in copy.notices] == ["started", "done"]
    report = copy.run_pass()
    assert (report.state, report.holds) == ("healthy", ())
    back("cp1")(copy.world)
    assert later(copy, 0) == [("quarantine", "cp1", "done")] and is_blank(copy.world["cp1"])
    check_swapped(copy.world)


class _KilledError(Exception):
    pass


@pytest.mark.parametrize("moment", [2, 9, 30, 60])
def test_another_copy_finishes_a_swap(moment):
    copy, moments = watching(dead("cp1"), spec=SPARED), count()

    def kill(_):
        if next(moments) == moment:
            raise _KilledError

    copy.on_progress = kill
    with suppress(_KilledError):
        later(copy)
    assert next(moments) == moment + 1
    assert Copy(copy.world, SPARED, copy.around).run_pass().state == "healthy"
    check_swapped(copy.world)


@pytest.mark.parametrize("fault", [locked("cp1"), dead("cp1", "cp2")])
def test_a_host_that_lives_and_two_that_are_dead_change_nothing(fault):
    copy = watching(fault, spec=SPARED)
    assert (later(copy), later(copy), copy.locks) == ([], [], 0)


def test_without_a_spare_somebody_is_told_once():
    copy = watching(dead("cp1"), spec=THREE_BY_SSH)
    assert later(copy) == later(copy) == []
    assert [(each.event, each.kind, each.host) for each in copy.notices] == [("held", "dead", "cp1")]


def test_a_power_cycle_comes_first():
    copy = watching(dead("w1"), spec=THREE)
    assert later(copy) == [("power-cycle", "w1", "done")]
    check_matches(copy.world, THREE)


def test_a_machine_that_does_not_start_again_is_replaced_on_its_disk():
    copy = watching(dead("w1"), doomed(PowerCycle.key_of("w1")), spec=THREE)
    assert (later(copy), later(copy, 100)) == ([("power-cycle", "w1", "failed")], [])
    assert later(copy) == [("release-pods", "w1", "done"), ("replace", "w1", "done")]
    assert all(step.keep_disk for step in copy.steps if isinstance(step, steps.DeleteMachine))
    assert not is_out_of_service(copy.world.nodes["w1"])
    check_matches(copy.world, THREE)


@pytest.mark.parametrize("host", ["cp2", "w1"])
def test_a_machine_that_was_deleted_is_made_again(host):
    copy = watching(scrapped(host), spec=THREE)
    assert later(copy)[-1] == ("replace", host, "done")
    check_matches(copy.world, THREE)


def test_a_fence_that_fails_holds_up_no_swap_and_gets_three_tries():
    copy = watching(dead("w1"), doomed("w1/run-fence/"), spec=WORKERS)
    failed = ("release-pods", "w1", "failed")
    assert [later(copy) for _ in range(4)] == [[failed, ("swap", "w1", "done")], [failed], [failed], []]
    assert "w1" in copy.world.busy and not is_out_of_service(copy.world.nodes["w1"])


def test_the_node_goes_once_a_later_fence_has_worked():
    copy = watching(dead("w1"), doomed("w1/run-fence/"), spec=WORKERS)
    later(copy)
    copy.world.doomed.clear()
    assert (later(copy), later(copy)) == ([("release-pods", "w1", "done")], [("delete-node", "w1", "done")])
    assert copy.world.nodes.keys() == {host.name for host in final(copy.world, WORKERS).hosts}


def test_a_spare_that_was_reinstalled_is_prepared_again():
    world = after(lambda world: world["cp4"].reinstall(), spec=SPARED)
    assert later(Copy(world, SPARED), 0) == [("put-back", None, "done")] and world["cp4"].artifacts


def test_a_quarantine_repairs_no_other_host():
    copy = Copy(after(swapped(SPARED, "cp1", "cp4"), back("cp1"), stopped(named.KUBELET, "w1"), spec=SPARED), SPARED)
    assert later(copy, 0) == [("quarantine", "cp1", "done"), ("repair", "w1", "done")]


def test_a_power_cycle_that_was_refused_is_still_owed():
    copy = watching(dead("w1"), spec=THREE)
    copy.before_lock = lambda: in_turn(powered_on("w1"), locked("w1"))(copy.world)
    assert later(copy) == [("power-cycle", "w1", "failed")]
    copy.before_lock, copy.world["w1"].refuses_login = lambda: None, False
    dead("w1")(copy.world)
    assert (later(copy), later(copy)) == ([], [("power-cycle", "w1", "done")])


def test_a_machine_that_cannot_be_made_holds_up_neither_repairs_nor_a_renewal():
    no_capacity = (doomed(each.key_of("w1")) for each in (PowerCycle, steps.CreateMachine))
    copy = watching(dead("w1"), *no_capacity, spec=cluster(USUAL, pki={"leafLifetime": "1h"}))
    for _ in range(4):
        later(copy)
    stopped(named.SCHEDULER, "cp2")(copy.world)
    assert later(copy, 1200) == [("repair", "cp2", "done"), ("renew", None, "done")]
    copy.world.doomed.clear()
    assert later(copy, 86400) + later(copy) == [("renew", None, "done"), ("replace", "w1", "done")]
    assert copy.world.is_ready("w1", named.KUBELET)


def test_no_second_swap_begins_while_one_is_unfinished():
    spec = with_spares(f"{USUAL} w2 w3", "w4 w5")
    copy = watching(dead("w1"), doomed(steps.Start.key_of("w4", named.KUBELET)), spec=spec)
    assert ("swap", "w1", "failed") in later(copy)
    dead("w2")(copy.world)
    assert {kind for kind, _, _ in later(copy) + later(copy)} == {"resume"}


@pytest.mark.parametrize(("host", "spare", "unit"), [("w1", "w4", named.KUBELET), ("cp1", "cp4", named.KUBELET)])
def test_a_spare_that_cannot_join_holds_up_neither_repairs_nor_a_renewal(host, spare, unit):
    spec = with_spares(f"{USUAL} w2 w3", spare, pki={"leafLifetime": "1h"})
    copy = watching(dead(host), doomed(steps.Start.key_of(spare, unit)), spec=spec)
    for _ in range(4):
        later(copy)
    stopped(named.SCHEDULER, "cp2")(copy.world)
    assert later(copy, 1200) == [("repair", "cp2", "done"), ("renew", None, "done")]
    assert "gave-up" in {hold.reason for hold in copy.run_pass().holds}
    assert host in copy.world["cp2"].record.record.hosts
    copy.world.doomed.clear()
    succeed(copy.world, spec)
    succeed(copy.world, edited := final(copy.world, spec))
    assert copy.world.is_ready(spare, unit) and not succeed(copy.world, edited).steps


@pytest.mark.parametrize("spec", [with_spares(f"{USUAL} w2 w3 w4", "w5"), cluster(f"{USUAL} w2 w3 w4")])
def test_the_run_for_a_dead_host_restarts_nothing_on_another(spec):
    copy = watching(dead("w1"), doomed(PowerCycle.key_of("w1")), spec=spec)
    copy.before_lock = lambda: outdated(named.KUBELET, "w2")(copy.world)
    kinds = [kind for kind, _, outcome in later(copy) + later(copy) if outcome == "done"]
    (run,) = (run for run in copy.runs if any(isinstance(step, steps.Enroll | steps.CreateMachine) for step in run))
    assert {"swap", "replace"} & {*kinds}
    assert [step.title for step in run if type(step) is steps.Restart and step.component == named.KUBELET] == []
