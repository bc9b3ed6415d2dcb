"""What `reconcile` repairs with nobody there, and what it leaves alone."""

from contextlib import suppress
from datetime import timedelta
from itertools import count

import pytest

from keelwright.model import services as named
from keelwright.model import steps
from keelwright.model.state.record import Stage
from keelwright.plan.recording import recorded
from keelwright.plan.repair import unreachable
from tests.simulation import events
from tests.simulation.catalogue import BY_NAME, undisturbed
from tests.simulation.cluster_files import cluster, kubernetes
from tests.simulation.end_state import check_matches
from tests.simulation.events import altered, damaged, dead, in_turn, locked, outdated, stopped, wiped
from tests.simulation.observer import gather_facts
from tests.simulation.operations import CONTROL_PLANES, FLAGGED, MOVED, ONE, SSH, THREE, THREE_BY_SSH, USUAL
from tests.simulation.scenarios import built, succeed
from tests.simulation.unattended import Copy, Surroundings

HOURLY = cluster(USUAL, pki={"leafLifetime": "1h"})
AS_PODS = cluster(USUAL, kubernetes=kubernetes(runtime="pods"))
SEVEN = cluster(f"{USUAL} w2 w3 w4", provider=SSH)
KUBELET_STOPS = stopped(named.KUBELET, "w1")


def after(event, spec=THREE, file=None) -> Copy:
    event(world := built(spec))
    return Copy(world, file or spec)


def record_of(copy, spec=THREE):
    return recorded(gather_facts(copy.world, spec))


def did(report):
    return [(action.kind, action.host, action.outcome) for action in report.actions]


def held(report):
    return [(hold.reason, hold.host) for hold in report.holds]


def restarts(copy):
    return [(step.host, step.component) for step in copy.steps if type(step) is steps.Restart]


def files_lost(world):
    for path in world["cp1"].unit(named.API_SERVER).manifest:
        del world["cp1"].files[path]


def record_lost(world):
    world["cp3"].record = None


def start_is_doomed(host, component):
    return in_turn(stopped(component, host), events.doomed(steps.Start.key_of(host, component)))


def test_a_healthy_cluster_is_not_even_locked():
    copy = Copy(built(THREE), THREE)
    report = copy.run_pass()
    assert (report.state, report.actions, report.holds, copy.locks, copy.notices) == ("healthy", (), (), 0, [])


@pytest.mark.parametrize(
    ("event", "kind", "host"),
    [
        (KUBELET_STOPS, "repair", "w1"),
        (stopped(named.ETCD, "cp2"), "repair", "cp2"),
        (stopped(named.KEEPALIVED, "cp1"), "repair", "cp1"),
        (files_lost, "repair", "cp1"),
        (record_lost, "repair", "cp3"),
        (wiped("cp1"), "repair", "cp1"),
        (wiped("w1"), "repair", "w1"),
        (damaged("cp2"), "repair", "cp2"),
        (in_turn(altered("cp3"), events.found_corrupt), "repair", "cp3"),
        (stopped(named.ETCD, *CONTROL_PLANES), "quorum", None),
        (events.out_of_space, "defrag", None),
        (outdated(named.SCHEDULER, "cp2"), "restart", None),
        (events.aged(days=3000), "renew", None),
    ],
)
def test_one_pass_repairs_it_in_one_run_and_tells_of_it(event, kind, host):
    copy = after(event)
    report = copy.run_pass()
    assert (report.state, did(report), copy.locks) == ("healthy", [(kind, host, "done")], 1), report
    assert [(notice.event, notice.kind, notice.host) for notice in copy.notices] == [("done", kind, host)]
    check_matches(copy.world, THREE)


def test_the_only_control_plane_node_is_repaired_before_the_worker_that_misses_it():
    copy = after(stopped(named.API_SERVER, "cp1"), ONE)
    assert did(copy.run_pass()) == [("repair", "cp1", "done")]
    check_matches(copy.world, ONE)


@pytest.mark.parametrize("event", [stopped(named.KUBELET, "cp2"), damaged("cp2"), events.aged(days=3000)])
def test_a_control_plane_of_pods_is_repaired_too(event):
    copy = after(event, AS_PODS)
    report = copy.run_pass()
    assert (report.state, [action.outcome for action in report.actions]) == ("healthy", ["done"])
    check_matches(copy.world, AS_PODS)


def test_a_full_disk_gives_up_its_reserve_and_is_then_reported():
    copy = after(lambda world: setattr(world["cp2"], "free_bytes", 0))
    assert did(copy.run_pass()) == [("repair", "cp2", "done")]
    copy.world["cp2"].free_bytes, copy.world["cp2"].has_reserve = 0, False
    assert held(copy.run_pass()) == [("refused", "cp2")]


def test_hosts_are_repaired_one_at_a_time_and_checked_once():
    copy = after(in_turn(KUBELET_STOPS, stopped(named.SCHEDULER, "cp1"), stopped(named.ETCD, "cp3")))
    assert copy.run_pass().state == "healthy"
    assert [{step.host for step in run if isinstance(step, steps.Start)} for run in copy.runs] == [
        {"cp3"},
        {"cp1"},
        {"w1"},
    ]
    assert sum(isinstance(step, steps.Verify) for step in copy.steps) == 1
    check_matches(copy.world, THREE)


@pytest.mark.parametrize("edit", [FLAGGED, cluster("cp1 cp2 cp4 w2"), cluster(USUAL, pki={"leafLifetime": "1h"})])
def test_an_edit_of_the_file_is_never_applied(edit):
    copy = after(KUBELET_STOPS, file=edit)
    before = record_of(copy)
    assert did(copy.run_pass()) == [("repair", "w1", "done")]
    assert (record_of(copy).spec, record_of(copy).keys, restarts(copy)) == (before.spec, before.keys, [])
    assert sorted(copy.world.machines) == USUAL.split()


def test_what_a_newer_keelwright_renders_restarts_nothing_and_holds_up_no_repair():
    copy = after(in_turn(outdated(named.SCHEDULER, *CONTROL_PLANES), stopped(named.SCHEDULER, "cp1")))
    report = copy.run_pass()
    assert (report.state, did(report), restarts(copy)) == ("healthy", [("repair", "cp1", "done")], [])
    assert held(report) == [("needs-apply", None)] * 2
    assert (did(copy.run_pass()), copy.locks, record_of(copy).stage) == ([], 1, Stage.SETTLED)


def test_a_machine_with_another_image_is_not_replaced():
    copy = after(lambda world: setattr(world["w1"], "image", "other"))
    assert (copy.run_pass().state, copy.locks) == ("healthy", 0)


def test_a_failed_backup_is_taken_again():
    copy = Copy(built(THREE), THREE, Surroundings(failed_backups={"cp2"}))
    assert (did(copy.run_pass()), len(copy.world.backups)) == ([("backup", "cp2", "done")], 1)


def test_etcd_is_defragmented_only_while_all_its_members_are_there():
    copy = after(in_turn(lambda world: setattr(world.store, "bloated", frozenset({"cp2"})), locked("cp3")))
    assert did(copy.run_pass()) == []
    copy.world["cp3"].refuses_login = False
    assert (did(copy.run_pass()), copy.world.store.bloated) == ([("defrag", None, "done")], frozenset())


def test_certificates_of_an_hour_are_renewed_in_time_again_and_again():
    copy, renewals = Copy(built(HOURLY), HOURLY), 0
    for _ in range(14):
        copy.world.age += timedelta(minutes=7)
        assert record_of(copy, HOURLY).keys.leaves_valid_until - copy.world.now > timedelta(minutes=13)
        report = copy.run_pass()
        assert report.state == "healthy", report
        renewals += len(report.actions)
    assert renewals == 2
    check_matches(copy.world, HOURLY)


def test_certificates_that_have_expired_are_renewed():
    copy = after(events.aged(days=1), HOURLY)
    assert did(copy.run_pass()) == [("renew", None, "done")]
    check_matches(copy.world, HOURLY)


def test_a_renewal_that_needs_an_outage_is_left_to_the_operator_and_holds_up_no_repair():
    copy = after(in_turn(events.aged(days=3000), KUBELET_STOPS), ONE)
    keys, report = record_of(copy, ONE).keys, copy.run_pass()
    assert (did(report), held(report)) == ([("repair", "w1", "done")], [("refused", None)])
    assert "--allow-outage" in report.holds[0].message
    assert (record_of(copy, ONE).keys, copy.locks) == (keys, 1)


@pytest.mark.parametrize("host", ["w1", "cp3"])
def test_a_host_that_missed_a_renewal_gets_its_certificates_when_it_is_back(host):
    copy = after(in_turn(events.aged(days=3000), dead(host)), THREE_BY_SSH)
    assert did(copy.run_pass()) == [("renew", None, "done")]
    copy.world[host].power_on()
    assert copy.run_pass().state == "healthy"
    check_matches(copy.world, THREE_BY_SSH)


def test_three_tries_are_all_that_all_copies_and_restarts_get_together():
    first = after(start_is_doomed("w1", named.KUBELET))
    copies = [Copy(first.world, THREE, first.around) for _ in range(5)]
    reports = [copy.run_pass() for copy in copies]
    assert [[action.attempt for action in report.actions] for report in reports] == [[1], [2], [3], [], []]
    assert (held(reports[-1]), sum(copy.locks for copy in copies)) == ([("gave-up", "w1")], 3)
    assert [notice.event for copy in copies for notice in copy.notices] == ["failed"] * 3 + ["held"]
    first.world.age += timedelta(days=1)
    assert first.run_pass().actions[0].attempt == 1


def test_a_host_that_was_given_up_on_holds_up_neither_repairs_nor_a_renewal():
    copy = after(start_is_doomed("w1", named.KUBELET), HOURLY)
    for _ in range(3):
        copy.run_pass()
    stopped(named.SCHEDULER, "cp2")(copy.world)
    copy.world.age += timedelta(minutes=40)
    assert did(copy.run_pass()) == [("repair", "cp2", "done"), ("renew", None, "done")]
    assert {host for host, component in restarts(copy) if component == named.API_SERVER} == set(CONTROL_PLANES)


def test_tries_start_again_once_the_host_was_seen_to_be_well():
    copy = after(start_is_doomed("w1", named.KUBELET))
    for _ in range(3):
        copy.run_pass()
    copy.world.doomed.clear()
    succeed(copy.world, THREE)
    assert copy.run_pass().state == "healthy"
    KUBELET_STOPS(copy.world)
    assert [(action.attempt, action.outcome) for action in copy.run_pass().actions] == [(1, "done")]


class KilledError(Exception):
    pass


def killed_at(copy, moment) -> bool:
    moments = count()

    def kill(_):
        if next(moments) == moment:
            raise KilledError

    copy.on_progress = kill
    with suppress(KilledError):
        copy.run_pass()
        return False
    return True


def test_a_try_that_kills_the_process_counts():
    first = after(KUBELET_STOPS)
    assert [killed_at(Copy(first.world, THREE, first.around), 0) for _ in range(4)] == [True, True, True, False]


@pytest.mark.parametrize(("event", "stride"), [(damaged("cp2"), 4), (events.aged(days=3000), 23)])
def test_another_copy_finishes_what_a_killed_one_began(event, stride):
    for moment in count(1, stride):
        if not killed_at(first := after(event), moment):
            break
        report = Copy(first.world, THREE, first.around).run_pass()
        assert report.state == "healthy", (moment, report)
        check_matches(first.world, THREE)
    assert moment > 2 * stride


@pytest.mark.parametrize("failed_backups", [set(), {"cp1"}])
def test_of_two_copies_that_have_decided_the_same_only_one_acts(failed_backups):
    world, around = built(THREE), Surroundings(failed_backups=set(failed_backups))
    if not failed_backups:
        KUBELET_STOPS(world)
    slow, quick = Copy(world, THREE, around), Copy(world, THREE, around)
    slow.before_lock = quick.run_pass
    report = slow.run_pass()
    assert (report.state, report.actions, slow.steps, len(quick.notices)) == ("healthy", (), [], 1)


@pytest.mark.parametrize("event", [dead("cp1", "cp2"), locked("cp3", "w1"), locked(*USUAL.split())])
def test_nothing_is_done_while_more_than_a_third_of_the_hosts_cannot_be_reached(event):
    copy = after(in_turn(stopped(named.SCHEDULER, *CONTROL_PLANES), event), THREE_BY_SSH)
    for _ in range(2):
        copy.world.age += timedelta(hours=1)
        assert copy.run_pass().state == "held"
    assert (copy.locks, [notice.event for notice in copy.notices]) == (0, ["held"])


def test_no_member_is_rebuilt_while_more_than_a_third_of_the_hosts_look_unhealthy():
    copy = after(in_turn(damaged("cp2"), locked("w1")))
    report = copy.run_pass()
    assert (copy.locks, report.unhealthy) == (0, ("cp2", "w1"))
    assert ("too-many-unhealthy", None) in held(report)


def test_a_run_stops_when_too_many_hosts_go_while_it_is_under_way():
    copy = after(damaged("cp2"), SEVEN)
    copy.on_progress = locked("w2", "w3", "w4")
    report = copy.run_pass()
    assert (did(report), held(report)) == ([("repair", "cp2", "failed")], [("too-many-unhealthy", None)])
    assert not any(isinstance(step, steps.AddLearner) for step in copy.steps)


def test_a_lost_quorum_is_never_recovered():
    copy = after(damaged("cp1", "cp2"), SEVEN)
    assert (held(copy.run_pass()), copy.locks) == ([("refused", None)], 0)


@pytest.mark.parametrize("host", ["w1", "cp2"])
def test_a_host_in_maintenance_is_left_alone(host):
    copy = after(events.applied(THREE, "maintenance start", host=host))
    stopped(named.SCHEDULER, "cp1")(copy.world)
    assert did(copy.run_pass()) == [("repair", "cp1", "done")]
    dead(host)(copy.world)
    for _ in range(2):
        copy.world.age += timedelta(hours=1)
        assert copy.run_pass().state == "healthy"
    assert host not in {step.host for step in copy.steps}


def test_it_keeps_away_while_an_operator_has_the_lock():
    copy = after(KUBELET_STOPS)
    copy.around.lock_holder = "ada"
    assert (copy.run_pass().state, copy.locks, copy.notices) == ("busy", 0, [])


def is_changing(world):
    return all(world[name].record.record.stage == Stage.CHANGING for name in CONTROL_PLANES)


@pytest.mark.parametrize(
    "event",
    [
        events.killed(FLAGGED, "apply", is_changing),
        events.killed(THREE, "reboot", is_changing, hosts=("w1",)),
        events.killed(THREE, "rotate", is_changing, subject="encryption-key"),
    ],
)
def test_an_operators_unfinished_change_is_not_continued(event):
    copy = after(in_turn(event, stopped(named.SCHEDULER, "cp2")))
    report = copy.run_pass()
    assert (report.state, held(report), copy.locks) == ("waiting", [("unfinished", None)], 0)


def test_a_change_that_begins_between_the_decision_and_the_lock_is_not_continued():
    copy = after(KUBELET_STOPS)
    copy.before_lock = lambda: events.killed(FLAGGED, "apply", is_changing)(copy.world)
    assert (held(copy.run_pass()), copy.steps) == ([("unfinished", None)], [])


def test_a_move_to_another_pod_network_that_was_taken_back_holds_up_no_repair():
    name = "roll back half a network move"
    world, _ = undisturbed(name)
    KUBELET_STOPS(world)
    assert did(Copy(world, BY_NAME[name].end).run_pass()) == [("repair", "w1", "done")]


def test_a_repair_leaves_a_paused_rotation_where_it_is():
    copy = after(in_turn(events.applied(THREE, "rotate", ends="paused", subject="ca"), KUBELET_STOPS))
    before = record_of(copy)
    assert did(copy.run_pass()) == [("repair", "w1", "done")]
    assert (record_of(copy).keys, record_of(copy).journal.rotation) == (before.keys, before.journal.rotation)


def test_a_former_endpoint_is_kept_even_when_its_clients_have_left():
    copy = after(in_turn(events.applied(MOVED, ends="paused"), events.clients_leave, KUBELET_STOPS), file=MOVED)
    assert (copy.run_pass().state, len(record_of(copy, MOVED).journal.former_endpoints)) == ("healthy", 1)


def test_making_way_costs_no_try_and_the_operators_change_has_its_baseline():
    copy = after(KUBELET_STOPS)
    copy.on_progress = lambda world: is_changing(world) and copy.stop.set()
    report = copy.run_pass()
    assert (report.state, did(report)) == ("busy", [("repair", "w1", "interrupted")])
    assert any(isinstance(step, steps.Baseline) for step in succeed(copy.world.copy(), FLAGGED).steps)
    copy.on_progress = lambda _: None
    assert [(action.attempt, action.outcome) for action in copy.run_pass().actions] == [(1, "done")]


def test_the_clock_of_a_host_is_shared_and_starts_again_after_a_sign_of_life():
    first = after(dead("w1"), THREE_BY_SSH)

    def seconds_down_after(seconds):
        copy = Copy(first.world, THREE_BY_SSH, first.around)
        copy.world.age += timedelta(seconds=seconds)
        copy.run_pass()
        with pytest.raises(StopIteration) as end:
            copy.observe().send(None)
        return {name: mark.age for name, mark in unreachable.clocks(end.value.value).items()}

    assert [seconds_down_after(each) for each in (0, 100, 100)] == [{"w1": 0}, {"w1": 100}, {"w1": 200}]
    assert seconds_down_after(86400) == {"w1": 0}
    in_turn(events.powered_on("w1"), locked("w1"))(first.world)
    assert seconds_down_after(100) == {}
    dead("w1")(first.world)
    assert seconds_down_after(100) == {"w1": 0}
