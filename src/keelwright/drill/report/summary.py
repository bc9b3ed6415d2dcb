"""A witness's report in words, for the terminal and for the page."""

from collections.abc import Iterator, Sequence

from keelwright.drill.witness.results import Figures, Incident, Report

# Incidents of one sort share a row while they follow each other this closely.
_BURST_SECONDS = 1


def figure_rows(report: Report) -> list[tuple[str, ...]]:
    """The table of figures. The first row is the heading."""
    columns = [_cells(figures) for figures in (report, *report.routes.values())]
    return [("", "all", *report.routes), *((name, *(column[name] for column in columns)) for name in columns[0])]


def totals(runs: Sequence[Figures]) -> Iterator[tuple[str, str, bool]]:
    """The headline figures: each one's name, its value, and whether that is bad."""
    for name, count, must_be_zero in (
        ("requests", sum(each.requests for each in runs), False),
        ("failed", sum(each.failed for each in runs), True),
        ("deferred", sum(each.deferred for each in runs), False),
        ("lost writes", sum(each.lost for each in runs), True),
        ("stale reads", sum(each.stale_reads for each in runs), True),
        ("missed or reordered events", sum(each.missed_events + each.reordered_events for each in runs), True),
    ):
        yield name, f"{count:,}", must_be_zero and count > 0
    gap = max((each.longest_gap_seconds for each in runs), default=0)
    yield "longest gap", f"{gap:.2f} s", any(each.outages for each in runs)


def remarks(report: Report) -> Iterator[str]:
    for trouble in report.troubles:
        consequence = f" The {trouble.route} route saw nothing after {trouble.at:.1f} s." if trouble.route else ""
        yield f"The witness's own trouble: {trouble.message}{consequence}"
    if report.pod_traffic_skipped:
        yield f"Traffic between pods was NOT measured. {report.pod_traffic_skipped}"
    yield f"Times count from the command's start. The timeout is {report.timeout_seconds:g} s."
    yield f"The witness itself was held up for at most {_timed(report.longest_stall_seconds, report.longest_stall_at)}."


def ending(report: Report) -> str:
    return f"The command exited with {report.command.exit_code} after {report.command.seconds:.1f} s. {tally(report)}."


def tally(figures: Figures) -> str:
    return f"{figures.failed:,} of {figures.requests:,} requests failed, with {figures.deferred:,} deferrals"


def incident_rows(incidents: Sequence[Incident], most: int) -> tuple[list[tuple[str, ...]], int]:
    """The table of incidents, and how many incidents it leaves out."""
    bursts: list[list[Incident]] = []
    latest: dict[tuple[str, ...], list[Incident]] = {}
    for each in incidents:
        sort = each.kind, each.route, each.protocol, each.verb, each.cause
        if sort not in latest or each.at - latest[sort][-1].at > _BURST_SECONDS:
            latest[sort] = []
            bursts.append(latest[sort])
        latest[sort].append(each)
    rows: list[tuple[str, ...]] = [
        (
            f"{first.at:.2f} s" + (f" to {rest[-1].at:.2f} s" if rest else ""),
            f"{1 + len(rest)} {first.kind}",
            first.route,
            f"{first.protocol} {first.verb}",
            ": ".join(filter(None, (first.cause, first.detail))),
        )
        for first, *rest in bursts[:most]
    ]
    return rows, sum(map(len, bursts[most:]))


def _cells(figures: Figures) -> dict[str, str]:
    cells = {
        "acknowledged writes": figures.acknowledged,
        "reads": figures.reads,
        "calls from a pod": figures.calls,
        "failed": figures.failed,
        "  idle-close races": f"{figures.idle_close_races} ({figures.idle_close_race_rate:.2%})",
        "deferred": figures.deferred,
        "refused streams": figures.refused_streams,
        "unjudged": figures.unjudged,
        "lost": figures.lost,
        "stale reads": figures.stale_reads,
        "missed events": figures.missed_events,
        "reordered events": figures.reordered_events,
        "relists": figures.relists,
        "gaps past the timeout": figures.outages,
        "longest gap": _timed(figures.longest_gap_seconds, figures.longest_gap_at),
        "slowest request": _timed(figures.slowest_seconds, figures.slowest_at),
        "slowest event": _timed(figures.slowest_event_seconds, figures.slowest_event_at),
    }
    return {name: str(cell) for name, cell in cells.items()}


def _timed(seconds: float, at: float) -> str:
    return f"{seconds:.2f} s at {at:.1f} s"
