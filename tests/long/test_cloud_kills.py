"""The cloud providers against their stand-ins, with no machines behind them. It needs neither root nor a lab."""

import sys

import pytest

from tests.clouds.operations import OPERATIONS, require_convergence
from tests.clouds.stage import SERVERS

pytestmark = [
    pytest.mark.parametrize("operation", OPERATIONS),
    pytest.mark.parametrize("kind", SERVERS),
    pytest.mark.timeout(3600),
]


def test_killed_at_each_call_that_changes_something(kind, operation, tmp_path):
    """To be killed at a call that only reads leaves what the change before it left."""
    count = require_convergence(kind, operation, tmp_path, lambda calls, changes: [(each, None) for each in changes])
    sys.stdout.write(f"\n{kind} {operation}: killed at {count} changes\n")


def test_killed_at_each_call_in_a_storm(kind, operation, tmp_path):
    count = require_convergence(kind, operation, tmp_path, lambda calls, _: [(n, n) for n in range(1, calls + 1)])
    sys.stdout.write(f"\n{kind} {operation}: killed at {count} calls\n")
