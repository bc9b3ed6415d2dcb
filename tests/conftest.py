import os
import sys
from pathlib import Path

import pytest

from tests.offline import sitecustomize
from tests.upstream import target

os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, (str(Path(sitecustomize.__file__).parent), os.environ.get("PYTHONPATH")))
)


def pytest_addoption(parser):
    parser.addoption("--upstream", metavar="sites|FOLDER", help="where labs get `source: upstream` from")
    parser.addoption("--update-golden", action="store_true", help="write tests/golden afresh")
    parser.addoption("--every-step", action="store_true", help="fail if a kind of step was not run on a lab")


def pytest_configure(config):
    """An option and not a variable, so that nothing left in a shell sends another run to the projects' sites."""
    if (written := config.getoption("--upstream")) is not None:
        try:
            target.choose(written)
        except ValueError as error:
            raise pytest.UsageError(str(error)) from None


def pytest_sessionfinish(session):
    if session.config.getoption("--every-step"):
        from tests.lab.steps_run import never_run

        if missing := never_run():
            sys.stderr.write(f"\nNo lab test has carried out these steps: {', '.join(missing)}\n")
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
