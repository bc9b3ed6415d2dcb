"""Spares, and what `reconcile` does about a dead host."""

from keelwright.model import steps
from keelwright.model.spec.cluster import ClusterSpec
from keelwright.model.steps import Verify, WriteRecord
from keelwright.plan import plan
from keelwright.plan.operations.apply import ApplyRequest
from keelwright.plan.recording import recorded
from keelwright.plan.substitutions import substituted
from tests.simulation.cluster_files import cluster
from tests.simulation.end_state import check_matches
from tests.simulation.events import Event, applied, back, dead, in_turn
from tests.simulation.failures import require
from tests.simulation.observer import gather_facts
from tests.simulation.operations import SSH, THREE, THREE_BY_SSH, USUAL
from tests.simulation.scenarios import Operation, succeed
from tests.simulation.world import World


def with_spares(hosts: str, spares: str, **sections: object) -> ClusterSpec:
    written = cluster(f"{hosts} {spares}", **{"provider": SSH, **sections}).model_dump(mode="json", exclude_unset=True)
    for host in written["hosts"][-len(spares.split()) :]:
        host["spare"] = True
    return ClusterSpec.model_validate(written)


SPARED = with_spares(USUAL, "cp4")
WORKERS = with_spares(f"{USUAL} w2", "w3", repair={"fence": "true"})
DEDICATED = with_spares("cp1:c cp2:c etcd1 etcd2 etcd3 w1", "cp4:cew")
IN_THE_LAB = with_spares(USUAL, "cp4", provider={"type": "lab", "image": "old"})


def final(world: World, spec: ClusterSpec) -> ClusterSpec:
    """The file with the edit that `status` prints."""
    return substituted(spec, recorded(gather_facts(world, spec)))


def swapped(spec: ClusterSpec, host: str, spare: str) -> Event:
    return in_turn(dead(host), lambda world: succeed(world, final(world, spec), "swap", host=host, spare=spare))


def _swap(name: str, spec: ClusterSpec, host: str, spare: str, first: Event = lambda _: None) -> Operation:
    def check(world: World) -> None:
        left = plan(ApplyRequest(spec, "unchanged"), gather_facts(world, spec))
        require(not (left.steps or left.unreachable), f"the unchanged file has more to do: {left}")
        edited = final(world, spec)
        require(edited.host_named(spare) and not edited.host_named(host), f"{spare} does not stand in for {host}")
        done = succeed(world, edited).steps
        is_quiet = all(isinstance(step, Verify | WriteRecord | steps.Baseline) for step in done)
        require(is_quiet, f"the final edit does {[step.title for step in done]}")
        require(not recorded(gather_facts(world, edited)).journal.substitutions, "the note outlasts the edit")
        check_matches(world, edited)

    options = {"host": host, "spare": spare}
    return Operation(name, spec, None, "swap", options, first=in_turn(dead(host), first), check=check)


def _is_quarantined(world: World) -> None:
    require(not (world["cp1"].processes or world["cp1"].record), "the dead host runs, or has the keys")
    succeed(world, edited := final(world, SPARED))
    check_matches(world, edited)


OPERATIONS = (
    Operation("add a spare", THREE_BY_SSH, SPARED),
    Operation("make a spare in the lab", THREE, IN_THE_LAB),
    _swap("swap a spare in for the VIP holder", SPARED, "cp1", "cp4"),
    _swap("swap a spare in for an etcd host", DEDICATED, "etcd2", "cp4"),
    _swap("swap a spare in for a fenced worker", WORKERS, "w1", "w3", applied(WORKERS, "release-pods", host="w1")),
    Operation(
        "quarantine a host that a spare stands in for",
        SPARED,
        first=in_turn(swapped(SPARED, "cp1", "cp4"), back("cp1")),
        check=_is_quarantined,
    ),
    Operation("replace a host that is found dead", THREE, None, "replace-dead", {"host": "cp2"}, first=dead("cp2")),
)
