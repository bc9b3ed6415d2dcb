"""The order of a patch, and what follows a failure or a kill."""

import pytest

from keelwright.model import services as named
from keelwright.model import steps
from keelwright.model.state.record import Journal, Stage
from keelwright.plan.recording import with_journal
from tests.simulation.catalogue import BY_NAME, undisturbed
from tests.simulation.end_state import check_matches
from tests.simulation.events import killed
from tests.simulation.host_operations import FLEET, everything, failing_patches
from tests.simulation.observer import gather_facts
from tests.simulation.operations import ONE, THREE
from tests.simulation.run import Run
from tests.simulation.scenarios import built, refusal, succeed


def batches(outcome):
    return [step.returning for step in outcome.steps if isinstance(step, steps.Verify) and step.returning]


def failed_on(host, spec=THREE, **options):
    world = built(spec)
    failing_patches(host)(world)
    succeed(world, spec, "patch", ends="patch", **everything(spec), **options)
    return world


def patched(world):
    return {name: machine.patches for name, machine in world.machines.items() if machine.patches}


def is_being_patched(host):
    return lambda world: world[host].patch and world[host].patch.status == "running"


def test_a_worker_is_the_canary_then_workers_go_in_batches_and_the_vip_holder_goes_last():
    world, outcome = undisturbed("patch a fleet in batches")
    assert batches(outcome) == [("w1",), ("w2", "w3"), ("w4",), ("cp2",), ("cp3",), ("cp1",)]
    assert (outcome.hosts_of(steps.Reboot), outcome.hosts_of(steps.HandOverVip)) == (["w2", "cp1"], ["cp1"])
    assert sorted(world.hooks) == [
        (moment, name) for moment in ("afterReady", "beforeDrain") for name in sorted(world.machines)
    ]


def test_a_node_is_checked_and_its_hook_runs_before_it_takes_pods_again():
    _, outcome = undisturbed("patch a fleet in batches")
    own = [step.title for step in outcome.steps if "w4" in (step.host, step.subject)]
    assert [title.removeprefix("w4: ") for title in own] == [
        *("run-commands beforeDrain", "cordon", "drain", "patch", "await-node"),
        *("verify w4", "run-commands afterReady", "configure-node"),
    ]


def test_the_first_host_that_is_named_is_the_canary_and_the_batch_size_can_be_given():
    outcome = succeed(built(FLEET), FLEET, "patch", hosts=("w4", "w1", "w2", "w3"), batch_size=3)
    assert batches(outcome) == [("w4",), ("w1", "w2", "w3")]


def test_reboot_runs_the_hooks_and_takes_one_host_at_a_time():
    world = built(FLEET)
    assert batches(succeed(world, FLEET, "reboot", hosts=("w2", "w1"))) == [("w1",), ("w2",)]
    assert world.hooks == (("beforeDrain", "w1"), ("afterReady", "w1"), ("beforeDrain", "w2"), ("afterReady", "w2"))


def test_an_outage_and_a_host_that_does_not_answer_are_refused_before_any_host_is_touched():
    assert refusal(built(ONE), ONE, "patch", **everything(ONE)).code == "outage"
    world = built(THREE)
    world.cut_power("w1")
    assert refusal(world, THREE, "patch", **everything(THREE)).code == "unreachable"


def test_it_stops_at_the_first_failure_and_goes_on_from_there():
    world = failed_on("cp2")
    assert (patched(world), world.is_cordoned("cp2"), world["cp3"].patch) == ({"w1": 1}, True, None)
    failing_patches()(world)
    succeed(world, THREE, "patch", **everything(THREE))
    assert patched(world) == dict.fromkeys(world.machines, 1)


def test_a_corrected_command_is_run_on_every_host_and_first_on_the_one_that_failed():
    world = failed_on("cp2", run="wrong")
    failing_patches()(world)
    outcome = succeed(world, THREE, "patch", run="right", **everything(THREE))
    assert outcome.hosts_of(steps.PatchHost) == ["cp2", "cp3", "cp1", "w1"]


@pytest.mark.parametrize("command", ["apply", "rollback"])
def test_after_a_failure_other_commands_put_the_host_back_and_patch_no_further(command):
    world = failed_on("cp2")
    assert succeed(world, THREE, command).hosts_of(steps.PatchHost) == []
    check_matches(world, THREE)


def test_a_host_whose_patch_failed_can_go_into_maintenance():
    world = failed_on("cp2")
    succeed(world, THREE, "maintenance start", host="cp2")
    assert (world["cp2"].processes, world["cp3"].record.record.journal.host_operation) == ({}, None)


def test_a_canary_that_fails_its_checks_stays_cordoned_and_no_other_host_follows():
    world = built(THREE)
    world.doomed[steps.Verify.key_of(None, "w1")] = "verify"
    succeed(world, THREE, "patch", ends="verify", **everything(THREE))
    assert (patched(world), world.is_cordoned("w1")) == ({"w1": 1}, True)


@pytest.mark.parametrize(("command", "count"), [("apply", 4), ("rollback", 2)])
def test_after_a_kill_the_running_patch_is_waited_for_and_nothing_is_started_meanwhile(command, count):
    world = built(THREE)
    killed(THREE, "patch", is_being_patched("cp2"), **everything(THREE))(world)
    for other, options in (("reboot", {"hosts": ("cp2",)}), ("patch", {"run": "other", **everything(THREE)})):
        assert refusal(world, THREE, other, **options).code == "unfinished"
    succeed(world, THREE, command)
    assert list(patched(world).values()) == [1] * count
    check_matches(world, THREE)


def test_ctrl_c_lets_a_control_plane_node_come_back_and_leaves_it_cordoned_until_it_is_checked():
    world = built(THREE)
    run = Run(world, on_progress=lambda now: now["cp2"].patch and run.stop.set())
    assert run.run(THREE, "patch", hosts=("cp2", "cp3")).code == "stopped"
    assert (world.is_ready("cp2", named.API_SERVER), world.is_cordoned("cp2"), world["cp3"].patch) == (True, True, None)


def test_a_run_that_is_killed_in_its_last_check_patches_no_host_again():
    operation = BY_NAME["patch all hosts with reboots"]
    open_moments = [each for each in operation.moments(0) if each["cp1"].record.record.stage != Stage.SETTLED]
    outcome = operation.run(open_moments[-1].copy(), 0)
    assert (outcome.code, outcome.hosts_of(steps.PatchHost), outcome.hosts_of(steps.Reboot)) == ("done", [], [])


def test_a_run_that_resumes_while_a_control_plane_node_is_rebooting_waits_for_it():
    world = built(THREE)
    killed(THREE, "reboot", lambda now: not now.runs_on("cp2", named.ETCD), hosts=("cp2", "cp3"))(world)
    world["cp2"].power_off()
    *_, last = Run(world).run(THREE, "reboot", hosts=("cp2", "cp3")).plans[0].rounds[0]
    assert (last.title, last.boot_id) == ("cp2: reboot", "")


def test_a_reboot_that_an_earlier_release_left_unfinished_is_finished():
    world = built(THREE)
    stored = {"maintenance": {"kind": "reboot", "hosts": {"cp2": "an earlier boot", "w1": f"boot-{world['w1'].boots}"}}}
    sealed = gather_facts(world, THREE).record
    record = with_journal(sealed.record, host_operation=Journal.model_validate(stored).host_operation)
    for name in record.state_replicas:
        world[name].record = sealed.model_copy(update={"record": record})
    assert succeed(world, THREE).hosts_of(steps.Reboot) == ["w1"]
    check_matches(world, THREE)
