import os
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


def pytest_configure(config):
    """An option and not a variable, so that nothing left in a shell sends another run to the projects' sites."""
    if (written := config.getoption("--upstream")) is not None:
        try:
            target.choose(written)
        except ValueError as error:
            raise pytest.UsageError(str(error)) from None
