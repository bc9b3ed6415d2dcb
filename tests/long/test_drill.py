"""A short drill with every fault, and one that is interrupted."""

import json
import signal

import pytest

from keelwright.providers.lab.lab import labs_folder
from tests.lab.harness import eventually, running_lab


@pytest.fixture(scope="module")
def lab():
    with running_lab("test-drill") as lab:
        yield lab


@pytest.mark.timeout(2700)
def test_every_fault_lands_and_the_cluster_ends_as_the_file_says(lab):
    operations = "scheduler-flag,kubelet-flag,rollback"
    result = lab.json("drill", "--seed", "1", "--rounds", "9", "--operations", operations, "--evidence", "seen")
    assert (result["passed"], result["faulted"]) == (True, 9)
    assert len({each["fault"]["kind"] for each in result["rounds"]}) == 9
    assert all(each["witness"]["acknowledged"] > 100 for each in result["rounds"])
    assert json.loads((lab.folder / "seen/result.json").read_text()) == result
    assert "restart kube-scheduler" in (lab.folder / "seen/report.html").read_text()
    assert lab.json("plan")["steps"] == []


@pytest.mark.parametrize(("number", "code"), [(signal.SIGTERM, 130), (signal.SIGKILL, -9)])
def test_what_an_interrupted_drill_broke_is_healed(lab, number, code):
    words = ("drill", "--seed", "4", "--rounds", "1", "--operations", "scheduler-flag", "--faults", "partition")
    with lab.start(*words) as drill:
        next(line for line in drill.stderr if ", during `" in line)
        drill.send_signal(number)
        assert drill.wait(120) == code
    assert len(list((labs_folder() / lab.name).glob("machines/*/isolated"))) == (number == signal.SIGKILL)
    if number == signal.SIGKILL:
        assert lab.json(*words, code=3)["error"]["code"] == "unhealthy"
        lab.run("lab", "heal")
    # The lock of the killed command lasts on a host that did not hear it end.
    eventually(lambda: lab.run("apply", "--yes", "--retry", code=None).returncode == 0, "apply is done", 300)
    assert lab.json("plan")["steps"] == []
