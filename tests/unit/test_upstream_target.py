"""`make test-upstream` goes only where it is told to."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.offline import sitecustomize
from tests.upstream import target


def test_it_has_no_default_target():
    environment = {"PATH": os.environ["PATH"]}
    done = subprocess.run(
        ["make", "test-upstream"], cwd=Path(__file__).parents[2], env=environment, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout, "has no default target" in done.stderr) == (2, "", True)


@pytest.mark.parametrize(("written", "is_guarded"), [(None, True), (".", True), ("sites", False)])
def test_only_the_commands_of_a_run_for_the_sites_lose_the_guard(monkeypatch, written, is_guarded):
    monkeypatch.setattr(target, "_chosen", None)
    if written:
        target.choose(written)
    guard = str(Path(sitecustomize.__file__).parent)
    assert (guard in target.environment()["PYTHONPATH"].split(os.pathsep)) == is_guarded
    assert guard in os.environ["PYTHONPATH"].split(os.pathsep)


@pytest.mark.parametrize("written", ["", "site", __file__])
def test_a_target_that_is_no_folder_is_named(written):
    with pytest.raises(ValueError, match="neither `sites` nor a folder"):
        target.choose(written)
