"""What `status` says of each control-plane node's backups."""

from collections.abc import Iterator
from datetime import timedelta

from keelwright.model.backups import SEAL_OR_CONSENT, held_back_message, is_held_back
from keelwright.model.calendar_syntax import longest_gap
from keelwright.model.record import Record
from keelwright.model.reports import Finding
from keelwright.model.services import BACKUP
from keelwright.model.snapshot import Snapshot
from keelwright.render.backup import JOB

# The default schedule's random delay, and the time that a run may take.
_GRACE = timedelta(hours=3)


def backup_findings(snapshot: Snapshot, record: Record) -> Iterator[Finding]:
    settings = record.spec.backup
    schedule = settings.effective_schedule
    gap = longest_gap(schedule) if schedule else None
    if is_held_back(settings):
        message = held_back_message(settings)
        yield Finding("error", "backup-destination", None, message, SEAL_OR_CONSENT)
    for name in (master.name for master in record.spec.masters):
        state = snapshot.hosts.get(name)
        if not (state and (last := state.last_backup)):
            continue
        is_scheduled = bool(state.unit(BACKUP).manifest)
        again = f"systemctl start {JOB} on {name}" if is_scheduled else "keelwright backup create"
        known = [time for time in (last.good and last.good.time, last.scheduled_since) if time]
        if last.failure:
            message = f"its backup of {last.failure.time:%Y-%m-%d %H:%M} UTC failed: {last.failure.cause}"
            yield Finding("error" if schedule else "warning", "backup", name, message, f"fix that, then {again}")
        elif gap and is_scheduled and known:
            # The times are by the host's clock.
            now = snapshot.taken + timedelta(seconds=state.facts.clock_offset)
            if now - max(known) > gap + _GRACE:
                message = f"it has taken no backup since {max(known):%Y-%m-%d %H:%M} UTC"
                yield Finding("error", "backup-stale", name, message, f"journalctl -u {JOB}, then {again}")
