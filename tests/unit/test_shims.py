"""The script that finds pods on an old shim, run against real processes that bear a shim's name and arguments."""

import shutil
import subprocess
from contextlib import ExitStack

from keelwright.execute.scripts import step_script


def test_only_the_sandboxes_of_old_shims_that_still_have_containers_are_ended(tmp_path):
    binaries, calls = tmp_path / "containerd", tmp_path / "calls"
    for folder in (binaries / "1.7.34", binaries / "2.3.4", tmp_path / "foreign"):
        folder.mkdir(parents=True)
        shutil.copy("/bin/sh", folder / "containerd-shim-runc-v2")
    (current := binaries / "current").symlink_to("2.3.4")
    (current / "ctr").write_text(f'#!/bin/sh\nprintf "%s\\n" "$*" >>{calls}\n')
    (current / "ctr").chmod(0o755)
    with_child, childless = "sh -c 'echo; read -r line'; :", "echo; read -r line"

    with ExitStack() as stack:
        for folder, namespace, name, body in (
            (binaries / "1.7.34", "k8s.io", "old", with_child),
            (binaries / "1.7.34", "k8s.io", "emptied", childless),
            (binaries / "1.7.34", "moby", "other", with_child),
            (current, "k8s.io", "new", with_child),
            (tmp_path / "foreign", "k8s.io", "foreign", with_child),
        ):
            command = [folder / "containerd-shim-runc-v2", "-c", body, "-namespace", namespace, "-id", name, "-address"]
            shim = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
            shim.stdout.readline()
        script = step_script("end-old-shims.sh", CURRENT=current)
        output = subprocess.check_output(["sh", "-euc", script], text=True)

    assert output == "old\n"
    assert calls.read_text() == "-n k8s.io tasks kill --signal SIGKILL old\n"
