"""A member is rebuilt on evidence, by a majority that agrees, and before anything else is done."""

from dataclasses import replace

import pytest

from keelwright.errors import RefusedError
from keelwright.model import steps
from keelwright.model.services import ETCD
from keelwright.model.state.etcd_damage import Evidence
from keelwright.observe.status.report import status_of
from keelwright.plan import plan
from keelwright.plan.operations.apply import ApplyRequest
from tests.simulation.cluster_files import cluster
from tests.simulation.events import altered, damaged, dead, found_corrupt, in_turn, stopped
from tests.simulation.observer import gather_facts
from tests.simulation.operations import FIVE, THREE, USUAL
from tests.simulation.run import Run
from tests.simulation.scenarios import built, refusal, succeed


def after(*events, spec=THREE):
    world = built(spec)
    in_turn(*events)(world)
    return world


def is_sound(world):
    held = [data for machine in world.machines.values() for data in machine.data.values()]
    return not (world.store.alarms or any(data.is_altered or data.is_damaged for data in held))


@pytest.mark.parametrize(("damage", "name"), [(altered, "cp1"), (damaged, "cp3")])
def test_status_names_the_damaged_member_and_apply_rebuilds_only_that(damage, name):
    world = after(damage(name))
    status = status_of(THREE, gather_facts(world, THREE), steps.Plan())
    assert [finding.host for finding in status.findings if finding.code == "etcd-damaged"] == [name]
    assert [member.host for member in status.etcd.members if not member.healthy] == [name]
    outcome = succeed(world, THREE)
    assert outcome.hosts_of(steps.RemoveMember) == outcome.hosts_of(steps.Promote) == [name]
    assert name not in outcome.hosts_of(steps.SnapshotEtcd)
    assert len(world[name].aside) == 1
    assert is_sound(world)


def test_the_plan_shows_the_whole_rebuilding():
    planned = plan(ApplyRequest(THREE, "run"), gather_facts(after(altered("cp1")), THREE))
    own = [step.action for step in planned.steps if step.host == "cp1"]
    assert own[:2] == ["stop", "remove-member"]
    assert {"set-aside-etcd", "add-learner", "promote"} <= set(own)


@pytest.mark.parametrize(
    ("spec", "command", "options"),
    [(THREE, "reboot", {"hosts": ("cp2",)}), (cluster(f"{USUAL} cp4 cp5"), "apply", {})],
    ids=["a reboot", "a join"],
)
def test_the_damaged_member_goes_first(spec, command, options):
    world = after(altered("cp1"))
    done = [step.title for step in succeed(world, spec, command, **options).steps if not step.harmless]
    assert done[:2] == ["cp1: stop etcd", "cp1: remove-member"]
    assert is_sound(world)


def test_an_alarm_that_outlived_its_member_is_cleared_and_nobody_is_rebuilt():
    world = after(found_corrupt)
    assert not succeed(world, THREE).hosts_of(steps.RemoveMember)
    assert is_sound(world)


def test_a_stopped_member_is_started_to_settle_a_dispute():
    world = after(altered("cp1"), stopped(ETCD, "cp2"))
    assert succeed(world, THREE).hosts_of(steps.RemoveMember) == ["cp1"]


def test_the_damaged_member_goes_even_if_it_cannot_join_again_yet():
    world = after(altered("cp1"), dead("cp5"), found_corrupt, spec=FIVE)
    succeed(world, FIVE, ends="quorum")
    assert "cp1" not in world.store.members
    assert not world.store.alarms


@pytest.mark.parametrize("second", [altered("cp2"), dead("cp2")], ids=["all differ", "one against one"])
def test_without_a_majority_that_agrees_nobody_is_rebuilt(second):
    assert refusal(after(altered("cp1"), second), THREE).code == "damaged"


def test_the_operator_settles_a_dispute_with_recover():
    world = after(altered("cp1", "cp2"))
    assert refusal(world, THREE, "recover", distrusted=frozenset({"cp1"})).code == "damaged"
    succeed(world, THREE, "recover", distrusted=frozenset({"cp1", "cp2"}))
    assert is_sound(world)


def test_apply_sends_a_damaged_majority_to_recover_which_takes_it():
    world = after(damaged("cp1", "cp2"))
    outcome = refusal(world, THREE)
    assert "crc mismatch" in outcome.message
    assert "keelwright recover" in outcome.remedy
    succeed(world, THREE, "recover")
    assert is_sound(world)


def planned_with(*pairs):
    """cp2 does not start, since etcd's own check has found a difference."""
    snapshot = gather_facts(after(stopped(ETCD, "cp2")), THREE)
    evidence = Evidence(frozenset({"cp3"}), frozenset(map(frozenset, pairs)))
    return plan(ApplyRequest(THREE, "run"), replace(snapshot, etcd=replace(snapshot.etcd, evidence=evidence)))


def test_a_sound_member_that_a_damaged_one_keeps_from_starting_is_not_blamed():
    first = planned_with(("cp1", "cp3"), ("cp1", "cp2")).rounds[0]
    assert [(step.title, step.outage) for step in first] == [("cp1: stop etcd", True), ("cp2: start etcd", False)]
    with pytest.raises(RefusedError, match="no majority shows"):
        planned_with(("cp1", "cp3"), ("cp1", "cp2"), ("cp2", "cp3"))


def test_a_damaged_member_is_not_stopped_once_a_sound_one_has_died_since_the_observation():
    world = after(altered("cp1"), found_corrupt)
    outcome = Run(world, on_progress=lambda now: now.cut_power("cp3")).run(THREE)
    assert (outcome.code, outcome.steps) == ("damaged", ())
    assert world.store.has_quorum
