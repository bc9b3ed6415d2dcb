"""Every simulated operation at every moment: killed, with a dropped connection, and with each host losing its power."""

import pytest

from keelwright.plan import context, desired_files, worker_files
from tests.simulation.catalogue import OPERATIONS
from tests.simulation.scenarios import labelled, power_cuts

SEED = 0
# The longest upgrades have more than a thousand power cuts, each of which takes seconds.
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


def test_an_operation_killed_at_any_moment_is_finished_by_the_next_run(operation):
    for index, moment in enumerate(operation.moments(SEED)):
        with labelled(f"killed at moment {index}"):
            operation.resume(moment, index)


@pytest.mark.parametrize("part", range(PARTS))
def test_an_operation_converges_whichever_host_loses_power_at_any_moment(operation, part):
    for index, host in power_cuts(operation.moments(SEED))[part::PARTS]:
        with labelled(f"{host} lost its power at moment {index}"):
            operation.lose_power(SEED, index, host)


def test_a_run_outlasts_a_connection_that_drops_at_any_moment(operation):
    for index in range(len(operation.moments(SEED))):
        with labelled(f"the connection dropped at moment {index}"):
            outcome = operation.drop_connection(SEED, [index])
            assert outcome.code == operation.ends, outcome
