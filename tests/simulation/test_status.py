"""`status` puts the cause first, and its next command is accepted and ends the trouble."""

from dataclasses import replace

import pytest

from keelwright.cli.output.status_text import status_text
from keelwright.model import paths
from keelwright.model import services as named
from keelwright.observe.status.signs import HostSigns, Signs
from tests.simulation import events, test_network_policy, test_presets
from tests.simulation.catalogue import BY_NAME
from tests.simulation.cluster_files import cluster
from tests.simulation.diagnoses import UNKNOWN_KEY, parsed, paste, status
from tests.simulation.etcd_operations import EXTERNAL, LONE
from tests.simulation.events import altered, damaged, dead, found_corrupt, in_turn, locked, stopped, wiped
from tests.simulation.operations import DEDICATED, FIVE, FLAGGED, ONE, SSH, THREE, THREE_BY_SSH
from tests.simulation.scenarios import built, succeed
from tests.simulation.status_invariants import after, check_faults, check_interrupted, codes, full_disk
from tests.unit.status_samples import budget, pod

WITH_FILES = """-f base.yaml -f 'ann'"'"'s prod.yaml'"""
HOLDER = "bob@desk (`apply`, process 7, since 2026-01-01 03:00:00 UTC)"


def first_of(world, spec=THREE, signs=None):
    """The one cause, with its command as it is without the files."""
    first, *rest = (each for each in status(world, spec, signs).findings if each.code != "end-of-life")
    assert [each for each in rest if each.caused_by is None] == []
    assert {(each.caused_by.code, each.next) for each in rest} <= {(first.code, first.next)}
    assert WITH_FILES in first.next
    return first, first.next.replace(f" {WITH_FILES}", "").removeprefix("keelwright ")


def assert_ends_healthy(world, finding, spec=THREE):
    outcome = paste(world, spec, finding.next)
    assert outcome is None or outcome.code == "done", str(outcome)
    assert codes(status(world, spec)) == []


@pytest.mark.parametrize(
    ("happening", "code", "host", "command"),
    [
        (dead("cp1"), "unreachable", "cp1", "lab start cp1"),
        (wiped("cp1"), "blank", "cp1", "apply"),
        (dead("cp2", "cp3"), "etcd-quorum", None, "lab start cp2 cp3"),
        (wiped("cp2", "cp3"), "etcd-quorum", None, "recover"),
        (stopped(named.ETCD, "cp1", "cp3"), "etcd-quorum", None, "apply"),
        (damaged("cp2"), "etcd-damaged", "cp2", "apply"),
        (in_turn(altered("cp3"), found_corrupt), "etcd-damaged", "cp3", "apply"),
        (events.out_of_space, "etcd-alarm", None, "etcd defrag"),
        (stopped(named.KUBELET, "w1"), "stopped", "w1", "apply"),
        (stopped(named.API_BALANCER, "w1"), "stopped", "w1", "apply"),
    ],
)
def test_the_first_finding_is_the_cause_and_its_command_ends_it(happening, code, host, command):
    world = after(happening)
    finding, words = first_of(world)
    assert (finding.severity, finding.code, finding.host, words) == ("error", code, host, command)
    assert bool(finding.precondition) == (command == "recover")
    assert_ends_healthy(world, finding)


def test_expired_certificates_come_before_the_quorum_that_they_have_cost():
    spec = cluster("cp1 w1", pki={"leafLifetime": "30d"})
    world = after(events.aged(days=40), spec=spec)
    finding, words = first_of(world, spec)
    assert (finding.severity, finding.code, words.startswith("rotate certs")) == ("error", "certificates", True)
    assert_ends_healthy(world, finding, spec)


def test_a_dead_control_plane_node_is_removed_only_once_the_file_drops_it():
    world, without = after(dead("cp1"), spec=THREE_BY_SSH), cluster("cp2 cp3 w1", provider=SSH)
    finding, words = first_of(world, THREE_BY_SSH)
    assert (finding.host, words, finding.precondition) == ("cp1", "apply", "cp1 answers again.")
    finding = status(world, without).findings[0]
    assert "--allow-remove cp1" in finding.next and "cp1 is powered off, stays off" in finding.precondition
    assert paste(world, without, finding.next).code == "done"
    assert codes(status(world, without)) == ["uncleared"]


def test_a_lost_majority_is_fenced_on_a_stated_condition_and_taken_back_when_it_returns():
    world = after(dead("cp2", "cp3"), spec=THREE_BY_SSH)
    finding, words = first_of(world, THREE_BY_SSH)
    assert (finding.code, words) == ("etcd-quorum", "recover --fenced cp2 --fenced cp3")
    assert "cp2, cp3 are powered off and will stay off" in finding.precondition
    assert paste(world, THREE_BY_SSH, finding.next).code == "done"
    events.back("cp2", "cp3")(world)
    finding = status(world, THREE_BY_SSH).findings[0]
    assert finding.code == "returned"
    assert_ends_healthy(world, finding, THREE_BY_SSH)


@pytest.mark.parametrize("hosts", [("cp2",), ("cp1", "cp2")])
def test_a_full_disk_comes_first_and_its_reserve_makes_the_cluster_healthy_with_a_warning(hosts):
    world = after(full_disk(*hosts))
    finding = status(world, THREE).findings[0]
    assert (finding.code, finding.host in hosts, parsed(finding.next)[0]) == ("disk", True, "apply")
    assert (finding.precondition, paste(world, THREE, finding.next).code) == ("", "done")
    report = status(world, THREE)
    assert (report.healthy, report.tolerance.failures, codes(report)) == (True, 1, ["disk"] * len(hosts))
    assert "no reserve is left" in report.findings[0].message


@pytest.mark.parametrize(("has_reserve", "command"), [(True, "apply"), (False, "ssh cp2 -- du -h -x -d 1 -a ")])
def test_a_large_file_that_is_not_ours_is_named_and_no_command_deletes_it(has_reserve, command):
    files = {f"{paths.STATE}/only dump": 5 << 30} | ({paths.RESERVE: paths.RESERVE_BYTES} if has_reserve else {})
    world, signs = after(full_disk("cp2")), HostSigns(files=files, folders={paths.ETCD_DATA: 9 << 30})
    world["cp2"].has_reserve = has_reserve
    finding, words = first_of(world, signs=Signs({"cp2": signs}))
    assert words.removesuffix(paths.STATE) == command
    assert "etcd (9.0 GiB)" in finding.advice and "only dump is not Keelwright's" in finding.advice
    assert not any("only dump" in each.next for each in finding.alternatives)


def test_a_smaller_reserve_of_an_earlier_release_is_not_overstated():
    signs = Signs({"cp2": HostSigns(files={paths.RESERVE: 128 << 20})})
    assert "gives up the reserve of 128 MiB" in first_of(after(full_disk("cp2")), signs=signs)[0].advice


@pytest.mark.parametrize(("pause", "age", "severity"), [(1, 2, "error"), (1, 30, "warning"), (25, 30, "error")])
def test_a_members_crash_loop_is_not_blamed_on_another_members_damage(pause, age, severity):
    world, etcd = after(altered("cp3"), found_corrupt), named.ETCD
    signs = HostSigns(restarts={etcd: 9}, restart_ages={etcd: age}, restart_pauses={etcd: pause})
    world["cp2"].stop(etcd)
    (loop,) = (each for each in status(world, THREE, Signs({"cp2": signs})).findings if each.code == "crash-loop")
    assert loop.severity == severity and (loop.caused_by is None or loop.caused_by.host != "cp3")


def test_a_member_that_was_started_by_hand_during_its_maintenance_does_not_count():
    world = built(THREE)
    succeed(world, THREE, "maintenance start", host="cp1")
    world["cp1"].load(named.ETCD)
    tolerance = status(world, THREE).tolerance
    assert (tolerance.failures, tolerance.etcd_working) == (0, 2)


def stalled(command="reboot", **options):
    world = after(events.doomed("w1/drain/", "drain"))
    succeed(world, THREE, command, ends="drain", operator="ann@desk", **options)
    world.doomed.clear()
    return world, Signs(pods=(pod("db-0"),), budgets=(budget(allowed=0),))


@pytest.mark.parametrize(("command", "options"), [("reboot", {"hosts": ("w1",)}), ("replace", {"hosts": ("w1",)})])
def test_a_stalled_drain_names_its_pod_and_budget_and_is_cancelled(command, options):
    world, signs = stalled(command, **options)
    finding, words = first_of(world, signs=signs)
    assert (finding.severity, finding.code, finding.host, words) == ("error", "drain", "w1", "rollback")
    assert "the pod shop/db-0 may not be evicted under the disruption budget shop/db" in finding.message
    (going_on,) = finding.alternatives
    assert going_on.precondition == "The disruption budget shop/db allows an eviction."
    assert_ends_healthy(world.copy(), going_on)
    assert_ends_healthy(world, finding)


def test_once_the_budget_allows_it_the_unfinished_run_is_named_with_its_operator():
    world, signs = stalled(hosts=("w1",))
    finding, words = first_of(world, signs=replace(signs, budgets=(budget(allowed=1),)))
    assert (finding.code, words, "`reboot` by ann@desk" in finding.message) == ("unfinished", "apply", True)
    assert status(world, THREE).operation.operator == "ann@desk"


@pytest.mark.parametrize("hosts", [("w1",), ("cp1", "cp2")])
def test_an_unknown_host_key_is_not_taken_for_a_dead_host(hosts):
    world, signs = after(locked(*hosts), spec=THREE_BY_SSH), Signs(untrusted=dict.fromkeys(hosts, UNKNOWN_KEY))
    report = status(world, THREE_BY_SSH, signs)
    finding = report.findings[0]
    assert (finding.host in hosts, parsed(finding.next)[1]["trust_new_host_keys"]) == (True, True)
    assert "fingerprint" in finding.precondition and "recover" not in status_text(report)
    for name in hosts:
        world[name].refuses_login = False
    assert_ends_healthy(world, finding, THREE_BY_SSH)


def test_during_a_colleagues_run_nothing_that_needs_the_lock_is_advised():
    world, signs = stalled(hosts=("w1",))
    world["cp2"].stop(named.SCHEDULER)
    report = status(world, THREE, replace(signs, hosts={"cp1": HostSigns(lock_holder=HOLDER)}))
    assert {parsed(each.next)[0] for each in report.findings if each.code != "end-of-life"} == {"status"}
    assert not any(each.alternatives for each in report.findings)
    assert report.lock_holder == HOLDER and HOLDER in status_text(report).splitlines()[2]


def test_a_stale_file_does_not_turn_a_repair_into_a_removal():
    world = after(stopped(named.SCHEDULER, "cp2"), spec=cluster("cp1 cp2 cp3 w1 w2"))
    finding, drift = status(world, THREE).findings[:2]
    assert (parsed(finding.next)[0], "remove w2" in finding.advice) == ("plan", True)
    assert (drift.code, "hosts[w2]" in drift.message) == ("pending", True)
    assert "extraArgs.v" in status(after(stopped(named.SCHEDULER, "cp2")), FLAGGED).findings[0].precondition


def test_an_edited_file_on_a_host_is_drift():
    world = built(THREE)
    world["cp3"].files[min(world["cp3"].unit(named.SCHEDULER).manifest)] = "600:edited"
    finding, words = first_of(world)
    assert (finding.code, words, "on cp3" in finding.message) == ("pending", "plan", True)


@pytest.mark.parametrize(
    ("tests", "field"), [(test_presets, "metrics-server"), (test_network_policy, "network.policy")]
)
def test_a_default_that_is_newer_than_the_cluster_is_no_drift(tests, field):
    report = status(tests.older(), tests.file())
    assert (report.drift, "pending" in codes(report)) == ((), False)
    (finding,) = (each for each in report.findings if each.code == "repair")
    assert (field in finding.message, parsed(finding.next)[0]) == (True, "plan")


def test_cordons_reboots_strangers_and_crash_loops_are_warnings_with_commands():
    world = built(ONE)
    world.store.put_node("w1", {**world.nodes["w1"], "spec": {**world.nodes["w1"]["spec"], "unschedulable": True}})
    world.store.put_node("stranger", {"metadata": {"name": "stranger"}, "spec": {}})
    of_cp1 = HostSigns(reboot_reason="/run/reboot-required exists", restarts={named.SCHEDULER: 9, named.KUBELET: 1})
    pods = (pod("web-1", is_looping=True), pod("job", node="cp1", has_owner=False))
    report = status(world, ONE, Signs({"cp1": of_cp1}, pods=pods))
    found = {
        each.code: each.next.replace(f" {WITH_FILES}", "") for each in report.findings if each.code in codes(report)
    }
    assert report.healthy and found == {
        "crash-loop": "keelwright logs cp1 kube-scheduler --lines 50",
        "reboot": "keelwright reboot cp1 --allow-outage --force-drain",
        "cordoned": "keelwright ssh cp1 -- kubectl describe node w1",
        "unknown-node": "keelwright ssh cp1 -- kubectl describe node stranger",
        "pod-crash-loop": "keelwright ssh cp1 -- kubectl logs -n shop web-1 -c main --tail=50",
    }
    others = [other.next.partition(" -- ")[2] for each in report.findings for other in each.alternatives]
    assert others == ["kubectl uncordon w1"]
    reboot = next(each for each in report.findings if each.code == "reboot")
    assert "API may be down" in reboot.precondition and "shop/job" in reboot.precondition


@pytest.mark.parametrize(
    ("spec", "happening", "failures"),
    [
        (ONE, in_turn(), 0),
        (LONE, in_turn(), 0),
        (THREE, in_turn(), 1),
        (THREE, dead("w1"), 1),
        (THREE, dead("cp1"), 0),
        (THREE, altered("cp1"), 0),
        (THREE, stopped(named.KEEPALIVED, "cp1", "cp2"), 0),
        (FIVE, in_turn(), 2),
        (FIVE, dead("cp4"), 1),
        (DEDICATED, dead("cp1"), 0),
        (EXTERNAL, in_turn(), len(EXTERNAL.control_planes) - 1),
    ],
)
def test_it_says_how_many_more_failures_the_cluster_survives(spec, happening, failures):
    assert status(after(happening, spec=spec), spec).tolerance.failures == failures


@pytest.mark.parametrize("seed", range(8))
def test_no_next_command_is_refused_and_no_fault_is_drift(seed):
    check_faults(seed)


@pytest.mark.parametrize("name", ["recover from a fenced majority", "rebuild a member that differs"])
def test_no_next_command_is_refused_after_a_killed_run(name):
    check_interrupted(BY_NAME[name], moments=2)
