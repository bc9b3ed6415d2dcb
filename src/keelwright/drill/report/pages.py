"""The HTML reports of `witness` and `drill`: each one file, that loads nothing and runs nothing."""

import shlex
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from importlib.resources import files

from keelwright.drill.report import summary
from keelwright.drill.report.step_log import Step
from keelwright.drill.report.timeline import LEGEND, STYLE_OF, Bar, timeline
from keelwright.drill.verdict import DrillResult, RoundResult
from keelwright.drill.witness.history import History
from keelwright.drill.witness.results import Figures, Report

_MOST_BURSTS, _MOST_BURSTS_OF_A_ROUND = 200, 20
_LEGEND = f'<p class="legend">{LEGEND}</p>'


def witness_page(words: Sequence[str], history: History, report: Report, steps: Sequence[Step]) -> bytes:
    command = Bar("Command", shlex.join(words), 0, report.command.seconds, _style_of(report.command.exit_code))
    heading, *rows = summary.figure_rows(report)
    return _page(
        "Witness",
        f"<h1>Witness {_verdict(report.passed)}</h1><p><code>{escape(command.label)}</code></p>",
        f"<p>{summary.ending(report)}</p>",
        _tiles([report]),
        f"<section>{timeline(history, report, steps, [command])}{_LEGEND}</section>",
        f"<section><h2>Figures</h2>{_table(heading, (map(escape, row) for row in rows))}",
        f"<p>{escape(' '.join(summary.remarks(report)))}</p></section>",
        f"<section><h2>Incidents</h2>{_incidents(report, _MOST_BURSTS)}</section>" if report.incidents else "",
    )


def drill_page(result: DrillResult, sections: Iterable[str]) -> bytes:
    failed = [each for each in result.rounds if not each.passed]
    verdict = _verdict(result.passed) if result.passed or failed else '<mark class="open">unfinished</mark>'
    heading = ("Round", "Verdict", "Operation", "Fault", "Time", "Failed", "Deferred", "Longest gap")
    return _page(
        f"Drill of {result.cluster}, seed {result.seed}",
        f"<h1>Drill of {escape(result.cluster)}, seed {result.seed} {verdict}</h1>",
        f"<p>{len(result.rounds)} of {result.planned} rounds ran, {result.faulted} of them faulted. ",
        f"The faults excuse {sum(each.excused for each in result.rounds):,} failed requests.</p>",
        _list(
            f"{_link(each, f'Round {each.number}')}: {escape(output)}" for each in failed for output in each.problems
        ),
        f"<p>To repeat it: <code>{escape(result.repeat)}</code></p>" if result.repeat else "",
        _tiles([each.witness for each in result.rounds if each.witness]),
        f"<section>{_table(heading, map(_round_cells, result.rounds))}</section>",
        _LEGEND,
        *sections,
    )


def round_section(result: RoundResult, seen: tuple[History, Report] | None, steps: Sequence[Step]) -> str:
    parts = [f"<h2>Round {result.number}: {escape(result.operation)} {_verdict(result.passed)}</h2>"]
    during = f", during <code>{escape(result.strike.during)}</code>" if result.strike else ""
    parts += f"<p>{escape(_fault(result))}{during}.</p>", _list(map(escape, result.problems))
    if seen:
        history, report = seen
        parts.append(timeline(history, report, steps, list(_round_bars(result))))
        output = f"{summary.tally(report)}. The fault excuses {result.excused:,} failures. "
        output += f"Longest gap {report.longest_gap_seconds:.2f} s, slowest request {report.slowest_seconds:.2f} s."
        if report.incidents:
            output = f"<details><summary>{output}</summary>{_incidents(report, _MOST_BURSTS_OF_A_ROUND)}</details>"
        parts.append(f"<div>{output}</div>")
    return f'<section id="round-{result.number}">{"".join(parts)}</section>'


def _round_bars(result: RoundResult) -> Iterator[Bar]:
    if strike := result.strike:
        yield Bar(result.fault.host or "Command", result.fault.title, strike.began, strike.healed, "fault")
    for run in result.runs:
        yield Bar("Command", f"{run.command}: exit {run.exit_code}", run.began, run.ended, _style_of(run.exit_code))


def _style_of(exit_code: int) -> str:
    return "run" if exit_code in (0, 4) else "unfinished" if exit_code > 128 else "stopped"


def _round_cells(result: RoundResult) -> tuple[str, ...]:
    seen = result.witness
    return (
        _link(result, str(result.number)),
        _verdict(result.passed),
        _link(result, result.operation),
        escape(_fault(result)),
        f"{result.seconds:.0f} s",
        *((str(seen.failed), str(seen.deferred), f"{seen.longest_gap_seconds:.2f} s") if seen else ("", "", "")),
    )


def _fault(result: RoundResult) -> str:
    return result.fault.title + ("" if result.is_faulted else " (did not land)")


def _link(result: RoundResult, text: str) -> str:
    return f'<a href="#round-{result.number}">{escape(text)}</a>'


def _tiles(runs: Sequence[Figures]) -> str:
    harm = {
        "lost writes": sum(each.lost for each in runs),
        "stale reads": sum(each.stale_reads for each in runs),
        "missed or reordered events": sum(each.missed_events + each.reordered_events for each in runs),
    }
    failed = sum(each.failed for each in runs)
    gap = max((each.longest_gap_seconds for each in runs), default=0)
    tiles = [
        ("requests", f"{sum(each.requests for each in runs):,}", ""),
        ("failed", f"{failed:,}", "bad" if failed else ""),
        ("deferred", f"{sum(each.deferred for each in runs):,}", ""),
        *((name, f"{count:,}", "bad" if count else "") for name, count in harm.items()),
        ("longest gap", f"{gap:.2f} s", "bad" if any(each.outages for each in runs) else ""),
    ]
    drawn = (f'<div><dt>{name}</dt><dd class="{style}">{value}</dd></div>' for name, value, style in tiles)
    return f"<dl>{''.join(drawn)}</dl>"


def _incidents(report: Report, most: int) -> str:
    gravest_first = sorted(report.incidents, key=lambda each: (each.kind not in STYLE_OF, each.kind == "failed"))
    rows, left_out = summary.incident_rows(gravest_first, most)
    table = _table(("When", "What", "Route", "Client", "Cause"), (map(escape, row) for row in rows))
    return table + (f"<p>And {left_out:,} more.</p>" if left_out else "")


def _verdict(passed: bool) -> str:
    return '<mark class="good">passed</mark>' if passed else '<mark class="bad">failed</mark>'


def _list(items: Iterable[str]) -> str:
    """The items are HTML."""
    return f"<ul>{''.join(f'<li>{item}</li>' for item in items)}</ul>"


def _table(heading: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    """The heading is text, and the rows are HTML."""
    head = "".join(f"<th>{escape(cell)}</th>" for cell in heading)
    body = "".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>\n" for row in rows)
    return f'<div class="wide"><table><tr>{head}</tr>{body}</table></div>'


def _page(title: str, *parts: str) -> bytes:
    style = files(__package__).joinpath("pages.css").read_text(encoding="utf-8")
    body = "\n".join(parts)
    return f"""\
<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{escape(title)}</title><style>{style}</style></head>
<body>{body}</body></html>
""".encode(errors="replace")
