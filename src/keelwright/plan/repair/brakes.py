"""What keeps `reconcile` from acting."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from keelwright.model.listing import abridged
from keelwright.model.reports.repairs import Hold
from keelwright.model.state.member_names import host_of
from keelwright.model.state.record import Record, Stage
from keelwright.model.state.repair_notes import Mark
from keelwright.model.state.snapshot import Snapshot
from keelwright.plan.request import UNATTENDED
from keelwright.render.builtin_network import has_unfinished_move

MOST_TRIES = 3
# The cause may have gone by itself, so tries are forgotten after this many seconds.
TRIES_LAST = 24 * 3600
_BACKUP_TRIES_LAST = 3600
RENEW, BACKUP = "renew", "backup"
_MOST_NAMED = 5


def operators_change(record: Record) -> Hold | None:
    """An `apply` that only repaired is no change, and a rotation that waits for its clients is at rest."""
    journal, runs = record.journal, record.journal.unfinished_runs
    if record.stage == Stage.DESTROYING:
        return Hold("unfinished", "A `destroy` is unfinished. Nothing is repaired.")
    theirs = [run for run in runs if run.command != UNATTENDED]
    is_rotating = journal.rotation is not None and record.stage != Stage.SETTLED and bool(theirs)
    under_way = journal.upgrade, journal.migration, journal.rebuild, has_unfinished_move(record), is_rotating
    is_moving = journal.moves.pending or journal.moves.unfinished or record.shares_hosts_with_kubeadm
    has_worked = len(runs) < len(journal.history)
    is_repair = all(run.command == "apply" and not run.changed_the_file for run in theirs)
    if has_worked and is_repair and not (any(under_way) or is_moving or (theirs and is_midway(record))):
        return None
    run = (theirs or journal.history[::-1])[0]
    return Hold(
        "unfinished",
        f"The `{run.command}` that {run.operator or 'somebody'} began at {run.started:%Y-%m-%d %H:%M} UTC "
        f"is unfinished ({run.summary}). Nothing is repaired until it is finished or rolled back.",
        subject=run.id,
    )


def is_midway(record: Record) -> bool:
    """Whether hosts are joining, leaving or out of service."""
    journal = record.journal
    is_leaving = record.hosts.keys() != {host.name for host in record.spec.hosts}
    return bool(journal.changing_file or journal.host_operation or journal.departed or is_leaving)


def in_service(record: Record) -> list[str]:
    return [host.name for host in record.spec.sorted_hosts if host.name not in record.journal.in_maintenance]


def unreachable_hosts(record: Record, snapshot: Snapshot) -> list[str]:
    return [name for name in in_service(record) if name not in snapshot.hosts]


def unhealthy_hosts(record: Record, snapshot: Snapshot, given_up: Collection[str]) -> list[str]:
    """Those whose trouble is more than a stopped unit or a lost file."""
    damaged = set(map(host_of, snapshot.etcd.damaged))

    def is_unhealthy(name: str) -> bool:
        state = snapshot.hosts.get(name)
        return state is None or state.identity is None or name in damaged or name in given_up

    return list(filter(is_unhealthy, in_service(record)))


def too_many(record: Record, names: Collection[str], what: str, consequence: str) -> Hold | None:
    """So many at once suggest one cause, such as the network or this machine's own view, which no repair cures."""
    if 3 * len(names) <= (total := len(record.spec.hosts)):
        return None
    listed = abridged(sorted(names), _MOST_NAMED)
    message = f"{len(names)} of the {total} hosts {what} ({listed}), which is more than a third. {consequence}"
    return Hold("too-many-unhealthy", message)


def too_many_unreachable(record: Record, snapshot: Snapshot) -> Hold | None:
    return too_many(record, unreachable_hosts(record, snapshot), "cannot be reached", "Nothing is repaired.")


@dataclass(frozen=True)
class Tries:
    """By an action's key. They count until the action is seen to be needed no more, even if it reported success."""

    marks: Mapping[str, Mark]
    leaf_lifetime: float

    def made(self, key: str) -> int:
        mark = self.marks.get(key)
        return mark.count if mark and mark.idle < self._last(key.partition(":")[0]) else 0

    def are_spent(self, key: str) -> bool:
        return self.made(key) >= MOST_TRIES

    def _last(self, kind: str) -> float:
        if kind == RENEW:
            # There must be more tries before the certificates expire.
            return min(TRIES_LAST, self.leaf_lifetime / 12)
        return _BACKUP_TRIES_LAST if kind == BACKUP else TRIES_LAST
