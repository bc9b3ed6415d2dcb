"""The installs of docs/how-to/create-a-cluster.md, from the checkout's last commit. They need no lab."""

import os
import subprocess
import sys

import pytest

from tests.lab.installing import CHECKOUT

CONSTRAINTS = CHECKOUT / "constraints.txt"
COMMANDS = {
    "pipx": ("install", f"--pip-args=--constraint {CONSTRAINTS}"),
    "uv": ("tool", "install", "--constraints", CONSTRAINTS),
}


def output_of(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("tool", COMMANDS)
def test_an_install_from_a_git_url_runs_and_has_every_file_of_the_package(tool, tmp_path):
    output_of(sys.executable, "-m", "venv", tmp_path / "tool")
    output_of(tmp_path / "tool/bin/pip", "install", tool)
    places = {"PIPX_HOME": "home", "UV_TOOL_DIR": "home", "PIPX_BIN_DIR": "bin", "UV_TOOL_BIN_DIR": "bin"}
    places |= {"PIPX_MAN_DIR": "man", "UV_CACHE_DIR": "cache"}
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment |= {name: str(tmp_path / place) for name, place in places.items()} | {"UV_PYTHON_DOWNLOADS": "never"}
    here = {"cwd": tmp_path, "env": environment}
    output_of(tmp_path / "tool/bin" / tool, *COMMANDS[tool], f"git+file://{CHECKOUT}", **here)

    (package,) = (tmp_path / "home").glob("**/site-packages/keelwright")
    committed = output_of("git", "ls-tree", "-r", "--name-only", "HEAD", cwd=CHECKOUT / "src/keelwright").splitlines()
    assert "py.typed" in committed
    assert [name for name in committed if not (package / name).is_file()] == []
    output_of(tmp_path / "bin/keelwright", "init", "--name", "prod", **here)
    assert "prod" in output_of(tmp_path / "bin/keelwright", "validate", **here)
