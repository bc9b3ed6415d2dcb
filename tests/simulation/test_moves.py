"""A host is known by its state disk. Each refusal of a new address or name has a remedy, which is followed here."""

from dataclasses import replace
from ipaddress import IPv4Address

import pytest

from keelwright.errors import RefusedError
from keelwright.model import services as named
from keelwright.model import steps
from keelwright.model.dual_stack import Pair
from keelwright.observe.status.report import status_of
from keelwright.plan import plan
from keelwright.plan.checks.consent import Consent, require_consent
from keelwright.plan.checks.losses import losses_of
from keelwright.plan.operations.apply import ApplyRequest
from keelwright.render.objects import removed_nodes
from tests.simulation.catalogue import BY_NAME, undisturbed
from tests.simulation.cluster_files import OTHER_VIP, cluster
from tests.simulation.end_state import check_matches
from tests.simulation.events import BACKUP, backed_up, clients_leave, dead, doomed, killed, wiped
from tests.simulation.machine import Machine
from tests.simulation.moves import at, called, moved, old_addresses_removed
from tests.simulation.observer import gather_facts
from tests.simulation.operations import FLAGGED, ONE, SSH, THREE, THREE_BY_SSH, USUAL
from tests.simulation.run import Run
from tests.simulation.scenarios import built, refusal, succeed

MOVED, RENAMED = at(THREE_BY_SSH, cp1=41), called(THREE_BY_SSH, w1="w9")
NEW = "192.0.2.41"


@pytest.fixture
def world():
    return built(THREE_BY_SSH)


def refused(world, spec, command="apply", **options):
    outcome = refusal(world, spec, command, **options)
    assert not outcome.steps, outcome
    return outcome


def converges(world, spec, **options):
    outcome = succeed(world, spec, **options)
    check_matches(world, spec)
    return outcome


def record_of(world):
    return max((each.record for each in world.machines.values() if each.record), key=_generation).record


def _generation(sealed):
    return sealed.record.generation


def findings(world, spec, code):
    return [each for each in status_of(spec, gather_facts(world, spec), steps.Plan()).findings if each.code == code]


def test_a_planned_move_hands_over_the_vip_and_keeps_the_member():
    _, outcome = undisturbed("give a control-plane node a second address")
    assert outcome.hosts_of(steps.HandOverVip) == ["cp1"]
    assert not any(step.outage or isinstance(step, steps.RemoveMember | steps.Drain) for step in outcome.steps)
    assert set(outcome.hosts_of(steps.Restart)) == {"cp1"}


def test_a_repair_waits_for_no_check_and_restarts_nothing_elsewhere():
    world, outcome = undisturbed("repair a moved control-plane node")
    assert not any(isinstance(step, steps.Baseline | steps.ForwardPeers) for step in outcome.steps)
    assert set(outcome.hosts_of(steps.Restart)) == {"cp1"}
    assert record_of(world).journal.history[-1].summary == "change the address of cp1"


def test_another_change_in_the_same_file_does_not_hold_the_repair_up():
    world = built(THREE)
    moved(cp1=41)(world)
    converges(world, at(FLAGGED, cp1=41))
    succeed(world, at(FLAGGED, cp1=41), "rollback")
    check_matches(world, at(THREE, cp1=41))


def test_a_repair_goes_together_with_another_data_root(world):
    moved(w1=51)(world)
    converges(world, at(cluster(USUAL, provider=SSH, containerd={"dataRoot": "/data/containerd"}), w1=51))


def test_a_host_that_does_not_answer_at_its_new_address_is_not_moved(world):
    assert refused(world, MOVED).code == "address-changed"
    moved(keep_old=True, cp1=41)(world)
    succeed(world, MOVED)


@pytest.mark.parametrize("is_old_one_dead", [False, True])
def test_a_blank_machine_at_the_new_address_joins_under_another_name(world, is_old_one_dead):
    world.machines["cp4"] = Machine("cp4", NEW)
    if is_old_one_dead:
        dead("cp1")(world)
    outcome = refused(world, MOVED)
    assert "is blank" in outcome.message
    assert "--allow-remove cp1" in outcome.remedy
    converges(world, called(MOVED, cp1="cp4"))


def test_a_host_of_another_cluster_at_the_new_address_is_left_alone(world):
    identity = world["w1"].identity.model_copy(update={"cluster_name": "other", "cluster_uid": "0"})
    world.machines["stranger"] = Machine("stranger", NEW, identity=identity)
    assert refused(world, MOVED).code == "foreign-host"


def test_swapped_machines_are_told_apart_and_the_file_follows_them(world):
    moved(cp1=12, cp2=11)(world)
    assert "write this one for cp2" in refused(world, THREE_BY_SSH).remedy
    assert [each.host for each in findings(world, THREE_BY_SSH, "address")] == ["cp1", "cp2"]
    converges(world, at(THREE_BY_SSH, cp1=12, cp2=11))


def test_a_swap_in_the_file_alone_is_refused(world):
    assert refused(world, at(THREE_BY_SSH, cp1=12, cp2=11)).code == "wrong-host"


def _cloned(world, name, address):
    """The copy takes the original's place in the model, which knows one machine by each name."""
    world.machines["original"] = replace(world[name].copy(), name="original", processes={})
    moved(**{name: address})(world)


def test_a_clone_goes_on_only_once_the_original_is_off(world):
    _cloned(world, "cp1", 41)
    outcome = refused(world, MOVED)
    assert (outcome.code, "clone" in outcome.message) == ("wrong-host", True)
    world["original"].power_off()
    converges(world, MOVED)


def test_a_clone_beside_its_original_joins_once_it_is_blank(world):
    world.machines["w2"] = replace(world["w1"].copy(), name="w2", address="192.0.2.22", processes={})
    both = cluster("cp1 cp2 cp3 w1 w2", provider=SSH)
    assert "one machine or clones" in refused(world, both).remedy
    wiped("w2")(world)
    converges(world, both)


def test_a_host_takes_the_address_of_a_dead_one_that_leaves():
    start = cluster("cp1 cp2 cp3 cp4 cp5 w1", provider=SSH)
    world, before = built(start), built(start).store.members["cp1"].id
    dead("cp5")(world)
    moved(cp1=15)(world)
    converges(world, at(cluster("cp1 cp2 cp3 cp4 w1", provider=SSH), cp1=15))
    assert world.store.members["cp1"].id == before


def test_a_moved_host_restores_the_quorum_beside_a_dead_one(world):
    dead("cp3")(world)
    moved(cp1=41)(world)
    assert not world.store.has_quorum
    succeed(world, MOVED, ends="incomplete")
    world["cp3"].power_on()
    converges(world, MOVED)


def test_the_last_survivor_is_recovered_at_its_new_address(world):
    dead("cp2", "cp3")(world)
    moved(cp1=41)(world)
    assert "keelwright recover" in refused(world, MOVED).remedy
    alone = at(cluster("cp1 w1", provider=SSH), cp1=41)
    succeed(world, alone, "recover", fenced=frozenset({"cp2", "cp3"}))
    check_matches(world, alone)
    assert not world["cp1"].has_stale_pods


def test_a_restore_keeps_the_old_address_that_a_member_may_still_connect_from(world):
    backed_up(world)
    moved(keep_old=True, cp1=41)(world)
    succeed(world, MOVED)
    succeed(world, MOVED, "restore", backup=BACKUP)
    assert record_of(world).journal.moves.former_addresses == {"cp1": ("192.0.2.11",)}
    old_addresses_removed(MOVED)(world)
    check_matches(world, MOVED)


def test_a_planned_move_that_would_cost_the_quorum_is_refused(world):
    dead("cp3")(world)
    moved(keep_old=True, cp1=41)(world)
    assert refused(world, MOVED).code == "quorum"


def test_a_planned_move_of_the_only_control_plane_node_needs_consent():
    world = built(ONE)
    moved(keep_old=True, cp1=41)(world)
    assert refused(world, at(ONE, cp1=41)).code == "outage"


def test_a_planned_move_to_another_subnet_is_refused(world):
    far = MOVED.hosts[0].model_copy(update={"addresses": Pair(IPv4Address("198.51.100.11"))})
    world["cp1"].kept_addresses = frozenset({"198.51.100.11"})
    outcome = refused(world, MOVED.model_copy(update={"hosts": (far, *MOVED.hosts[1:])}))
    assert "outside 192.0.2.0/24" in outcome.message


def test_other_commands_do_not_move_a_host(world):
    moved(cp1=41)(world)
    assert refused(world, MOVED, "reboot", hosts=("w1",)).code == "file-differs"


def test_a_host_that_fails_at_its_new_address_goes_back(world):
    moved(keep_old=True, cp1=41)(world)
    doomed(steps.Start.key_of("cp1", named.API_SERVER), "not-ready")(world)

    def works_at_the_old_address(now):
        if str(record_of(now).hosts["cp1"].host.address) != NEW and record_of(now).journal.is_rolling_back:
            now.doomed.clear()

    assert Run(world, on_progress=works_at_the_old_address).run(MOVED).code == "undone"
    assert world.store.members["cp1"].address == "192.0.2.11"
    assert refused(world, MOVED).code == "rolled-back"


def test_there_is_no_rollback_to_an_address_that_is_gone(world):
    moved(keep_old=True, cp1=41)(world)
    succeed(world, MOVED)
    assert [each.host for each in findings(world, MOVED, "old-address")] == ["cp1"]
    old_addresses_removed(MOVED)(world)
    assert "none of its interfaces has the address 192.0.2.11" in refused(world, MOVED, "rollback").message


def test_a_rollback_after_a_repair_undoes_no_earlier_change():
    world = built(THREE)
    succeed(world, FLAGGED)
    moved(cp1=41)(world)
    succeed(world, at(FLAGGED, cp1=41))
    assert refused(world, at(FLAGGED, cp1=41), "rollback").code == "no-change"


def test_a_rollback_halfway_takes_back_every_host_that_has_moved(world):
    everywhere = at(THREE_BY_SSH, cp1=41, cp2=42, cp3=43)
    moved(keep_old=True, cp1=41, cp2=42, cp3=43)(world)
    killed(everywhere, "apply", lambda now: now.store.members["cp3"].address.endswith("43"))(world)
    succeed(world, everywhere, "rollback")
    assert [member.address for member in world.store.members.values()] == [f"192.0.2.1{each}" for each in "123"]
    assert refused(world, everywhere).code == "rolled-back"


def test_status_suggests_a_move_if_the_node_of_an_unreachable_host_is_ready(world):
    moved(w1=51)(world)
    stored = world.nodes["w1"]
    world.store.put_node("w1", {**stored, "status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}})
    assert not findings(world, THREE_BY_SSH, "address")
    world.store.put_node("w1", stored)
    (finding,) = findings(world, THREE_BY_SSH, "address")
    assert (finding.caused_by.code, "may have moved" in finding.message) == ("unreachable", True)


def test_a_renamed_worker_keeps_its_range_and_what_others_put_on_its_node(world):
    node, before = world.nodes["w1"], record_of(world).hosts["w1"]
    labels = node["metadata"]["labels"] | {"rack": "7", "kubernetes.io/hostname": "w1", "csi/node": "w1"}
    taints = [{"key": "theirs", "effect": "NoSchedule"}, {"key": "node.kubernetes.io/not-ready", "effect": "NoExecute"}]
    spec = node["spec"] | {"taints": taints, "unschedulable": True}
    world.store.put_node("w1", {**node, "metadata": node["metadata"] | {"labels": labels}, "spec": spec})
    warnings = succeed(world, RENAMED).plans[0].warnings
    assert any(each.endswith("are not copied to its new Node: csi/node.") for each in warnings)

    node, after = world.nodes["w9"], record_of(world).hosts["w9"]
    assert node["metadata"]["labels"] == {"rack": "7", "node-role.kubernetes.io/worker": ""}
    assert node["spec"] == spec | {"taints": taints[:1]}
    assert (after.uid, after.pod_range, world["w9"].identity.host_name) == (before.uid, before.pod_range, "w9")
    assert "system:node:w1" in str(world.store.contents.objects[removed_nodes.POLICY])


def test_a_rename_needs_the_old_name_and_each_pinned_volume_named(world):
    snapshot, request = gather_facts(world, RENAMED), ApplyRequest(RENAMED, "run")
    snapshot = replace(snapshot, moves=replace(snapshot.moves, pinned_volumes={"w1": ("data",)}))
    wanted = plan(request, snapshot)
    with pytest.raises(RefusedError, match="drain w1, delete its Node and register the machine as w9; leave") as caught:
        require_consent(wanted, snapshot, Consent(), losses_of(request, wanted, snapshot))
    assert caught.value.remedy.endswith("pass --allow-remove w1 --allow-remove volume/data.")
    require_consent(wanted, snapshot, Consent(frozenset({"w1", "volume/data"})), losses_of(request, wanted, snapshot))


def test_a_rename_is_rolled_back_until_it_is_recorded_and_then_reversed_by_the_file(world):
    killed(RENAMED, "apply", lambda now: named.KUBELET not in now["w1"].processes)(world)
    succeed(world, RENAMED, "rollback")
    check_matches(world, THREE_BY_SSH)
    converges(world, RENAMED, retry=True)
    assert refused(world, RENAMED, "rollback").code == "past-return"
    converges(world, THREE_BY_SSH)


def test_a_restore_with_the_file_from_before_a_rename_is_refused_before_it_stops_anything(world):
    backed_up(world)
    succeed(world, RENAMED)
    assert "Write w9" in refused(world, THREE_BY_SSH, "restore", backup=BACKUP).remedy
    succeed(world, RENAMED, "restore", backup=BACKUP)
    check_matches(world, RENAMED)


def test_a_recovery_renames_no_worker(world):
    dead("cp2", "cp3")(world)
    assert "Write w1" in refused(world, RENAMED, "recover", fenced=frozenset({"cp2", "cp3"})).remedy


def test_a_worker_does_not_take_the_name_of_another():
    two = cluster("cp1 w1 w2", provider=SSH)
    assert refused(built(two), called(two, w1="w2", w2="w1")).code == "wrong-host"


def test_a_control_plane_node_is_renamed_as_a_worker(world):
    assert "`roles: [worker]`" in refused(world, called(THREE_BY_SSH, cp1="cp9")).remedy
    as_worker = cluster("cp1:w cp2 cp3 w1", provider=SSH)
    for spec in (as_worker, called(as_worker, cp1="cp9"), called(THREE_BY_SSH, cp1="cp9")):
        converges(world, spec)


def test_a_host_moves_during_its_maintenance_and_stays_stopped_until_that_ends(world):
    succeed(world, THREE_BY_SSH, "maintenance start", host="cp1", reason="another rack")
    assert "maintenance end" not in refused(world, MOVED).remedy
    moved(cp1=41)(world)
    outcome = succeed(world, MOVED)
    assert not [step.title for step in outcome.steps if step.host == "cp1"]
    assert succeed(world, MOVED, "maintenance end", host="cp1").hosts_of(steps.RefreshNodeAddress) == ["cp1"]
    check_matches(world, MOVED)


def test_a_worker_is_renamed_only_after_its_maintenance(world):
    succeed(world, THREE_BY_SSH, "maintenance start", host="w1", reason="a new fan")
    assert "`keelwright maintenance end w1`" in refused(world, RENAMED).remedy
    succeed(world, THREE_BY_SSH, "maintenance end", host="w1")
    converges(world, RENAMED)


def test_a_reboot_that_brings_another_address_is_finished_by_the_repair(world):
    killed(THREE_BY_SSH, "reboot", lambda now: now["cp1"].boots > 0, hosts=("cp1",))(world)
    moved(cp1=41)(world)
    converges(world, MOVED)


def test_the_endpoint_moves_with_all_the_hosts(world):
    everywhere = {"cp1": 41, "cp2": 42, "cp3": 43, "w1": 51}
    moved(**everywhere)(world)
    clients_leave(world)
    converges(world, at(cluster(USUAL, provider=SSH, endpoint={"address": OTHER_VIP}), **everywhere))


def test_the_only_control_plane_node_may_reboot_between_its_switch_and_its_new_files():
    operation = BY_NAME["give the only control-plane node a second address"]
    world = next(each for each in operation.moments(0) if each["cp1"].record.record.journal.moves.unfinished).copy()
    world.cut_power("cp1")
    world["cp1"].power_on()
    assert operation.run(world, 0).code == "done"
    operation.check_end(world)
