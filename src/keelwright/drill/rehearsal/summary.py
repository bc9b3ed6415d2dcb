"""A rehearsal's report in words and rows, for the terminal and for the page."""

from collections.abc import Iterator

from keelwright.drill.rehearsal.results import Rehearsal
from keelwright.drill.report import summary as witnessed

Row = tuple[str, ...]
_SOURCES = {"helm": "Helm release {}", "client": "written by {}", "storage": "stored so in etcd"}


def title(result: Rehearsal) -> str:
    is_drill = result.backup is not None and bool(result.hosts) and not result.changes
    return f"{'Restore drill' if is_drill else 'Rehearsal'} of {result.cluster}"


def origin(result: Rehearsal) -> str:
    if not (backup := result.backup):
        return "No backup could be read."
    taken = f"{backup.taken:%Y-%m-%d %H:%M:%S} UTC"
    size = f"{backup.snapshot_bytes / (1 << 20):,.1f} MiB"
    return f"From {backup.location or 'a fresh backup'}, taken {taken}: Kubernetes {backup.kubernetes_version}, {size}."


def ending(result: Rehearsal) -> str:
    sentences = []
    if result.recovery_seconds is not None:
        sentences.append(f"The copy recovered in {result.recovery_seconds:.0f} s, with {result.objects:,} objects.")
    if result.witness:
        sentences.append(f"{witnessed.tally(result.witness)}.")
    if skipped := sum(not change.rehearsed for change in result.changes):
        sentences.append(f"{skipped} of {len(result.changes)} changes could NOT be rehearsed.")
    return " ".join(sentences)


def totals(result: Rehearsal) -> Iterator[tuple[str, str, bool]]:
    """The headline figures: each one's name, its value, and whether that is bad."""
    if result.recovery_seconds is None:
        return
    yield "time to recover", f"{result.recovery_seconds:.0f} s", False
    yield "objects", f"{result.objects:,}", False
    if seen := result.witness:
        yield "time to change", f"{seen.command.seconds:.0f} s", False
        yield "failed requests", f"{seen.failed:,}", seen.failed > 0
        yield "lost writes", f"{seen.lost:,}", seen.lost > 0
        yield "objects changed", f"{len(result.changed_objects):,}", False
    yield "do not load", f"{len(result.unloadable):,}", bool(result.unloadable)
    yield "removed APIs", f"{len(result.removed_apis):,}", any(each.blocks for each in result.removed_apis)


def change_lines(result: Rehearsal) -> list[str]:
    return [change.text() + ("" if change.rehearsed else "  (not rehearsed)") for change in result.changes]


def host_rows(result: Rehearsal) -> list[Row]:
    return [(host.name, ", ".join(host.roles), host.pool or "", str(host.stands_for)) for host in result.hosts]


def phase_rows(result: Rehearsal) -> list[Row]:
    return [
        (indent + each.title, f"{each.seconds:.1f} s", "" if each.outcome == "done" else each.outcome)
        for phase in result.phases
        for indent, each in (("", phase), *(("  ", part) for part in phase.parts))
    ]


def object_rows(result: Rehearsal) -> list[Row]:
    return [(each.change, each.resource, each.name, ", ".join(each.fields)) for each in result.changed_objects]


def removed_api_rows(result: Rehearsal) -> list[Row]:
    return [
        (
            f"{each.api_version} {each.kind}",
            each.name,
            _SOURCES[each.source].format(each.used_by),
            each.removed_in or "this change",
            "fails" if each.blocks else "warning",
        )
        for each in sorted(result.removed_apis, key=lambda each: not each.blocks)
    ]
