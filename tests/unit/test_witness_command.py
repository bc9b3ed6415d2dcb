"""The command line, the witnessed command, and the choice of a node."""

import asyncio
import json
import socket
import subprocess
import sys

import pytest

from keelwright import config
from keelwright.drill.witness.command import Command
from keelwright.drill.witness.wiring import client_nodes, why_no_pod_traffic
from keelwright.errors import InputError

FILE = """\
apiVersion: keelwright/v1
kind: Cluster
name: test
kubernetes: {version: 1.34.3}
hosts:
  - {name: cp1, address: 192.0.2.11, roles: [control-plane, etcd, worker], ssh: {host: 127.0.0.1, port: PORT}}
  - {name: w1, address: 192.0.2.21, roles: [worker], ssh: {host: 127.0.0.1, port: PORT}}
  - {name: w2, address: 192.0.2.22, roles: [worker], ssh: {host: 127.0.0.1, port: PORT}}
"""


@pytest.fixture
def file(tmp_path):
    """Its hosts lead to ports on loopback that refuse connections."""
    with socket.socket() as first, socket.socket() as second, socket.socket() as third:
        text = FILE
        for deaf in (first, second, third):
            deaf.bind(("127.0.0.1", 0))
            text = text.replace("PORT", str(deaf.getsockname()[1]), 1)
        (tmp_path / "cluster.yaml").write_text(text)
        yield tmp_path / "cluster.yaml"


def witness(file, *words):
    argv = [sys.executable, "-m", "keelwright", "witness", "-o", "json", *words]
    environment = {"HOME": str(file.parent), "PATH": "/usr/bin:/bin"}
    done = subprocess.run(argv, cwd=file.parent, env=environment, capture_output=True, text=True, check=False)
    assert "Traceback" not in done.stderr
    return done.returncode, json.loads(done.stdout)["error"]["message"]


@pytest.mark.parametrize(
    ("words", "error_text"),
    [
        ([], "no command"),
        (["--", "no-such-program"], "not a program"),
        (["--endpoint", "127.0.0.1", "--", "true"], "not an address and a port"),
        (["--endpoint", "127.0.0.1:70000", "--", "true"], "not an address and a port"),
        (["--history", "no/such/folder.json", "--", "true"], "cannot write"),
    ],
)
def test_bad_input_exits_2(file, words, error_text):
    code, message = witness(file, *words)
    assert code == 2
    assert error_text in message


def test_without_a_cluster_the_command_does_not_run(file):
    code, message = witness(file, "--", "touch", "-m", "ran")
    assert code == 1
    assert "could not be asked" in message
    assert not (file.parent / "ran").exists()


def test_the_command_s_output_goes_to_stderr(capfd):
    assert asyncio.run(Command(["sh", "-c", "echo said; exit 3"])()) == 3
    assert tuple(capfd.readouterr()) == ("", "said\n")


def test_sigterm_ends_the_command_and_not_the_witness():
    # The signal is repeated because the first may come before the witness passes any on.
    script = "import asyncio, signal, sys; from keelwright.drill.witness.command import Command\n"
    script += "signal.signal(signal.SIGTERM, lambda *_: None)\n"
    script += "print(asyncio.run(Command(['sh', '-c', 'while kill $PPID; do sleep 0.1; done'])()))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "143\n"


def test_the_service_is_called_from_a_worker_that_stays(file):
    spec = config.load(file)
    without_w1 = spec.model_copy(update={"hosts": tuple(host for host in spec.hosts if host.name != "w1")})

    def names(desired, wanted=None):
        return [host.name for host in client_nodes(desired, spec.hosts, wanted)]

    assert names(spec) == ["w1", "w2", "cp1"]
    assert names(without_w1) == ["w2", "cp1", "w1"]
    assert names(spec, "cp1") == ["cp1"]
    with pytest.raises(InputError, match="'w9' is not a node"):
        names(spec, "w9")


@pytest.mark.parametrize(("more", "is_skipped"), [("", True), (", replacedBy: kube-router", False)])
def test_pods_call_a_service_if_anything_serves_services(tmp_path, more, is_skipped):
    text = FILE.replace("PORT", "22").replace("1.34.3", f"1.34.3, proxy: {{enabled: false{more}}}")
    (tmp_path / "cluster.yaml").write_text(text)
    assert bool(why_no_pod_traffic(config.load(tmp_path / "cluster.yaml"), is_ours=True)) == is_skipped
