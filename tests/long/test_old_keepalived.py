"""Debian 12's keepalived 2.2.7, which does not get over the loss of its link."""

import pytest

from tests.lab import interference
from tests.lab.harness import running_lab


@pytest.fixture(scope="module")
def lab():
    with running_lab("test-keepalived", "--workers", "0", "--image", "debian12") as lab:
        assert "v2.2.7" in lab.ssh("cp1", "keepalived --version 2>&1")
        yield lab


def test_a_deleted_vip_comes_back_on_its_holder(lab):
    interference.check_vip_is_put_back(lab)


def test_a_standby_whose_link_was_made_again_is_restarted_and_can_take_over(lab):
    interference.check_standby_takes_over_on_a_new_link(lab)
