"""A containerd that only keeps images, with all its files in one folder."""

import subprocess
import time
from contextlib import contextmanager

from tests.contract.sshd import TIMEOUT

_SETTINGS = """\
version = 2
root = "{folder}/root"
state = "{folder}/state"
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]
grpc.address = "{folder}/socket"
"""


@contextmanager
def running_containerd(folder):
    """`folder` has its programs. Yields a function that runs ctr."""

    def ctr(*words, stdin=None):
        command = [folder / "ctr", f"--address={folder}/socket", *words]
        done = subprocess.run(command, input=stdin, capture_output=True, timeout=TIMEOUT)
        assert done.returncode == 0, done.stderr
        return done.stdout.decode()

    (folder / "config.toml").write_text(_SETTINGS.format(folder=folder))
    command = ["setpriv", "--pdeathsig", "KILL", "unshare", "--mount", "./containerd", "--config=config.toml"]
    log = folder / "containerd.log"
    with log.open("w") as output, subprocess.Popen(command, cwd=folder, stdout=output, stderr=output) as process:
        try:
            deadline = time.monotonic() + TIMEOUT
            while "successfully booted" not in log.read_text():
                assert process.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.02)
            yield ctr
        finally:
            process.kill()
