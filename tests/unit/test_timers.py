"""The short timers of new clusters, which must not restart anything on an older one."""

import json

import pytest

from keelwright.model.state.record import Record
from keelwright.model.state.snapshot import Facts
from keelwright.render.context import RenderContext
from keelwright.render.hosts import components
from tests.unit import samples


def timers_of(record):
    commands = (each.command for each in components(RenderContext(record), record.spec.hosts[0], Facts()))
    return [word for command in commands for word in command if word.startswith(("--election", "--shutdown-delay"))]


@pytest.mark.parametrize(
    ("sections", "expected"),
    [
        ({}, ["--election-timeout=600", "--shutdown-delay-duration=1s"]),
        (
            {"endpoint": {"mode": "external", "address": "192.0.2.10"}},
            ["--election-timeout=600", "--shutdown-delay-duration=3s"],
        ),
        ({"etcd": {"extraArgs": {"heartbeat-interval": 200}}}, ["--shutdown-delay-duration=1s"]),
        (
            {"etcd": {"extraArgs": {"election-timeout": 2500}}},
            ["--election-timeout=2500", "--shutdown-delay-duration=1s"],
        ),
    ],
)
def test_a_new_cluster_gets_those_that_suit_its_file(sections, expected):
    assert timers_of(samples.record(**sections)) == expected


def test_a_record_without_them_keeps_the_flags_that_its_cluster_runs_with():
    stored = json.loads(samples.record().model_dump_json())
    del stored["timers"]
    assert timers_of(Record.model_validate_json(json.dumps(stored))) == ["--shutdown-delay-duration=3s"]
