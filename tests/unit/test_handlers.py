"""The executor covers every step, and gives its scripts every variable that they read."""

import ast
import re
from pathlib import Path

import pytest

from keelwright import execute, hostscripts
from keelwright.execute.scripts import FUNCTIONS
from keelwright.model import steps
from keelwright.model.services import API_BALANCER, API_SERVER, ETCD_BALANCER, KUBELET
from keelwright.model.steps.dead_hosts import RunFence


def types_below(kind):
    return {kind}.union(*map(types_below, kind.__subclasses__()))


def test_every_type_of_step_has_a_handler_unless_the_engine_runs_it():
    concrete = {kind for kind in types_below(steps.Step) if hasattr(kind, "action")}
    by_the_engine = {steps.Baseline, steps.RepairBaseline, steps.Verify, steps.RunHooks, RunFence}
    assert concrete - execute.HANDLERS.keys() == by_the_engine


def test_every_script_is_given_the_variables_that_it_reads():
    common, seen = {*re.findall(r"(?m)^([A-Z_]+)=", FUNCTIONS), "PWD"}, set()
    for path in Path(execute.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Call) and getattr(node.func, "id", None) == "step_script":
                seen.add(name := node.args[0].value)
                read = set(re.findall(r"\$\{?([A-Z][A-Z0-9_]+)", hostscripts.call(f"steps/{name}")))
                assert read - common == {each.arg for each in node.keywords}, name
    assert "seeds.sh" in seen


@pytest.mark.parametrize(
    ("kind", "component", "expected"),
    [
        (steps.Restart, API_SERVER, True),
        (steps.Restart, ETCD_BALANCER, True),
        (steps.Restart, KUBELET, False),
        (steps.Reload, API_SERVER, False),
        (steps.Reload, API_BALANCER, False),
    ],
)
def test_which_restarts_stop_the_api_server(kind, component, expected):
    assert kind(host="cp1", reason="", component=component, rewrite=None).stops_api_server is expected
