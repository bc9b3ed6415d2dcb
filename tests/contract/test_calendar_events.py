"""The schedules that the cluster file accepts, against systemd's own parser."""

import subprocess
from pathlib import Path

import pytest

from keelwright.config.loader import check
from tests.unit import samples

EVENTS = [
    *("minutely", "Hourly", "daily UTC", "weekly Pacific/Auckland", "semiannually", "02:30", "2:3:4", "0/6:00 UTC"),
    *("*:0/15", "*:*:0/10", "*:*", "Mon..Fri 03:00", "Sat,sunday", "Wed, 17:48", "Mon-Wed,Fri *-*-* 8..17/2:00,30"),
    *("*-*-01 04:00", "12-24", "*-02~03", "Mon *-05~07/1", "2030-1,7-1 0:0 America/Argentina/Salta"),
    *("every day", "nightly", "daily 02:00", "UTC", "2", "2am", "Mon Fri", "02:00 Mon", "24:00", "0:60", "*-13-01"),
    *("*-*-0", "*-*-32", "17..8:00", "*:0/0", "*:0/60", "*:*/5", "*/6:00", "1:2:3:4", "30 2 * * *", "*-*-*-*"),
    *("semi-annually", "daily utc", "Mon,", "02:30 CET", "02:30 Europe", "02:30 Europe/Atlantis", "Fri..Mon", "Mon,,"),
    *("*-02~28", "*-02~29", "*-*~1/2", "*-*~8/7", "*-*~25..30", "*:50/20", "*:50..55/10", "*-02-30", "30-1-1"),
]


def is_accepted(event):
    written = samples.record(backup={"schedule": "daily"}).spec.model_dump(mode="json")
    written["backup"]["schedule"] = event
    return check(written, Path())[1] == []


@pytest.mark.parametrize("event", EVENTS)
def test_systemd_agrees(event):
    verdict = subprocess.run(["systemd-analyze", "calendar", event], capture_output=True, check=False)
    assert is_accepted(event) == (verdict.returncode == 0)


@pytest.mark.parametrize("event", ["Fri..Mon", "02:30 Europe/Atlantis", "*-02~30"])
def test_a_record_opens_with_a_schedule_that_an_earlier_release_let_through(event):
    assert not is_accepted(event)
    assert samples.record(backup={"schedule": event}).spec.backup.schedule == event
