"""Which add-ons a run touches, and in what order."""

import pytest

from keelwright.config.addon_files import read_addons
from keelwright.model.steps import LoadImages, Restart
from keelwright.model.steps.addons import AddonStep, ApplyAddon, RecordAddon, RemoveAddon
from keelwright.observe.status.report import status_of
from keelwright.plan import plan
from keelwright.plan.operations.apply import ApplyRequest
from keelwright.plan.operations.rollback import RollbackRequest
from tests.simulation.addon_operations import BASE, CHANGED, FAILED, INSTALLED, chart, with_addons
from tests.simulation.catalogue import BY_NAME, undisturbed
from tests.simulation.cluster_files import cluster
from tests.simulation.end_state import check_matches
from tests.simulation.events import BACKUP, backed_up
from tests.simulation.observer import gather_facts
from tests.simulation.scenarios import built, succeed


def touched(outcome, kind=AddonStep):
    return [step.subject for step in outcome.steps if isinstance(step, kind)]


def planned(world, spec):
    return plan(ApplyRequest(spec, "run", addon_contents=read_addons(spec)), gather_facts(world, spec))


def errors(world, spec):
    findings = status_of(spec, gather_facts(world, spec), planned(world, spec)).findings
    return [finding.message for finding in findings if finding.code == "addon"]


def test_a_group_waits_for_the_one_before_and_only_a_sequenced_one_for_itself():
    steps = [step for step in planned(built(cluster("cp1 w1")), INSTALLED).steps if isinstance(step, ApplyAddon)]
    waits = {step.subject: sorted(other.subject for other in steps if other.key in step.after) for step in steps}
    assert waits == {"net": [], "disk": ["net"], "a": ["disk"], "b": ["disk"], "last": ["a", "b"]}


def test_only_what_changed_is_touched_and_removals_come_last_in_reverse():
    _, outcome = undisturbed("change add-ons")
    assert touched(outcome) == ["net", "new", "a", "last", "b"]
    assert touched(outcome, RemoveAddon) == ["last", "b"]


def test_a_failure_stops_later_groups_and_is_reported_until_it_is_repaired():
    world = built(INSTALLED)
    assert touched(succeed(world, FAILED, ends="addon")) == ["b"]
    assert [world.store.contents.releases[name] for name in ("a", "b", "last")] == ["1.0.0", "2.0.0", "1.0.0"]
    assert errors(world, FAILED) == ["the add-on a: it failed: its test fails"]
    succeed(world, CHANGED)
    check_matches(world, CHANGED)
    assert errors(world, CHANGED) == []


def test_a_release_that_is_gone_is_reported_and_installed_again():
    world = built(INSTALLED)
    releases = {name: version for name, version in world.store.contents.releases.items() if name != "b"}
    world.store.contents = world.store.contents._replace(releases=releases)
    assert errors(world, INSTALLED) == ["the add-on b: its release is missing"]
    assert touched(succeed(world, INSTALLED)) == ["b"]


def test_what_is_left_to_others_is_neither_upgraded_nor_uninstalled():
    world = built(INSTALLED)
    outcome = succeed(world, with_addons([chart("net", "2.0.0", bootstrapOnly=True)]))
    assert (touched(outcome, RecordAddon), touched(outcome, ApplyAddon)) == (["net"], [])
    succeed(world, with_addons())
    assert (world.store.contents.releases, world.store.contents.entries) == ({"net": "1.0.0"}, {})


def test_a_release_in_another_namespace_is_removed_first():
    outcome = succeed(built(INSTALLED), with_addons([chart("net", namespace="other"), chart("disk")]))
    assert [type(step) for step in outcome.steps if step.subject == "net"] == [RemoveAddon, ApplyAddon]


def test_the_cluster_keeps_the_packages_of_two_files():
    world = built(INSTALLED)
    for version in ("2.0.0", "3.0.0"):
        succeed(world, with_addons([chart("net", version)]))
    assert [name for name, _ in world.store.contents.packages] == ["net", "net"]


def test_a_rollback_without_the_earlier_package_says_so():
    world, _ = undisturbed("change add-ons")
    world.store.contents = world.store.contents._replace(packages=frozenset())
    back = plan(RollbackRequest(CHANGED, "run"), gather_facts(world, CHANGED))
    assert [warning.split()[2] for warning in back.warnings if "add-on" in warning] == ["net", "a", "b", "last"]
    assert touched(succeed(world, CHANGED, "rollback")) == ["new"]


def test_add_ons_change_after_the_last_stage_of_an_upgrade():
    world = built(with_addons(BASE, kubernetes={"version": "1.33.4"}))
    kinds = [type(step) for step in succeed(world, with_addons([chart("net", "2.0.0")]), allow_outage=True).steps]
    assert Restart in kinds and Restart not in kinds[kinds.index(ApplyAddon) :]


def test_other_commands_leave_add_ons_alone_whatever_the_file_says():
    world = built(INSTALLED)
    succeed(world, FAILED, ends="addon")
    assert not touched(succeed(world, CHANGED, "reboot", hosts=("w1",)))
    assert [step.subject for step in planned(world, FAILED).steps if isinstance(step, AddonStep)] == ["a", "last"]


def test_a_restore_brings_the_add_ons_of_the_backup_and_the_next_apply_those_of_the_file():
    world = built(INSTALLED)
    backed_up(world)
    succeed(world, CHANGED)
    assert not touched(succeed(world, CHANGED, "restore", backup=BACKUP))
    assert world.store.contents.releases["net"] == "1.0.0"
    succeed(world, CHANGED)
    check_matches(world, CHANGED)


@pytest.mark.parametrize("name", ["change add-ons", "roll back add-ons"])
def test_a_run_that_is_killed_at_any_moment_is_finished_by_the_next(name):
    for index, moment in enumerate(BY_NAME[name].moments(0)):
        BY_NAME[name].resume(moment, index)


def test_every_node_has_the_images_of_an_add_on_before_it_is_installed():
    spec = with_addons([chart("net", images=["busybox:1", "docker.io/library/busybox:1"])])
    world = built(cluster("cp1 w1"))
    kinds = [type(step) for step in succeed(world, spec).steps]
    assert kinds[: kinds.index(ApplyAddon)].count(LoadImages) == 2
    assert all("docker.io/library/busybox:1" in world[name].images for name in ("cp1", "w1"))
