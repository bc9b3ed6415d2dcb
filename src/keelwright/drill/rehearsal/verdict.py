"""Why a rehearsal fails, and what it cannot show. Pure."""

from collections import Counter
from collections.abc import Iterable, Iterator

from keelwright.drill.rehearsal.results import RemovedApiUse, Unloadable
from keelwright.drill.witness.results import Report
from keelwright.model.listing import abridged

LIMITS = (
    "The times are this workstation's, whose processors and disk all hosts share.",
    "Lab hosts run Debian on the workstation's kernel, without production's own files, firewalls and packages.",
    "Production's clients and load are absent. `apply` itself asks production which removed APIs they have called.",
    "The copy has new CAs and a new service-account key, and a CoreDNS without manual edits.",
    "The copy starts healthy, so what is broken or unfinished in production does not show. `plan` shows that.",
)
_MOST_NAMED = 5


def witness_problems(seen: Report, *, has_outage: bool, allow_outage: bool) -> Iterator[str]:
    """A keep-alive request that meets a closing server is a race of HTTP/1.1's, and would fail a gate at random."""
    harms = {
        "acknowledged writes were lost": seen.lost,
        "reads were stale": seen.stale_reads,
        "watch events were missed or reordered": seen.missed_events + seen.reordered_events,
    }
    yield from (f"{count:,} {harm}." for harm, count in harms.items() if count)
    yield from (trouble.message for trouble in seen.troubles if trouble.route is None)
    if has_outage:
        if not allow_outage:
            yield "The change takes the API down, since no other host can stand in. --allow-outage accepts that."
        return
    if failed := seen.failed - seen.idle_close_races:
        yield f"{failed:,} of {seen.requests:,} requests failed."
    if seen.outages:
        yield f"No write was acknowledged for {seen.longest_gap_seconds:.1f} s."


def witness_limits(seen: Report) -> Iterator[str]:
    if seen.pod_traffic_skipped:
        yield f"Traffic between pods was not measured. {seen.pod_traffic_skipped}"
    for trouble in seen.troubles:
        if trouble.route:
            yield f"The witness's {trouble.route} route saw nothing after {trouble.at:.0f} s. {trouble.message}"


def object_problems(unloadable: Iterable[Unloadable], removed: Iterable[RemovedApiUse]) -> Iterator[str]:
    for each in unloadable:
        yield f"After the {each.after}, {each.resource} cannot be loaded: {each.cause.rstrip('.')}."
    blocking = [each for each in removed if each.blocks]
    for source, subject in (("helm", "The Helm release {} uses"), ("client", "The client {} has written through")):
        for user in Counter(each.used_by for each in blocking if each.source == source):
            apis = {
                f"{each.api_version} {each.kind}" for each in blocking if (each.source, each.used_by) == (source, user)
            }
            yield f"{subject.format(user)} removed APIs: {abridged(sorted(apis), _MOST_NAMED)}."
