"""A rehearsed upgrade of a cluster that people use. Run with `-s` for the report."""

import pytest

from keelwright.drill.lived_in_objects import SECRETS
from tests.lab.harness import running_lab
from tests.lab.lived_in import lived_in
from tests.long.test_rehearse import NEW, OLD, rehearsed, untouched

pytestmark = pytest.mark.timeout(1800)


def test_a_rehearsed_upgrade_of_the_lived_in_cluster_passes():
    with running_lab("test-rehearse-lived-in", "--kubernetes", OLD) as lab, lived_in(lab) as problems:
        with untouched(lab):
            with lab.editing() as spec:
                spec["kubernetes"]["version"] = NEW
            result = rehearsed(lab, "lived-in", code=0)
        assert problems() == []
    seen = result["witness"]
    assert (seen["failed"] - seen["idleCloseRaces"], seen["lost"], seen["podTrafficSkipped"]) == (0, 0, None)
    assert (result["objects"] > SECRETS, result["unloadable"], result["consent"]) == (True, [], [])
    assert not [each for each in result["changedObjects"] if each["name"].startswith("lived-in/")]
