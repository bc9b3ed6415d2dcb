"""After every simulated operation, `reconcile` finds nothing to do, and nothing that holds it up."""

import pytest

from tests.simulation.catalogue import OPERATIONS, undisturbed
from tests.simulation.unattended import Copy

FINISHED = [each for each in OPERATIONS if each.ends in ("done", "undone") and not each.check]


@pytest.mark.parametrize("operation", FINISHED, ids=str)
def test_a_finished_operation_leaves_no_work(operation):
    world, _ = undisturbed(operation.name)
    operation.then(world)
    copy = Copy(world, operation.end)
    report = copy.run_pass()
    if all(world.answers(host.name) for host in operation.end.hosts):
        assert (report.state, report.holds) == ("healthy", ()), report
    assert copy.locks == 0 and "unfinished" not in {hold.reason for hold in report.holds}, report
