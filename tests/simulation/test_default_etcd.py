"""With no `etcd.version`, an upgrade of Kubernetes brings the default etcd, and the way back stays open."""

from itertools import groupby

import pytest

from keelwright.model import services as named
from keelwright.model import steps
from keelwright.model.catalog.artifacts import Artifact
from keelwright.model.catalog.version_rules import default_etcd, etcd_path
from keelwright.plan import plan
from keelwright.plan.operations.apply import ApplyRequest
from tests.simulation.catalogue import BY_NAME, undisturbed
from tests.simulation.dependency_operations import (
    A_PATCH_BEFORE,
    AFTER,
    BEFORE,
    FIRST_ETCD,
    LAGGING_ETCD,
    NEXT_ETCD,
    upstream,
)
from tests.simulation.disasters import FROM_BACKUP
from tests.simulation.end_state import check_matches
from tests.simulation.events import backed_up, crashing, idle, wiped
from tests.simulation.observer import gather_facts
from tests.simulation.operations import CONTROL_PLANES, OUTAGE
from tests.simulation.run import Run
from tests.simulation.scenarios import built, labelled, refusal, succeed
from tests.simulation.upgrades import BEHIND, NEW, OLD, OLD_ETCD, running


def versions(world, component):
    return {each.processes[component].binary.version for each in world.machines.values() if component in each.processes}


def releases(world):
    return versions(world, named.KUBELET) | versions(world, named.API_SERVER), versions(world, named.ETCD)


def record_of(world):
    return gather_facts(world, AFTER).record.record


def stages(name):
    """The last moment of each stage that the record names."""

    def stage(world):
        upgrade = record_of(world).journal.upgrade
        return upgrade and (str(upgrade.hops[0]), upgrade.stage)

    return [(key, list(worlds)[-1].copy()) for key, worlds in groupby(BY_NAME[name].moments(0), stage) if key]


@pytest.mark.parametrize(
    ("name", "etcd"),
    [
        ("bring etcd with a minor", NEXT_ETCD),
        ("bring etcd with a patch", NEXT_ETCD),
        ("bring etcd after two minors", NEXT_ETCD),
        ("bring etcd after its name was dropped", default_etcd(NEW, "packages")),
    ],
)
def test_the_default_comes_once_all_of_kubernetes_is_upgraded(name, etcd):
    moments = BY_NAME[name].moments(0)
    _, first = releases(moments[0])
    assert first != {etcd}
    assert all(kubernetes == {NEW} for kubernetes, now in map(releases, moments) if now - first)
    assert releases(undisturbed(name)[0]) == ({NEW}, {etcd})


def test_it_comes_by_way_of_the_patch_that_etcd_demands():
    seen = (world["cp1"].processes.get(named.ETCD) for world in BY_NAME["bring etcd with a patch"].moments(0))
    path = [version for version, _ in groupby(each.binary.version for each in seen if each)]
    assert path == [LAGGING_ETCD, *etcd_path(LAGGING_ETCD, NEXT_ETCD)]
    assert len(path) == 3


def test_the_plan_shows_it_and_its_point_of_no_return_is_after_that_of_kubernetes():
    planned = plan(ApplyRequest(AFTER, "look"), gather_facts(built(BEFORE), AFTER))
    first, second = (step.reason for step in planned.steps if step.point_of_no_return)
    assert first.startswith(f"Kubernetes {OLD} to {NEW}")
    assert second.startswith(f"etcd {FIRST_ETCD} to {NEXT_ETCD}")
    assert any(f"etcd goes from {FIRST_ETCD} to {NEXT_ETCD}" in warning for warning in planned.warnings)


def test_a_minor_goes_back_whole_from_every_stage_before_its_commit():
    early = [world for (_, stage), world in stages("bring etcd with a minor")[:3]]
    assert record_of(early[-1]).journal.upgrade.stage in ("api-servers", "controller-canary")
    for world in (*early, undisturbed("pause before etcd")[0]):
        succeed(world, AFTER, "rollback")
        assert releases(world) == ({OLD}, {FIRST_ETCD})


def test_a_failed_gate_of_kubernetes_leaves_etcd_untouched():
    world = built(BEFORE)
    idle(Artifact(named.SCHEDULER, NEW))(world)
    assert not succeed(world, AFTER, ends="undone").hosts_of(steps.Restart, named.ETCD)
    assert releases(world) == ({OLD}, {FIRST_ETCD})
    assert refusal(world, AFTER).code == "rolled-back"


@pytest.mark.parametrize(("command", "file"), [("rollback", AFTER), ("apply", A_PATCH_BEFORE)])
def test_a_patch_goes_back_from_every_stage_of_the_etcd_that_follows_it(command, file):
    of_etcd = [each for each in stages("bring etcd with a patch") if each[0][0].startswith("etcd")]
    assert (f"etcd {FIRST_ETCD} to {NEXT_ETCD}", "etcd") in dict(of_etcd)
    for stage, world in of_etcd:
        is_committed = record_of(world).journal.upgrade.is_committed
        with labelled(str(stage)):
            succeed(world, file, command)
            check_matches(world, A_PATCH_BEFORE)
            assert (versions(world, named.ETCD) == {NEXT_ETCD}) == is_committed


def test_a_finished_patch_goes_back_and_the_minor_of_etcd_stays():
    world, _ = undisturbed("roll back a patch that brought etcd")
    assert releases(world) == ({"1.34.1"}, {NEXT_ETCD})
    assert refusal(world, AFTER).code == "rolled-back"


def test_an_etcd_that_fails_after_a_minor_goes_back_alone_and_is_tried_again_on_request():
    world = built(BEFORE)
    crashing(Artifact(named.ETCD, NEXT_ETCD))(world)
    succeed(world, AFTER, ends="undone")
    assert releases(world) == ({NEW}, {FIRST_ETCD})
    # Add-ons come last, so the metrics-server that goes with the new minor is still to be installed.
    assert not any(step.host for step in succeed(world, AFTER).steps)
    assert not succeed(world, AFTER).steps
    crashing()(world)
    succeed(world, AFTER, retry=True)
    assert releases(world) == ({NEW}, {NEXT_ETCD})


@pytest.mark.parametrize("etcd", [LAGGING_ETCD, "3.4.23"])
def test_a_finished_minor_is_not_rolled_back_by_half(etcd):
    world, file = built(upstream("1.32.3", "cp1", etcd={"version": etcd})), upstream(OLD, "cp1")
    succeed(world, file, **OUTAGE)
    assert versions(world, named.ETCD) == {FIRST_ETCD}
    assert refusal(world, file, "rollback", **OUTAGE).code == "past-return"


@pytest.mark.parametrize("etcd", ["3.4.23", "3.6.14"])
def test_dropping_the_name_changes_nothing(etcd):
    assert not succeed(built(running(OLD, etcd={"version": etcd})), BEHIND).steps


@pytest.mark.parametrize(
    ("start", "file"),
    [
        (running(OLD, "cp1", etcd={"version": "3.6.14"}), running(NEW, "cp1")),
        (running(OLD, "cp1", etcd=OLD_ETCD), running(NEW, "cp1", etcd=OLD_ETCD)),
        (upstream(NEW, "cp1", etcd={"version": LAGGING_ETCD}), upstream("1.34.1", "cp1")),
        tuple(upstream(each, "cp1:c", etcd={"external": {"endpoints": ["http://192.0.2.99"]}}) for each in (OLD, NEW)),
    ],
    ids=["newer", "named", "downgrade", "external"],
)
def test_etcd_stays(start, file):
    world = built(start)
    before = gather_facts(world, start).record.record.spec.etcd.version
    assert not succeed(world, file, **OUTAGE).hosts_of(steps.Restart, named.ETCD)
    assert gather_facts(world, file).record.record.spec.etcd.version == before


def test_naming_the_present_etcd_in_a_pause_keeps_it():
    world, _ = undisturbed("pause before etcd")
    succeed(world, upstream(NEW, etcd={"version": FIRST_ETCD}))
    assert releases(world) == ({NEW}, {FIRST_ETCD})


def test_a_recovery_in_a_pause_keeps_the_way_back():
    world, _ = undisturbed("recover before etcd")
    succeed(world, AFTER, "rollback")
    assert releases(world) == ({OLD}, {FIRST_ETCD})


@pytest.mark.parametrize("lost", [(), CONTROL_PLANES], ids=["in place", "on wiped control-plane nodes"])
def test_the_upgrades_own_backup_brings_the_old_etcd_back_with_the_old_kubernetes(lost):
    world, _ = undisturbed("bring etcd with a minor")
    backup = record_of(world).journal.backup
    wiped(*lost)(world)
    succeed(world, BEFORE, "restore", backup=backup)
    assert releases(world) == ({OLD}, {FIRST_ETCD})


@pytest.mark.parametrize("version", ["3.4.23", "3.4.38"])
def test_a_backup_of_an_etcd_that_cannot_restore_it_gets_the_default_etcd(version):
    world = built(upstream(OLD, etcd={"version": version}))
    backed_up(world)
    succeed(world, BEFORE, "restore", **FROM_BACKUP)
    assert releases(world) == ({OLD}, {FIRST_ETCD})


def test_a_restore_that_keeps_kubernetes_keeps_etcd():
    world, _ = undisturbed("bring etcd with a minor")
    assert Run(world).run(AFTER, "restore", **FROM_BACKUP).code == "done"
    assert releases(world) == ({NEW}, {NEXT_ETCD})


def test_two_minors_of_etcd_come_one_after_the_other():
    world, file = built(upstream("1.36.3", "cp1", etcd={"version": FIRST_ETCD})), upstream("1.37.0", "cp1")
    seen = []
    outcome = Run(world, on_progress=lambda now: seen.extend(versions(now, named.ETCD))).run(file, **OUTAGE)
    assert outcome.code == "done"
    assert [version[:3] for version, _ in groupby(seen)] == ["3.5", "3.6", "3.7"]
