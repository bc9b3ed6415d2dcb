"""Every simulated operation at every moment: killed, with a dropped connection, and with each host losing its power."""

from functools import partial
from itertools import starmap

import pytest

from keelwright.plan import context, desired_files, worker_files
from keelwright.plan.planner import plan
from tests.simulation import scenarios
from tests.simulation.catalogue import OPERATIONS
from tests.simulation.run import Run
from tests.simulation.scenarios import labelled, power_cuts

SEED = 0
# The longest upgrades have more than a thousand power cuts.
PARTS = 4

pytestmark = [pytest.mark.parametrize("operation", OPERATIONS, ids=str), pytest.mark.timeout(3600)]


@pytest.fixture(autouse=True)
def rendering_once(monkeypatch):
    """It is a pure function and most of a plan's time, and thousands of scenarios ask it the same."""
    rendered, keys = {}, {}
    bookkeeping = {"generation": True, "ancestors": True, "lock_token": True, "journal": {"history"}}

    def desired_services(render_context, host, facts):
        if keys.get("render_context") is not render_context:
            keys.update(
                render_context=render_context, record=render_context.record.model_dump_json(exclude=bookkeeping)
            )
        key = keys["record"], host.name, host.roles, facts
        if key not in rendered:
            rendered[key] = desired_files.desired_services(render_context, host, facts)
        return rendered[key]

    for module in (context, worker_files):
        monkeypatch.setattr(module, "desired_services", desired_services)


@pytest.fixture(autouse=True)
def planning_once(monkeypatch):
    """Scenarios are alike up to their fault, and mostly alike again once it is repaired."""
    planned = {}

    def planner(request, snapshot):
        # Neither is hashable, so the key only narrows the search.
        generation = snapshot.record and snapshot.record.record.generation
        key = request.run_id, generation, *starmap(_outline, snapshot.hosts.items())
        for asked, answer in planned.setdefault(key, []):
            if asked == (snapshot, request):
                return answer
        answer = plan(request, snapshot)
        planned[key].append(((snapshot, request), answer))
        return answer

    monkeypatch.setattr(scenarios, "Run", partial(Run, planner=planner))


def _outline(name, state):
    ready = frozenset(component for component, unit in state.units.items() if unit.ready)
    return name, state.facts.boot_id, ready, hash(frozenset(state.files.items()))


def test_an_operation_killed_at_any_moment_is_finished_by_the_next_run(operation):
    for index, moment in enumerate(operation.moments(SEED)):
        with labelled(f"killed at moment {index}"):
            operation.resume(moment, index)


@pytest.mark.parametrize("part", range(PARTS))
def test_an_operation_converges_whichever_host_loses_power_at_any_moment(operation, part):
    cuts = power_cuts(operation.moments(SEED))
    # Neighbouring moments share the most plans.
    for index, host in cuts[len(cuts) * part // PARTS : len(cuts) * (part + 1) // PARTS]:
        with labelled(f"{host} lost its power at moment {index}"):
            operation.lose_power(SEED, index, host)


def test_a_run_outlasts_a_connection_that_drops_at_any_moment(operation):
    for index in range(len(operation.moments(SEED))):
        with labelled(f"the connection dropped at moment {index}"):
            outcome = operation.drop_connection(SEED, [index])
            assert outcome.code == operation.ends, outcome
