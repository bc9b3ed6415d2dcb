"""What the engine does around the plans: stopping at a safe point, and deciding on an undo."""

from itertools import count

import pytest

from keelwright.model.reports.events import Ended, Note
from tests.simulation.catalogue import BY_NAME
from tests.simulation.etcd_operations import APART_BY_SSH
from tests.simulation.run import Run
from tests.simulation.scenarios import refusal


@pytest.mark.parametrize(
    "name", ["reboot the only control-plane node", "replace a control-plane node", "migrate to the control-plane nodes"]
)
@pytest.mark.parametrize("part", [0.2, 0.4, 0.6])
def test_a_run_that_is_told_to_stop_leaves_no_host_out_of_service(name, part):
    operation, counter = BY_NAME[name], count()
    world, moment = operation.begin(), int(len(operation.moments(0)) * part)
    run = Run(world, on_progress=lambda _: next(counter) == moment and run.stop.set())
    assert run.run(operation.spec, operation.command, **operation.options).code == "stopped"
    assert world.api_servers == {host.name for host in operation.spec.control_planes}
    assert not any(map(world.is_cordoned, world.nodes))
    operation.resume(world, 0)


def test_a_refused_destroy_or_defrag_stays_a_refusal_during_a_migration():
    world = BY_NAME["finish a migration by apply"].begin()
    world.cut_power("cp3")
    assert refusal(world, APART_BY_SSH, "destroy").code == "unreachable"
    assert refusal(world, APART_BY_SSH, "defrag").code == "quorum"


@pytest.mark.parametrize(
    "name", ["reboot the only control-plane node", "replace a control-plane node", "migrate to the control-plane nodes"]
)
@pytest.mark.parametrize("part", [0, 0.2, 0.5, 0.8])
def test_a_run_outlasts_a_dropped_connection(name, part):
    operation = BY_NAME[name]
    outcome = operation.drop_connection(0, [int(len(operation.moments(0)) * part)])
    assert outcome.code == "done", outcome
    assert Note("The connection to cp1 was lost and is back. Planning again.") in outcome.events
    assert not [event for event in outcome.events if isinstance(event, Ended) and event.outcome == "failed"]


def test_a_connection_that_keeps_dropping_ends_the_run():
    outcome = BY_NAME["replace a control-plane node"].drop_connection(0, range(5, 10_000))
    assert (outcome.code, outcome.message) == ("unreachable", "cp1: the connection was lost.")
