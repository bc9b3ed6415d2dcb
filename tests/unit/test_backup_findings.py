"""When `status` takes a control-plane node's backups for stale or failing."""

from datetime import timedelta

import pytest

from keelwright.model.services import BACKUP
from keelwright.model.state.backups import FailedBackup, GoodBackup, LastBackup
from keelwright.model.state.snapshot import HostState, Snapshot, Unit
from keelwright.observe.status.findings import backup_findings
from tests.unit.samples import NOW, record


def errors(settings, *, since=9000, good=None, failure=None):
    """The ages are in hours."""
    taken = None if good is None else GoodBackup(NOW - timedelta(hours=good), "somewhere")
    state = HostState(
        units={BACKUP: Unit(manifest=frozenset({"timer"}))},
        last_backup=LastBackup(1, taken, failure, NOW - timedelta(hours=since)),
    )
    found = backup_findings(Snapshot(NOW, {"cp1": state}), record(backup=settings))
    return [each.code for each in found if each.severity == "error"]


@pytest.mark.parametrize(
    ("schedule", "fresh", "stale"),
    [(None, 26, 28), ("*:0/15", 3, 5), ("Mon..Fri 03:00", 72, 180), ("monthly", 744, 750), ("*-*-31", 1480, 1500)],
)
def test_a_backup_is_stale_once_its_schedule_has_missed_one(schedule, fresh, stale):
    assert [errors({"schedule": schedule}, good=age) for age in (fresh, stale)] == [[], ["backup-stale"]]


def test_a_new_control_plane_node_and_a_new_schedule_have_a_period_to_take_their_first():
    assert errors({}, since=1) == errors({}, since=1, good=5000) == errors({"schedule": "never"}, good=5000) == []
    assert errors({}, since=30) == ["backup-stale"]


def test_a_failure_and_a_destination_that_gets_nothing_are_errors():
    assert errors({}, good=1, failure=FailedBackup(NOW, "no room")) == ["backup"]
    assert errors({"to": "/srv/b"}, good=1) == ["backup-destination"]
    assert errors({"to": "/srv/b", "unencrypted": True}, good=1) == []
