"""The worked files for the clouds' controllers and CSI drivers."""

from pathlib import Path

import pytest
from typer.testing import CliRunner

from keelwright.cli import app

EXAMPLES = Path(__file__).parents[2] / "examples/clouds"


@pytest.mark.parametrize("cloud", ["aws", "gce"])
def test_an_example_is_valid_and_says_that_it_has_not_been_run(cloud):
    result = CliRunner().invoke(app, ["validate", "-f", str(EXAMPLES / cloud / "cluster.yaml")])
    assert result.exit_code == 0 and "is valid" in result.stdout, result.output
    assert all("NOT RUN" in path.read_text() for path in (EXAMPLES / cloud).iterdir())
