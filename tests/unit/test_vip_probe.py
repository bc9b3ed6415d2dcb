"""keepalived's probe, over the notes that its own scripts leave."""

import os
import subprocess
from pathlib import Path

import pytest

from keelwright import hostscripts


@pytest.fixture
def probe(tmp_path):
    (tmp_path / "script").write_text(hostscripts.script("files/vip.sh"))
    values = {"MARKER": "127.0.75.99", "VIPS": "", "LINK": "lo", "VRRP_LINK": "lo", "HAS_A_SERVER": "true"}
    (tmp_path / "settings").write_text(hostscripts.settings(RUN=tmp_path, **values))

    def run(ages, links="1 1", process=None):
        now = int(float(Path("/proc/uptime").read_text().split()[0]))
        notes = {name: now - age for name, age in ages.items()} | {"links": links}
        for name, text in (notes | {"main.pid": os.getpid(), "vrrp.pid": process or os.getpid()}).items():
            (tmp_path / name).write_text(f"{text}\n")
        done = subprocess.run(["sh", tmp_path / "script", "probe"], capture_output=True, text=True)
        assert (done.returncode == 0) == (done.stdout == "")
        return done.stdout

    return run


@pytest.mark.parametrize(
    ("ages", "error_text"),
    [
        ({}, ""),
        ({"last-check": -60}, ""),
        ({"last-check": 60}, "stopped checking"),
        ({"fault": 60, "unable": -60}, ""),
        ({"fault": -60}, ""),
        ({"fault": 60}, "FAULT state"),
        ({"fault": 60, "unable": 30}, "FAULT state"),
    ],
)
def test_a_fault_is_excused_only_while_the_host_cannot_serve(probe, ages, error_text):
    output = probe(ages)
    assert error_text in output if error_text else output == ""


def test_a_standby_on_a_link_that_was_made_again_fails(probe):
    assert "its link was deleted" in probe({}, links="7 7")


def test_a_process_that_is_gone_fails(probe):
    assert "vrrp process" in probe({}, process=2**30)
