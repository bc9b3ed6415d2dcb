"""What the record remembers of each run, and which of those runs a file takes back."""

import hmac
import json
from collections.abc import Iterator, Sequence
from itertools import islice

from pydantic import JsonValue

from keelwright.model.field_changes import Difference, differences, value_text
from keelwright.model.reports.history import RevertedChange
from keelwright.model.spec.cluster import ClusterSpec
from keelwright.model.state.history import RecordedChange
from keelwright.model.state.record import Record, Run
from keelwright.model.steps import Plan, WriteRecord
from keelwright.plan.request import UNATTENDED, Request

# Every command reads the record from every control-plane node, so all of it is bounded.
REMEMBERED_RUNS = 100
FIELDS_PER_RUN, REMEMBERED_FIELDS = 100, 500
_LONGEST_VALUE = 200
# This many of the newest runs stay, whatever they did.
_RECENT_RUNS = 30
_MOST_WARNINGS = 2
REPAIR, RESUME = "repair", "resume an unfinished run"


def with_changes(run: Run, current: Record | None, desired: Record) -> Run:
    found = _differences(current, desired) if current else []
    # A thousand new hosts must not hide the flag that came with them.
    found.sort(key=lambda each: each.change.path.startswith("hosts["))
    changes = tuple(_recorded(each, desired) for each in found[:FIELDS_PER_RUN])
    return run.model_copy(update={"changes": changes, "more_changes": len(found) - len(changes)})


def bounded(runs: Sequence[Run]) -> tuple[Run, ...]:
    """Repairs are forgotten first, so that no number of them pushes a change out."""
    # Whether the cluster has ever worked is told by a run that ended.
    last_ended = next((run for run in reversed(runs) if run.ended), None)
    older = [run for run in runs[:-_RECENT_RUNS] if run is not last_ended]
    older.sort(key=lambda run: run.summary not in (REPAIR, RESUME) and not _is_routine(run))
    forgotten = {run.id for run in islice(older, max(0, len(runs) - REMEMBERED_RUNS))}
    kept, room = [], REMEMBERED_FIELDS
    for run in (run for run in reversed(runs) if run.id not in forgotten):
        room -= len(run.changes)
        counted = {"changes": (), "more_changes": run.more_changes + len(run.changes)}
        kept.append(run.model_copy(update=counted) if room < 0 and run.changes else run)
    return tuple(reversed(kept))


def _is_routine(run: Run) -> bool:
    return run.command == UNATTENDED and not run.changed_the_file


def reverted_changes(current: Record, desired: Record) -> tuple[RevertedChange, ...]:
    """The runs that changed a field away from the very value that `desired` gives it again, the oldest first."""
    standing: dict[str, list[tuple[Run, RecordedChange]]] = {}
    for run in current.journal.history:
        for change in run.changes:
            earlier = standing.setdefault(change.path, [])
            if run.is_undo:
                # A change that failed and was undone at once is nobody's work to lose.
                del earlier[-1:]
            else:
                earlier.append((run, change))
    paths: dict[str, list[str]] = {}
    for each in _differences(current, desired) if standing else ():
        for run in _since(standing.get(each.change.path, []), _digest(current, each.change.path, each.new)):
            paths.setdefault(run.id, []).append(each.change.path)
    return tuple(
        RevertedChange(tuple(paths[run.id]), run.operator, run.started, run.command, run.commit)
        for run in current.journal.history
        if run.id in paths
    )


def reverted_by(request: Request, current: Record | None, plan: Plan) -> tuple[RevertedChange, ...]:
    """To go back is the very purpose of `rollback`, so only a command that applies the file is told."""
    written = [step.record for step in plan.steps if isinstance(step, WriteRecord)]
    return reverted_changes(current, written[-1]) if request.applies_file and current and written else ()


def revert_warnings(reverts: Sequence[RevertedChange]) -> tuple[str, ...]:
    """A very old file must not crowd out a plan's other warnings."""
    earlier, latest = reverts[:-_MOST_WARNINGS], reverts[-_MOST_WARNINGS:]
    if len(earlier) < 2:
        return tuple(each.warning for each in reverts)
    operators = ", ".join(dict.fromkeys(each.operator for each in earlier))
    rest = f"It also undoes {len(earlier)} earlier changes, by {operators}, which `keelwright history` lists."
    return (*(each.warning for each in latest), rest)


def _since(changes: Sequence[tuple[Run, RecordedChange]], digest: str) -> Iterator[Run]:
    """The runs since the field last had the value of this digest. None if it is not known to have had it."""
    for index in reversed(range(len(changes))):
        if changes[index][1].old_digest == digest:
            return (run for run, _ in changes[index:])
    return iter(())


def _differences(current: Record, desired: Record) -> list[Difference]:
    return list(differences(_applied_file(current), _applied_file(desired)))


def _applied_file(record: Record) -> ClusterSpec:
    """A migration and a move reach `record.spec` only part of the way through their run."""
    journal = record.journal
    spec = journal.migration.destination if journal.migration and record.is_migrating else record.spec
    if not (pending := journal.moves.pending):
        return spec
    return spec.model_copy(update={"hosts": tuple(pending.get(host.name, host) for host in spec.hosts)})


def _recorded(difference: Difference, record: Record) -> RecordedChange:
    change = difference.change
    return RecordedChange(
        path=change.path,
        old=_short(change.old),
        new=_short(change.new),
        secret=change.secret,
        kind=change.kind,
        old_digest=_digest(record, change.path, difference.old),
    )


def _short(value: JsonValue) -> JsonValue:
    return value if len(json.dumps(value)) <= _LONGEST_VALUE else value_text(value, _LONGEST_VALUE)


def _digest(record: Record, path: str, value: str) -> str:
    return hmac.digest(record.cluster_uid.encode(), json.dumps([path, value]).encode(), "sha256").hex()[:16]
