"""The watchdog's script on a real process, with a clock that only counts."""

import os
import signal
import subprocess

import pytest

from keelwright.model import paths
from keelwright.render.component import host_script

# The run ends after two minutes of sleep, if the watchdog has not ended it before.
PRELUDE = """
slept=0
sleep() { slept=$((slept + $1)); [ $slept -le 120 ] || exit 0; }
systemctl() { [ "$1" != kill ] || echo "killed at $slept"; }
"""


@pytest.fixture
def process():
    with subprocess.Popen(["sleep", "60"]) as process:
        yield process
        process.kill()


def watch(folder, component, process, probe):
    """Returns the number of probes, and the last line of output."""
    (folder / component).mkdir()
    (folder / component / "probe").write_text(f"echo >>{folder}/probes; {probe}")
    script = host_script("files/watchdog.sh", PID_FUNCTIONS=f"pid_of() {{ echo {process.pid}; }}")
    script = PRELUDE + script.replace(paths.CONFIG, str(folder))
    output = subprocess.run(["sh", "-c", script, "sh", component], capture_output=True, text=True, timeout=30).stdout
    return (folder / "probes").read_text().count("\n"), "".join(output.splitlines()[-1:])


@pytest.mark.parametrize(("component", "probes"), [("etcd-aux1", 12), ("kube-apiserver", 12), ("kubelet", 4)])
def test_the_control_plane_is_probed_three_times_as_often_as_a_node(tmp_path, process, component, probes):
    assert watch(tmp_path, component, process, "true") == (probes, "")


@pytest.mark.parametrize("component", ["etcd", "kubelet"])
def test_a_suspended_process_is_noticed_at_the_first_look(tmp_path, process, component):
    process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, process.pid, os.WSTOPPED)
    assert watch(tmp_path, component, process, "false") == (3, "killed at 14")


def test_a_process_that_has_answered_once_and_runs_gets_twelve_failures(tmp_path, process):
    only_once = f"[ $(wc -l <{tmp_path}/probes) = 1 ]"
    assert watch(tmp_path, "kubelet", process, only_once) == (13, "killed at 82")
