"""A saved plan is the consent for what it shows, once. tests/long/test_saved_plan_matrix.py has every kill."""

from dataclasses import replace
from functools import cache
from itertools import count
from random import Random

import pytest

from keelwright.errors import RefusedError
from keelwright.model import services as named
from keelwright.model.spec.ssh import Ssh
from keelwright.model.steps import RemoveMember, Restart
from keelwright.plan.operations.apply import ApplyRequest
from keelwright.plan.request import UpgradeOptions
from keelwright.plan.saved import digests, document
from tests.simulation.catalogue import BY_NAME
from tests.simulation.cluster_files import cluster, flag, kubernetes
from tests.simulation.end_state import check_matches
from tests.simulation.events import altered, backed_up, dead, powered_on, stopped
from tests.simulation.moves import called
from tests.simulation.observer import gather_facts
from tests.simulation.operations import BADLY_FLAGGED, FLAGGED, ONE, SSH, THREE, USUAL
from tests.simulation.reviews import first_report
from tests.simulation.saved_plans import WORKSTATION, SavedOperation, applied_under, saved, saved_with_warnings
from tests.simulation.scenarios import built, labelled, refusal, succeed
from tests.simulation.world import World

OTHERWISE = cluster(USUAL, kubernetes=kubernetes(scheduler=flag("v")))


@cache
def run_of(name):
    return SavedOperation(BY_NAME[name])


def flag_change(moment=0):
    """The world at that moment of the run, and its plan."""
    run = run_of("change a flag")
    return run.moments[moment].copy(), run.plan


def halfway():
    return flag_change(len(run_of("change a flag").moments) // 2)


def refused(plan, world, spec=FLAGGED, **options):
    outcome = applied_under(plan, world, spec, **options)
    assert (outcome.is_refusal, outcome.steps) == (True, ()), outcome
    return outcome


def with_password(password):
    return cluster("cp1 w1", kubernetes=kubernetes(scheduler={"env": {"PASSWORD": password}}))


@pytest.mark.parametrize("name", ["change a flag", "swap the only control-plane node", "create one control-plane node"])
def test_a_killed_run_resumes_under_its_plan(name):
    run = run_of(name)
    run.check_undisturbed()
    for index in Random(name).sample(range(len(run.moments)), 2):
        with labelled(f"killed at moment {index}"):
            run.resume(index)


def test_a_run_that_was_killed_in_its_last_write_finishes_that_write():
    world, plan = flag_change(-2)
    assert {step.action for step in applied_under(plan, world, FLAGGED).steps} == {"copy-record"}
    assert refused(plan, world).code == "plan-applied"


def test_a_colleagues_change_makes_it_stale_and_is_named():
    world, plan = flag_change()
    succeed(world, OTHERWISE, operator="bob@laptop")
    outcome = refused(plan, world)
    started = gather_facts(world, THREE).record.record.journal.history[-1].started
    assert outcome.code == "stale-plan"
    assert f"{started:%Y-%m-%d %H:%M:%S} UTC, bob@laptop, `apply`: " in outcome.message
    assert outcome.message.endswith("change kubernetes (kubernetes.scheduler.extraArgs.v)")
    succeed(world, THREE, "rollback")
    assert refused(plan, world).code == "stale-plan"


def test_runs_that_change_nothing_leave_it_valid():
    world, plan = flag_change()
    assert succeed(world, THREE).steps == ()
    refusal(world, cluster(USUAL, network={"pods": "10.9.0.0/16"}))
    backed_up(world)
    assert applied_under(plan, world, FLAGGED).code == "done"


def test_it_does_not_resume_after_a_colleagues_run():
    world, plan = halfway()
    succeed(world, FLAGGED, operator="bob@laptop")
    outcome = refused(plan, world)
    assert (outcome.code, "bob@laptop" in outcome.message) == ("stale-plan", True)


def test_a_plan_that_saw_a_run_halfway_is_stale_once_that_has_gone_on():
    plan = saved(halfway()[0], FLAGGED)
    outcome = refused(plan, flag_change(-1)[0])
    assert (outcome.code, "A run has gone on" in outcome.message) == ("stale-plan", True)


def test_it_cannot_be_applied_twice_even_after_a_rollback():
    world, plan = flag_change(-1)
    assert refused(plan, world).code == "plan-applied"
    succeed(world, FLAGGED, "rollback")
    outcome = refused(plan, world)
    assert "was applied by ann@ci" in outcome.message and "`rollback`" in outcome.message


def test_a_failed_gate_is_undone_and_uses_the_plan_up():
    plan = saved(world := built(THREE), BADLY_FLAGGED)
    assert applied_under(plan, world, BADLY_FLAGGED).code == "undone"
    check_matches(world.copy(), THREE)
    assert refused(plan, world, BADLY_FLAGGED).code == "stale-plan"


def test_other_inputs_are_named_at_the_start_and_on_resuming():
    for world, plan in (flag_change(), halfway()):
        outcome = refused(plan, world, OTHERWISE)
        assert outcome.code == "inputs-differ"
        assert outcome.message.splitlines()[1:] == ["  kubernetes.apiServer is gone", "  kubernetes.scheduler is new"]


def test_the_login_and_the_order_of_hosts_are_no_inputs():
    plan = saved(world := built(ONE), cluster("cp1 w1", ssh={"user": "ann"}))
    assert applied_under(plan, world, cluster("w1 cp1", ssh={"user": "ci", "identityFile": "/key"})).code == "done"


def test_the_login_of_a_host_or_a_pool_is_no_input():
    def logging_in(user):
        spec = cluster("cp1 w1", pools=[{"name": "gpu", "ssh": {"user": user}}])
        hosts = tuple(host.model_copy(update={"ssh": Ssh(user=user)}) for host in spec.hosts)
        return digests.input_digests(ApplyRequest(spec.model_copy(update={"hosts": hosts}), "run"), b"key")

    assert logging_in("ann") == logging_in("ci")


def test_another_cluster_of_the_same_name_or_none_is_refused():
    _, plan = flag_change()
    other = World(runs=50)
    assert refused(plan, other).code == "foreign-plan"
    succeed(other, ONE)
    assert refused(plan, other).code == "foreign-plan"


@pytest.mark.parametrize(
    ("name", "version", "code"), [("test", "1.0.0", "foreign-plan"), ("prod", "1.0.1", "stale-plan")]
)
def test_another_name_or_another_keelwright_is_refused_before_any_host_is_asked(name, version, code):
    world, plan = flag_change()
    with pytest.raises(RefusedError) as raised:
        applied_under(plan, world, cluster(USUAL, name=name), workstation=replace(WORKSTATION, version=version))
    assert raised.value.code == code


def test_an_edit_with_a_new_checksum_fails_the_signature():
    world, plan = flag_change()
    wider = plan.model_copy(update={"losses": plan.losses.model_copy(update={"remove": ("w1",)})})
    assert applied_under(document.decode(document.encode(wider), "x"), world, FLAGGED).code == "bad-plan"
    known = digests.key_from("", plan.id)
    signed_again = wider.model_copy(update={"key": "none", "key_check": digests.key_check(known)}).signed(known)
    assert "not signed with this cluster's key" in refused(signed_again, world).message


def test_a_repair_that_it_does_not_show_is_refused():
    world, plan = flag_change()
    stopped(named.KUBELET, "w1")(world)
    outcome = refused(plan, world)
    assert (outcome.code, "w1: start kubelet (it is not running)" in outcome.message) == ("beyond-plan", True)


def test_a_host_that_dies_before_the_run_holds_it_up_until_it_is_back():
    world, plan = flag_change()
    dead("w1")(world)
    assert "w1: it does not answer" in refused(plan, world).message
    powered_on("w1")(world)
    assert applied_under(plan, world, FLAGGED).code == "done"


def test_a_host_that_dies_after_a_kill_is_left_out():
    world, plan = halfway()
    dead("w1")(world)
    assert applied_under(plan, world, FLAGGED).code == "incomplete"


def test_a_later_round_that_needs_more_stops_the_run_and_a_new_plan_finishes_it():
    world, plan = flag_change()
    # The restarts are done by then, and the verification has not been planned.
    moments, after_the_restarts = count(), len(run_of("change a flag").moments) - 6

    def alter(now):
        if next(moments) == after_the_restarts:
            altered("cp1")(now)

    outcome = applied_under(plan, world, FLAGGED, on_progress=alter)
    assert (outcome.code, outcome.is_refusal) == ("beyond-plan", False), outcome
    assert "cp1: remove-member" in outcome.message and outcome.hosts_of(RemoveMember) == []
    assert applied_under(saved(world, FLAGGED), world, FLAGGED).code == "done"
    check_matches(world, FLAGGED)


def test_it_shows_the_removal_that_it_consents_to():
    _, warnings = saved_with_warnings(built(THREE), cluster("cp1 cp2 cp3"))
    assert warnings == ["This would remove w1 from the cluster. The saved plan consents to that."]


def test_it_holds_the_restarts_that_the_plan_lists_for_afterwards():
    operation = BY_NAME["give the only control-plane node a second address"]
    assert "cp1: restart kubelet" in map(str, first_report(operation).afterwards)
    SavedOperation(operation).check_undisturbed()


def test_a_resumed_run_does_not_set_aside_the_data_of_a_member_that_somebody_has_removed():
    world, plan = halfway()
    del world.store.members["cp3"]
    world.settle()
    outcome = refused(plan, world)
    assert (outcome.code, "cp3: set-aside" in outcome.message) == ("beyond-plan", True)


def test_it_covers_what_a_host_goes_through_after_its_rename():
    start = cluster("cp1 w1", provider=SSH, kubernetes={"version": "1.34.1"})
    file = called(cluster("cp1 w1", provider=SSH), w1="w9")
    outcome = applied_under(saved(world := built(start), file), world, file)
    assert (outcome.code, "w9" in outcome.hosts_of(Restart, named.KUBELET)) == ("done", True), outcome


def test_an_upgrade_that_paused_goes_on_under_the_same_plan():
    world = built(cluster("cp1", kubernetes={"version": "1.33.4"}))
    plan = saved(world, spec := cluster("cp1"))
    assert applied_under(plan, world, spec, upgrade=UpgradeOptions(pause_after_canary=True)).code == "paused"
    outcome = applied_under(plan, world, spec)
    assert (outcome.code, outcome.hosts_of(Restart, named.KUBELET)) == ("done", ["cp1"])


def test_a_creation_without_secrets_needs_no_key_and_is_stale_once_a_colleague_has_made_it():
    keyless = replace(WORKSTATION, operator_key=lambda: None)
    plan = saved(World(runs=50), ONE, keyless)
    assert refused(plan, World(), cluster("cp1 w1 w2"), workstation=keyless).code == "inputs-differ"
    assert "The cluster was created after" in refused(plan, built(ONE), ONE, workstation=keyless).message


def test_a_creation_with_a_secret_is_bound_to_it_by_the_operators_key():
    plan = saved(world := World(), with_password("hunter2"))
    assert refused(plan, world, with_password("hunter3")).code == "inputs-differ"
    for key in (None, "another key"):
        elsewhere = replace(WORKSTATION, operator_key=lambda key=key: key)
        assert refused(plan, world, with_password("hunter2"), workstation=elsewhere).code == "plan-key"


@pytest.mark.parametrize("exists", [True, False])
def test_its_reader_cannot_test_a_guess_of_a_password(exists):
    plan = saved(built(ONE) if exists else World(), with_password("hunter2"))
    assert b"hunter2" not in document.encode(plan)
    guess = {"env": {"PASSWORD": "hunter2"}}
    record = gather_facts(built(ONE), ONE).record.record
    secret = record.keys.service_account.private if exists else WORKSTATION.operator_key()

    def digest_with(text):
        return document.keyed(digests.key_from(text, plan.id), "kubernetes.scheduler", guess)

    known = ("", plan.id, plan.cluster.uid or "", record.keys.service_account.public)
    assert plan.inputs["kubernetes.scheduler"] == digest_with(secret)
    assert plan.inputs["kubernetes.scheduler"] not in map(digest_with, known)
