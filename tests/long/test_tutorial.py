"""The tutorial's commands, taken from its page and run in one shell. Run with `-s` to see what each printed."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

from keelwright.providers.lab.lab import labs_folder
from scripts.reference import DOCS
from tests.lab.harness import Lab, traces_of
from tests.unit.test_manual import SCRIPTING, blocks

# The page's own name may be in use by a reader's lab.
NAME = "test-tutorial"


def run_in_one_shell(lines, lab):
    """Stops at the first that does not exit as its comment says. Returns each line with its stdout."""
    script = f"PATH={shlex.quote(str(Path(sys.executable).parent))}:$PATH\n"
    for number, line in enumerate(lines):
        wanted = match[1] if (match := re.search(r"# exits (\d+)$", line)) else 0
        log = shlex.quote(str(lab.folder / str(number)))
        script += f"{{ {line}\n}} >{log}.out 2>{log}.err\ncode=$?\n"
        script += f'[ $code = {wanted} ] || {{ echo {shlex.quote(line)} "gave $code"; cat {log}.*; exit 1; }}\n'
    (lab.folder / "script").write_text(script)
    # `timeout` ends the whole process group, and so also a command that hangs.
    command, options = ["timeout", "840", "bash", "script"], {"stdin": subprocess.DEVNULL, "capture_output": True}
    done = subprocess.run(command, cwd=lab.folder, env=lab.environment(), text=True, **options)
    logs = [(line, lab.folder / f"{number}.out") for number, line in enumerate(lines)]
    printed = [(line, log.read_text()) for line, log in logs if log.exists()]
    sys.stdout.write("".join(f"$ {line}\n{out[-3000:]}" for line, out in printed))
    assert done.returncode == 0, (done.stdout + done.stderr)[-6000:]
    return printed


def test_the_tutorial_does_what_it_says(tmp_path):
    text = "".join(blocks(DOCS / "tutorial.md", "sh")).replace("--name tutorial", f"--name {NAME}")
    *lines, down = text.replace("/var/lib/keelwright-labs/tutorial", str(labs_folder() / NAME)).splitlines()
    # The example of the Python API needs a cluster too.
    (tmp_path / "example.py").write_text(*blocks(SCRIPTING, "python"))
    lines += ["until keelwright status; do sleep 2; done", "python ../example.py", "kubectl get nodes -o name", down]
    lab = Lab(NAME, tmp_path)
    lab.down()
    try:
        printed = run_in_one_shell(lines, lab)
        assert traces_of(NAME) == []
    finally:
        lab.down()

    def outputs(start):
        return [out for line, out in printed if line.startswith(start)]

    whole, without_cp1 = outputs("keelwright status")
    assert whole.startswith(f"{NAME}: healthy")
    assert without_cp1.startswith(f"{NAME}: NOT HEALTHY") and re.search(r"(?m)^error: .*cp1", without_cp1)
    before, after = outputs("kubectl get nodes")
    assert re.findall(r"(?m)^(\w+) +Ready", before) == ["cp1", "cp2", "cp3", "w1"]
    assert after.split() == ["node/cp2", "node/cp3", "node/cp4", "node/w1"]
    assert ["successfully rolled out" in out for out in outputs("kubectl rollout")] == [True, True]
    assert "POINT OF NO RETURN" in outputs("keelwright plan")[0]
    assert re.search(r"(?m)^failed +0 ", outputs("keelwright witness")[0])
    assert sorted(re.findall(r"(?m)^(cp\d) .* healthy", outputs("keelwright etcd")[0])) == ["cp2", "cp3", "cp4"]
    assert "was decrypted" in outputs("keelwright backup verify")[0]
    assert outputs("kubectl get secret") == ["hello"]
    assert "restore" in outputs("keelwright history")[0]
    assert outputs("python")[0].splitlines()[-1] == "healthy"
