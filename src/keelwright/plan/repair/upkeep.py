"""When certificates are renewed, when etcd is defragmented, and which backups are taken again."""

from datetime import datetime, timedelta

from keelwright.model.state.record import Keys, Record
from keelwright.model.state.snapshot import Snapshot
from keelwright.plan.operations.rotate import lifetime_of

# A renewal restarts the components one at a time, which takes minutes however short the certificates are.
_TIME_TO_RENEW = timedelta(minutes=10)
# A member serves nothing while it is defragmented, so there must be something to gain.
LEAST_FREE_BYTES = 64 << 20
_DEFAULT_QUOTA = 2 << 30


def is_renewal_due(keys: Keys, now: datetime, every: float) -> bool:
    """In the last third of their life, as for `apply`. Short ones go earlier, and none waits for the next pass."""
    lifetime = lifetime_of(keys)
    margin = max(lifetime / 3, min(lifetime / 2, _TIME_TO_RENEW)) + timedelta(seconds=every)
    return keys.leaves_valid_until - now < min(margin, lifetime * 2 / 3)


def is_out_of_space(snapshot: Snapshot) -> bool:
    return any("NOSPACE" in alarm for alarm in snapshot.etcd.alarms)


def reason_to_defragment(record: Record, snapshot: Snapshot) -> str | None:
    statuses = {} if record.spec.etcd.external else snapshot.etcd.statuses
    if statuses and is_out_of_space(snapshot):
        return "etcd has raised NOSPACE"
    # With fewer members, the API would wait for the one that is busy.
    for member, status in sorted(statuses.items()) if len(statuses) >= 3 else ():
        size, free = status.database_bytes, status.database_bytes - status.used_bytes
        share = 0.1 if size > 0.8 * _quota(record) else 0.5
        if status.used_bytes and free >= max(LEAST_FREE_BYTES, share * size):
            return f"only {status.used_bytes >> 20} of the {size >> 20} MiB of {member} are in use"
    return None


def _quota(record: Record) -> int:
    written = (record.spec.etcd.extra_args.get("quota-backend-bytes") or ("",))[-1]
    return (int(written) if written.isdecimal() else 0) or _DEFAULT_QUOTA


def failed_backups(record: Record, snapshot: Snapshot) -> list[str]:
    """Without a schedule, a backup that failed was somebody's own."""
    if not record.spec.backup.effective_schedule:
        return []
    names = (host.name for host in record.spec.control_planes if host.name not in record.journal.in_maintenance)
    states = {name: snapshot.hosts[name] for name in names if name in snapshot.hosts}
    return [name for name, state in states.items() if state.last_backup and state.last_backup.failure]
