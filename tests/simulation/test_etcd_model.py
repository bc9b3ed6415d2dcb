"""The simulation objects to plans that break an invariant of the etcd cluster."""

from dataclasses import replace

import pytest

from keelwright.model import services as named
from keelwright.model import steps
from keelwright.model.state.snapshot import Unobserved
from keelwright.model.steps import etcd
from tests.simulation.catalogue import BY_NAME, undisturbed
from tests.simulation.end_state import check_matches
from tests.simulation.etcd_operations import APART
from tests.simulation.failures import BrokenInvariantError
from tests.simulation.unsafe_plans import force, tamper, with_fields, without


@pytest.mark.parametrize(
    ("name", "edit", "error_text"),
    [
        ("migrate to an external etcd", without(etcd.BlockApiServer, "cp3"), "two stores"),
        ("migrate to dedicated hosts", without(etcd.CompareKeys), "lost an acknowledged write"),
        ("migrate to dedicated hosts", without(steps.Verify), "retired before the new store is verified"),
        ("restore in place", with_fields(etcd.RestoreEtcd, bump=0), "revision goes back"),
        ("restore in place", without(etcd.Quarantine, "cp3"), "second cluster is made while cp3"),
        ("migrate to an external etcd", with_fields(steps.SetAsideEtcd, discard=True), "deleted, and not set aside"),
        ("shrink to the leader", with_fields(steps.ResetNode, discard_data=True), "deleted, and not set aside"),
    ],
)
def test_a_plan_that_lacks_a_precaution_is_caught(name, edit, error_text):
    with pytest.raises(BrokenInvariantError, match=error_text):
        tamper(BY_NAME[name], step=edit)


def test_a_second_cluster_beside_unreachable_control_plane_nodes_is_caught():
    operation = replace(BY_NAME["recover onto new control-plane nodes"], options={})

    def taking_silence_for_absence(snapshot):
        return replace(
            snapshot, unobserved=dict.fromkeys(snapshot.unobserved, Unobserved("it does not exist", absent=True))
        )

    with pytest.raises(BrokenInvariantError, match="second cluster"):
        tamper(operation, view=taking_silence_for_absence)


def test_a_recovery_from_a_survivor_that_lags_is_caught():
    def overrating_cp1(snapshot):
        state = snapshot.hosts["cp1"]
        return replace(
            snapshot, hosts={**snapshot.hosts, "cp1": replace(state, seeds=dict.fromkeys(state.seeds, 9999))}
        )

    with pytest.raises(BrokenInvariantError, match="cp2 is more advanced"):
        tamper(BY_NAME["recover from the more advanced of two survivors"], view=overrating_cp1)


def test_a_balancer_that_leads_to_an_old_control_plane_node_is_caught():
    world = BY_NAME["take back the old majority"].begin()
    balancer = world["w1"].processes[named.API_BALANCER]
    world["w1"].processes[named.API_BALANCER] = replace(balancer, servers=((world["cp2"].address, 6443),))
    with pytest.raises(BrokenInvariantError, match="two stores"):
        world.settle()


def test_a_migration_that_leaves_the_old_etcd_cluster_running_does_not_pass_for_finished():
    world, _ = undisturbed("migrate to dedicated hosts")
    world.machines["cp9"] = old = BY_NAME["migrate to dedicated hosts"].begin()["cp1"]
    old.processes = {named.ETCD: old.processes[named.ETCD]}
    old.address = "192.0.2.99"
    world.settle()
    with pytest.raises(BrokenInvariantError, match="another store still runs"):
        check_matches(world, APART)


def test_defragmenting_beside_a_learner_is_caught():
    moments = BY_NAME["move etcd back to the control-plane nodes"].moments(0)
    world = next(each.copy() for each in moments if len(each.store.members) > len(each.store.voters))
    unsafe = etcd.Defragment(host="etcd1", reason="", members=("etcd1",))
    with pytest.raises(BrokenInvariantError, match="learner catches up"):
        force(world, BY_NAME["move etcd back to the control-plane nodes"].spec, unsafe)
