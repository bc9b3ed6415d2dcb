"""Spares, the verdict on a host that does not answer, and the escalation."""

import asyncio
from dataclasses import replace

import pytest

from keelwright.cli.output.status_text import status_text
from keelwright.model import services as named
from keelwright.model import steps
from keelwright.model.state.dead_hosts import Liveness
from keelwright.model.steps.spares import PrepareSpare
from keelwright.plan import plan
from keelwright.plan.operations.apply import ApplyRequest
from keelwright.plan.repair.dead_hosts import Action, State, follow_up, next_escalation, verdicts
from keelwright.render.objects.node import is_out_of_service
from tests.simulation.catalogue import BY_NAME, undisturbed
from tests.simulation.cluster_files import kubernetes
from tests.simulation.diagnoses import status
from tests.simulation.end_state import check_all_blank, check_matches, is_blank
from tests.simulation.events import BACKUP, applied, back, backed_up, dead, killed, locked
from tests.simulation.host_operations import kernel_updates, started
from tests.simulation.observer import WorldObserver, gather_facts
from tests.simulation.operations import THREE, THREE_BY_SSH, USUAL
from tests.simulation.scenarios import built, refusal, succeed
from tests.simulation.spares import IN_THE_LAB, SPARED, WORKERS, final, swapped, with_spares
from tests.simulation.status_invariants import after, check_next_commands, codes

SWAP = "swap a spare in for the VIP holder"
UNFENCED = with_spares(f"{USUAL} w2", "w3")


def inspected(world, spec):
    return asyncio.run(WorldObserver(world, spec).inspect(spec, gather_facts(world, spec)))


def escalation(snapshot, host, *, down=300, tried=None, can_fence=False):
    return next_escalation(
        verdicts(snapshot)[host], snapshot, down_seconds=down, tried=tried or {}, can_fence=can_fence
    )


def with_node(snapshot, name, ready):
    node = {**snapshot.kube.nodes[name], "status": {"conditions": [{"type": "Ready", "status": ready}]}}
    return replace(snapshot, kube=replace(snapshot.kube, nodes={**snapshot.kube.nodes, name: node}))


def with_liveness(snapshot, **changes):
    return replace(snapshot, liveness=replace(snapshot.liveness, **changes))


def test_a_spare_has_binaries_and_nothing_else():
    world = built(SPARED)
    assert world["cp4"].artifacts and is_blank(world["cp4"])
    assert "cp4" not in {*world.nodes, *world.store.members}
    report = status(world, SPARED)
    assert (codes(report), [host.name for host in report.hosts]) == ([], USUAL.split())
    assert [(each.name, each.state) for each in report.spares] == [("cp4", "ready")]


def test_adding_a_spare_touches_no_other_host():
    _, outcome = undisturbed("add a spare")
    assert {step.host for step in outcome.steps} == {None, "cp4"}


@pytest.mark.parametrize("runtime", ["systemd", "pods"])
def test_a_swap_uploads_nothing_even_after_an_upgrade(runtime):
    old, new = (
        with_spares(USUAL, "cp4", kubernetes=kubernetes(version=each, runtime=runtime)) for each in ("1.33.4", "1.34.3")
    )
    world = after(applied(new), dead("cp2"), spec=old)
    assert not [each for each in world["cp4"].artifacts if each.version == "1.33.4"]
    done = succeed(world, new, "swap", host="cp2", spare="cp4").steps
    assert not [step.title for step in done if isinstance(step, steps.Upload | steps.InstallPackages)]
    assert set(world.store.voters) == {"cp1", "cp3", "cp4"}


def test_an_unreachable_spare_holds_nothing_up():
    world = after(dead("cp4"), spec=SPARED)
    outcome = succeed(world, with_spares(USUAL, "cp4", kubernetes=kubernetes(apiServer={"extraArgs": {"v": "3"}})))
    assert "The spare cp4 is left as it is" in " ".join(outcome.plans[0].warnings)
    report = check_next_commands(world, SPARED)
    assert report.healthy and "spare" in codes(report)
    succeed(world, SPARED, "destroy")


def test_a_spare_can_be_added_once_a_host_is_dead():
    world = after(dead("cp1"), spec=THREE_BY_SSH)
    assert succeed(world, SPARED, ends="incomplete").hosts_of(PrepareSpare) == ["cp4"]
    assert escalation(inspected(world, SPARED), "cp1").action == Action.SWAP


def test_a_machine_of_another_cluster_is_neither_prepared_nor_swapped_in():
    world = after(dead("cp1"), spec=SPARED)
    world["cp4"].identity = world["w1"].identity.model_copy(update={"cluster_name": "test", "cluster_uid": "other"})
    world["cp4"].artifacts = frozenset()
    assert not [
        step for step in plan(ApplyRequest(SPARED, ""), gather_facts(world, SPARED)).steps if step.host == "cp4"
    ]
    assert "of the cluster test" in escalation(inspected(world, SPARED), "cp1").reason
    assert refusal(world, SPARED, "swap", host="cp1", spare="cp4").code == "foreign-host"


def test_destroy_clears_the_spare():
    world = built(SPARED)
    succeed(world, SPARED, "destroy")
    check_all_blank(world)
    assert not world["cp4"].artifacts


@pytest.mark.parametrize("hosts", [("cp4",), ("w1", "cp4")])
def test_a_spare_is_patched_first_and_rebooted_once(hosts):
    world = after(kernel_updates("cp4"), spec=SPARED)
    boots = world["cp4"].boots
    assert succeed(world, SPARED, "patch", hosts=hosts).hosts_of(steps.PatchHost) == sorted(hosts)
    succeed(world, SPARED, "reboot", hosts=hosts)
    assert (world["cp4"].patches, world["cp4"].boots - boots) == (1, 2)


def test_a_host_of_the_cluster_becomes_a_spare_by_leaving_it():
    world = built(with_spares(f"{USUAL} w2", "cp4"))
    outcome = succeed(world, spec := with_spares(USUAL, "w2 cp4"))
    assert outcome.hosts_of(steps.ResetNode) == outcome.hosts_of(PrepareSpare) == ["w2"]
    check_matches(world, spec)


@pytest.mark.parametrize(
    ("change", "state", "reason"),
    [
        (lambda seen: seen, State.DEAD, "its etcd peers have lost it; its kubelet has stopped reporting"),
        (lambda seen: with_node(seen, "cp1", "Unknown"), State.DEAD, "cannot reach it either"),
        (lambda seen: with_node(seen, "cp1", "True"), State.UNKNOWN, "its Node is Ready"),
        (lambda seen: with_node(seen, "cp1", "False"), State.UNKNOWN, "its kubelet still reports"),
        (lambda seen: replace(seen, kube=None), State.UNKNOWN, "no API server"),
        (lambda seen: replace(seen, liveness=Liveness()), State.UNKNOWN, "no other host has tried"),
        (lambda seen: with_liveness(seen, connected_peers={"cp2": frozenset()}), State.UNKNOWN, "no majority"),
        (
            lambda seen: with_liveness(seen, ssh_ports={"cp1": {"cp2": False, "cp3": True}}),
            State.ALIVE,
            "cp3 can reach",
        ),
        (
            lambda seen: with_liveness(seen, connected_peers={"cp2": {each.id for each in seen.etcd.members}}),
            State.ALIVE,
            "cp2 hears from it",
        ),
    ],
)
def test_dead_means_that_every_source_says_so(change, state, reason):
    snapshot = change(inspected(after(dead("cp1"), spec=SPARED), SPARED))
    (verdict,) = verdicts(snapshot).values()
    assert verdict.state == state and reason in verdict.reason
    assert escalation(snapshot, "cp1").action == (Action.SWAP if state == State.DEAD else Action.WAIT)


@pytest.mark.parametrize("fault", [locked("cp1"), dead("cp1", "cp2"), started(SPARED, "cp1"), lambda _: None])
def test_no_spare_stands_in_for_a_host_that_is_not_known_to_be_dead(fault):
    world = after(fault, spec=SPARED)
    assert State.DEAD not in {each.state for each in verdicts(inspected(world, SPARED)).values()}
    assert not refusal(world, SPARED, "swap", host="cp1", spare="cp4").steps


def test_two_dead_of_five_change_nothing_though_etcd_has_its_quorum():
    spec = with_spares(f"{USUAL} cp4 cp5", "cp6")
    world = after(dead("cp1", "cp2"), spec=spec)
    assert escalation(inspected(world, spec), "cp1").action == Action.NONE
    assert not refusal(world, spec, "swap", host="cp1", spare="cp6").steps


@pytest.mark.parametrize(
    ("spec", "host", "options", "action"),
    [
        (SPARED, "cp1", {"down": 299}, Action.WAIT),
        (SPARED, "cp1", {"can_fence": True}, Action.SWAP),
        (SPARED, "w1", {}, Action.NONE),
        (THREE_BY_SSH, "cp1", {}, Action.NONE),
        (WORKERS, "w1", {}, Action.SWAP),
        (WORKERS, "w1", {"can_fence": True}, Action.RELEASE_PODS),
        (WORKERS, "w1", {"can_fence": True, "tried": {Action.RELEASE_PODS: 1}}, Action.SWAP),
        (THREE, "cp1", {}, Action.POWER_CYCLE),
        (THREE, "cp1", {"tried": {Action.POWER_CYCLE: 299}}, Action.WAIT),
        (THREE, "cp1", {"tried": {Action.POWER_CYCLE: 300}}, Action.REPLACE),
        (THREE, "w1", {"tried": {Action.POWER_CYCLE: 300}}, Action.RELEASE_PODS),
        (IN_THE_LAB, "cp1", {"tried": {Action.POWER_CYCLE: 300}}, Action.REPLACE),
        (IN_THE_LAB, "cp1", {"tried": {Action.POWER_CYCLE: 400, Action.REPLACE: 1}}, Action.SWAP),
    ],
)
def test_the_escalation(spec, host, options, action):
    assert escalation(inspected(after(dead(host), spec=spec), spec), host, **options).action == action


def test_a_power_cycle_brings_a_host_back():
    world = after(dead("cp2"))
    succeed(world, THREE, "power-cycle", host="cp2")
    check_matches(world, THREE)


def test_an_unfinished_change_is_left_to_its_operator():
    changed = with_spares(USUAL, "cp4", kubernetes=kubernetes(scheduler={"extraArgs": {"v": "3"}}))
    is_begun = lambda world: world["cp3"].record.record.journal.changing_file  # noqa: E731
    world = after(killed(changed, "apply", is_begun), dead("w1"), spec=SPARED)
    assert "a change of the file is unfinished" in escalation(inspected(world, changed), "w1").reason


def test_pods_are_released_only_by_a_fence_and_the_taint_goes_with_the_hosts_return():
    world = after(dead("w1"), spec=WORKERS)
    assert refusal(world, UNFENCED, "release-pods", host="w1").code == "not-dead"
    succeed(world, WORKERS, "release-pods", host="w1")
    assert world.hooks == (("fence", "w1"),) and is_out_of_service(world.nodes["w1"])
    world["w1"].power_on()
    succeed(world, WORKERS)
    assert not is_out_of_service(world.nodes["w1"])


def test_a_worker_that_may_still_run_keeps_its_node_through_the_swap_and_the_final_edit():
    world = after(swapped(UNFENCED, "w1", "w3"), spec=UNFENCED)
    assert set(codes(check_next_commands(world, UNFENCED))) == {"spare-in-use", "pods-held"}
    succeed(world, edited := final(world, UNFENCED))
    assert {"w1", "w3"} <= world.nodes.keys() and "w1" in world.busy

    def due(tried, *, can_fence=True):
        return follow_up(UNFENCED.host_named("w1"), inspected(world, edited), tried=tried, can_fence=can_fence).action

    assert (due({}, can_fence=False), due({})) == (Action.NONE, Action.RELEASE_PODS)
    assert refusal(world, edited, "delete-node", host="w1").code == "not-dead"
    succeed(world, edited.model_copy(update={"repair": WORKERS.repair}), "release-pods", host="w1")
    assert (due({Action.RELEASE_PODS: 5}), due({Action.RELEASE_PODS: 60})) == (Action.WAIT, Action.DELETE_NODE)
    succeed(world, edited, "delete-node", host="w1")
    assert "w1" not in world.nodes
    succeed(world, edited)
    check_matches(world, edited)


def test_status_prints_the_edit_that_makes_a_swap_final():
    world, _ = undisturbed(SWAP)
    report = check_next_commands(world, SPARED)
    assert report.healthy and not report.drift and set(codes(report)) == {"spare-in-use", "uncleared"}
    assert [host.name for host in report.hosts] == ["cp2", "cp3", "cp4", "w1"]
    assert "remove the entry of cp1; remove `spare: true` from cp4." in status_text(report)


def test_a_plan_says_that_the_dead_hosts_entry_has_no_effect():
    world, _ = undisturbed(SWAP)
    for spec, is_told in ((SPARED, True), (final(world, SPARED), False)):
        warnings = plan(ApplyRequest(spec, ""), gather_facts(world, spec)).warnings
        assert any("an entry of cp1 in the file has no effect" in each for each in warnings) == is_told


def test_the_unchanged_file_serves_every_command():
    world, _ = undisturbed(SWAP)
    everything = tuple(host.name for host in SPARED.all_hosts)
    rebooted = succeed(world, SPARED, "reboot", hosts=everything, unnamed=frozenset(everything)).hosts_of(steps.Reboot)
    assert sorted(rebooted) == ["cp2", "cp3", "cp4", "w1"]
    assert refusal(world, SPARED, "rollback").code == "no-change"
    succeed(world, SPARED, "rotate", subject="certs")
    succeed(world, SPARED, "defrag")
    backed_up(world)
    succeed(world, SPARED, "restore", backup=BACKUP)
    succeed(world, edited := with_spares(USUAL, "cp4", kubernetes=kubernetes(scheduler={"extraArgs": {"v": "3"}})))
    assert status(world, edited).spares[0].stands_in_for == "cp1"
    succeed(world, SPARED, "destroy")


def test_a_swap_that_was_killed_is_finished_by_a_plain_apply():
    moments = BY_NAME[SWAP].moments(0)
    world = next(each.copy() for each in moments if "cp1" not in each.store.members)
    succeed(world, SPARED)
    BY_NAME[SWAP].check(world)


@pytest.mark.parametrize("has_left_etcd", [False, True])
def test_a_swap_that_was_killed_meets_a_rollback_an_upgrade_and_an_edit(has_left_etcd):
    def file(**fields):
        return with_spares(USUAL, "cp4", kubernetes=kubernetes(**{"version": "1.33.4", **fields}))

    def is_midway(world):
        return world["cp2"].record.record.journal.substitutions and has_left_etcd == ("cp1" not in world.store.members)

    world = after(dead("cp1"), killed(file(), "swap", is_midway, host="cp1", spare="cp4"), spec=file())
    assert refusal(world, file(), "rollback").code == "no-change"
    for spec in (file(version="1.34.3"), file(scheduler={"extraArgs": {"v": "3"}})):
        succeed(changed := world.copy(), spec)
        succeed(changed, edited := final(changed, spec))
        check_matches(changed, edited)


def test_a_spare_stands_in_for_a_spare_and_a_file_whose_hosts_are_all_dead_finds_the_cluster():
    spec = with_spares("cp1 cp2 cp3", "cp4 cp5 cp6 cp7")
    pairs = (("cp1", "cp4"), ("cp4", "cp5"), ("cp2", "cp6"), ("cp3", "cp7"))
    world = after(*(swapped(spec, *pair) for pair in pairs), spec=spec)
    assert not succeed(world, spec).steps
    assert [host.name for host in final(world, spec).all_hosts] == ["cp5", "cp6", "cp7"]


def test_a_host_that_came_back_becomes_the_next_spare():
    world = after(swapped(SPARED, "cp1", "cp4"), back("cp1"), spec=SPARED)
    succeed(world, spec := with_spares("cp2 cp3 cp4 w1", "cp1"))
    check_matches(world, spec)
    swapped(spec, "cp2", "cp1")(world)
    assert world.is_ready("cp1", named.API_SERVER) and not succeed(world, spec).steps


def test_a_record_without_spares_has_no_new_field():
    body = gather_facts(built(THREE), THREE).record.body
    assert '"spare"' not in body and "substitutions" not in body
    sealed = gather_facts(undisturbed(SWAP)[0], SPARED).record
    assert type(sealed.record).model_validate_json(sealed.body) == sealed.record
