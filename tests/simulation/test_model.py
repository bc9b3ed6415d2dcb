"""The simulation itself: it knows every step, and it objects to plans that break an invariant."""

import pkgutil
from importlib import import_module

import pytest

from keelwright import model
from keelwright.model import services as named
from keelwright.model import steps
from tests.simulation.catalogue import BY_NAME
from tests.simulation.end_state import check_matches
from tests.simulation.failures import BrokenInvariantError
from tests.simulation.handlers import HANDLERS
from tests.simulation.machine import Permit
from tests.simulation.operations import ONE, THREE
from tests.simulation.scenarios import built
from tests.simulation.unsafe_plans import force, stop


def test_every_kind_of_step_has_a_handler():
    modules = [import_module(each.name) for each in pkgutil.walk_packages(model.__path__, f"{model.__name__}.")]
    classes = {each for module in modules for each in vars(module).values() if isinstance(each, type)}
    assert HANDLERS.keys() == {kind for kind in classes if issubclass(kind, steps.Step) and hasattr(kind, "action")}


@pytest.mark.parametrize(
    ("spec", "unsafe", "error_text"),
    [
        (THREE, [stop("cp1", named.ETCD), stop("cp2", named.ETCD)], "lost its quorum"),
        (ONE, [stop("cp1", named.API_SERVER)], "no API server"),
        (THREE, [stop("cp2", named.API_SERVER)], "without a guard"),
        (THREE, [stop("cp1", named.KEEPALIVED)], "holds the VIP"),
        (ONE, [stop("cp1", named.KEEPALIVED)], "has clients"),
        (THREE, [steps.Reboot(host="w1", reason="", boot_id="")], "not drained"),
        (THREE, [steps.SetAsideEtcd(host="cp2", reason="", host_uid="")], "while it is a member"),
        (THREE, [steps.DropRecord(host=name, reason="") for name in ("cp1", "cp2", "cp3")], "majority lacks"),
    ],
)
def test_an_unsafe_plan_is_caught(spec, unsafe, error_text):
    with pytest.raises(BrokenInvariantError, match=error_text):
        force(built(spec), spec, *unsafe)


def test_an_outage_that_the_plan_states_is_let_through():
    assert force(built(ONE), ONE, stop("cp1", named.ETCD, outage=True)).code == "done"


def test_a_false_guard_keeps_a_step_from_acting():
    world = built(THREE)
    outcome = force(world, THREE, stop("cp1", named.ETCD, guard=steps.StillDown(named.ETCD)))
    assert outcome.code == "no-progress"
    assert "cp1" in world.store.up


def test_deleting_a_disk_before_verify_is_caught():
    world = built(THREE)
    world.cut_power("cp3")
    world.is_verified = False
    with pytest.raises(BrokenInvariantError, match="before verify"):
        force(world, THREE, steps.DeleteMachine(host="cp3", reason="", machine=THREE.hosts[2]))


def test_losing_the_last_copy_of_a_write_is_caught():
    world = built(ONE)
    world.busy = frozenset()
    world["cp1"].stop(named.KUBELET)
    with pytest.raises(BrokenInvariantError, match="write is lost"):
        force(world, ONE, steps.DeleteMachine(host="cp1", reason="", machine=ONE.hosts[0], outage=True))


@pytest.mark.parametrize(("token", "error_text"), [(None, "restarted empty"), ("another", "second cluster")])
def test_starting_a_remembered_member_empty_is_caught(token, error_text):
    world = built(THREE)
    world["cp2"].stop(named.ETCD)
    world["cp2"].data.clear()
    world["cp2"].permits[named.ETCD] = Permit(world.store.places, token)
    with pytest.raises(BrokenInvariantError, match=error_text):
        force(world, THREE, steps.Start(host="cp2", component=named.ETCD, reason=""))


def test_a_promotion_that_leans_on_the_joining_member_is_caught():
    operation = BY_NAME["grow from three to five"]
    world = next(each.copy() for each in operation.moments(0) if "cp4" in each.store.up)
    world["cp3"].stop(named.ETCD)
    promotion = steps.Promote(host="cp4", reason="", address=world["cp4"].address, voters=("cp1",))
    with pytest.raises(BrokenInvariantError, match="failure of cp4"):
        force(world, operation.spec, promotion)


def test_an_unfinished_operation_does_not_pass_for_a_finished_one():
    operation = BY_NAME["change a flag"]
    with pytest.raises(BrokenInvariantError, match="not empty"):
        check_matches(operation.moments(0)[5], operation.spec)
