"""The schedules that the cluster file accepts, against systemd's own parser."""

import subprocess

import pytest

from keelwright.model.spec.syntax.calendar import calendar_event
from keelwright.model.spec.syntax.scalars import FieldError

EVENTS = [
    *("minutely", "Hourly", "daily UTC", "weekly Pacific/Auckland", "semiannually", "02:30", "2:3:4", "0/6:00 UTC"),
    *("*:0/15", "*:*:0/10", "*:*", "Mon..Fri 03:00", "Sat,sunday", "Wed, 17:48", "Mon-Wed,Fri *-*-* 8..17/2:00,30"),
    *("*-*-01 04:00", "12-24", "*-02~03", "Mon *-05~07/1", "2030-1,7-1 0:0 America/Argentina/Salta"),
    *("every day", "nightly", "daily 02:00", "UTC", "2", "2am", "Mon Fri", "02:00 Mon", "24:00", "0:60", "*-13-01"),
    *("*-*-0", "*-*-32", "17..8:00", "*:0/0", "*:0/60", "*:*/5", "*/6:00", "1:2:3:4", "30 2 * * *", "*-*-*-*"),
]


def is_accepted(event):
    try:
        return calendar_event(event) == event
    except FieldError:
        return False


@pytest.mark.parametrize("event", EVENTS)
def test_systemd_agrees(event):
    verdict = subprocess.run(["systemd-analyze", "calendar", event], capture_output=True, check=False)
    assert is_accepted(event) == (verdict.returncode == 0)
