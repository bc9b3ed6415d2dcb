"""What would endanger the etcd cluster is refused before anything is changed."""

import pytest

from keelwright.model.services import ETCD
from tests.simulation.catalogue import BY_NAME
from tests.simulation.cluster_files import cluster
from tests.simulation.disasters import FROM_BACKUP, ONE_CONTROL_PLANE, TWO_CONTROL_PLANES, fenced
from tests.simulation.etcd_operations import APART, APART_BY_SSH, EXTERNAL, all_are_blocked, external
from tests.simulation.events import backed_up, damaged, dead, firewalled, in_turn, killed, stopped, wiped
from tests.simulation.operations import CONTROL_PLANES, FLAGGED, SSH, THREE, THREE_BY_SSH
from tests.simulation.scenarios import built, refusal, succeed, supply

ELSEWHERE = cluster("cp4 cp5 cp6 w2", provider=SSH)
OTHER_EXTERNAL = external("https://198.51.100.9:2379")


def nothing(world):
    """The cluster is well."""


def occupied(world):
    store = world.external(EXTERNAL.etcd.external)
    store.contents = store.contents._replace(writes=1)


REFUSALS = {
    "apply to an external etcd": (THREE, nothing, EXTERNAL, "apply", {}, "needs-migration"),
    "apply to another external etcd": (EXTERNAL, nothing, OTHER_EXTERNAL, "apply", {}, "needs-migration"),
    "apply with half of the control-plane nodes": (
        TWO_CONTROL_PLANES,
        dead("cp2"),
        ONE_CONTROL_PLANE,
        "apply",
        {},
        "no-majority",
    ),
    "apply amid a migration": (THREE, killed(APART, "migrate", all_are_blocked), FLAGGED, "apply", {}, "unfinished"),
    "migrate to the same etcd": (THREE, nothing, THREE, "migrate", {}, "same-store"),
    "migrate without a control-plane node": (THREE, dead("cp3"), APART, "migrate", {}, "unreachable"),
    "migrate without a leader": (THREE, stopped(ETCD, "cp1", "cp2"), APART, "migrate", {}, "quorum"),
    "migrate behind a firewall": (THREE_BY_SSH, firewalled("etcd3"), APART_BY_SSH, "migrate", {}, "join"),
    "migrate over other keys": (THREE, occupied, EXTERNAL, "migrate", {}, "not-empty"),
    "restore beside a silent control-plane node": (
        THREE,
        in_turn(backed_up, dead("cp3")),
        THREE,
        "restore",
        {},
        "not-fenced",
    ),
    "restore beside the old cluster": (THREE_BY_SSH, backed_up, ELSEWHERE, "restore", {}, "not-fenced"),
    "restore with a control-plane node unfenced": (
        THREE_BY_SSH,
        in_turn(backed_up, dead(*CONTROL_PLANES)),
        ELSEWHERE,
        "restore",
        fenced("cp1", "cp2"),
        "not-fenced",
    ),
    "recover with a quorum": (THREE, nothing, THREE, "recover", {}, "quorum"),
    "recover members that are only stopped": (THREE, stopped(ETCD, *CONTROL_PLANES), THREE, "recover", {}, "quorum"),
    "recover with a control-plane node unfenced": (
        THREE,
        dead("cp2", "cp3"),
        THREE,
        "recover",
        fenced("cp2"),
        "not-fenced",
    ),
    "recover without a record": (THREE, wiped(*CONTROL_PLANES), THREE, "recover", {}, "no-cluster"),
    "defragment without a member": (THREE, stopped(ETCD, "cp2"), THREE, "defrag", {}, "quorum"),
    "defragment an external etcd": (EXTERNAL, nothing, EXTERNAL, "defrag", {}, "external-etcd"),
}


@pytest.mark.parametrize(("start", "event", "spec", "command", "options", "code"), REFUSALS.values(), ids=REFUSALS)
def test_what_is_unsafe_is_refused(start, event, spec, command, options, code):
    world = built(start)
    supply(world, spec)
    event(world)
    outcome = refusal(world, spec, command, **options, **(FROM_BACKUP if command == "restore" else {}))
    assert outcome.code == code, outcome


def test_nothing_is_defragmented_while_a_learner_catches_up():
    operation = BY_NAME["grow from three to five"]
    world = next(each.copy() for each in operation.moments(0) if "cp4" in each.store.up)
    outcome = refusal(world, operation.spec, "defrag")
    assert outcome.code == "catching-up"
    assert "cp4" in outcome.message


def test_a_recovery_that_finds_only_damaged_data_decides_nothing():
    world = built(THREE)
    in_turn(damaged("cp1"), wiped("cp2", "cp3"))(world)
    record = world["cp1"].record
    succeed(world, THREE, "recover", ends="no-data")
    assert world["cp1"].record == record
    assert ETCD in world["cp1"].data
