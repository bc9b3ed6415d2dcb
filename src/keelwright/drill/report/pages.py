"""The HTML reports of `rehearse`, `witness` and `drill`: each one file, that loads nothing and runs nothing."""

import shlex
from collections.abc import Iterable, Iterator, Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from keelwright.drill.rehearsal import summary as rehearsed
from keelwright.drill.rehearsal.results import Rehearsal
from keelwright.drill.report import summary
from keelwright.drill.report.step_log import Step
from keelwright.drill.report.timeline import STYLE_OF, Bar, timeline
from keelwright.drill.verdict import DrillResult, RoundResult
from keelwright.drill.witness.history import History
from keelwright.drill.witness.results import Report

_MOST_BURSTS, _MOST_BURSTS_OF_A_ROUND = 200, 20
_TEMPLATES = Environment(
    loader=PackageLoader(__package__), autoescape=True, trim_blocks=True, undefined=StrictUndefined
)
_TEMPLATES.filters["grouped"] = "{:,}".format


def witness_page(words: Sequence[str], history: History, report: Report, steps: Sequence[Step]) -> bytes:
    command = Bar("Command", shlex.join(words), 0, report.command.seconds, _style_of(report.command.exit_code))
    drawn, incidents = timeline(history, report, steps, [command]), _incidents(report, _MOST_BURSTS)
    return _page("witness.html", command=command.label, report=report, timeline=drawn, incidents=incidents)


def rehearsal_page(result: Rehearsal, history: History | None, steps: Sequence[Step]) -> bytes:
    witnessed: dict[str, object] = {}
    if history and (seen := result.witness):
        command = Bar("Command", "apply", 0, seen.command.seconds, _style_of(seen.command.exit_code))
        witnessed = {"timeline": timeline(history, seen, steps, [command]), "incidents": _incidents(seen, _MOST_BURSTS)}
    return _page("rehearsal.html", result=result, words=rehearsed, **witnessed)


def drill_page(result: DrillResult, sections: Iterable[Markup]) -> bytes:
    return _page("drill.html", result=result, sections=sections)


def round_section(result: RoundResult, seen: tuple[History, Report] | None, steps: Sequence[Step]) -> Markup:
    if not seen:
        return _render("round.html", round=result, report=None)
    history, report = seen
    drawn = timeline(history, report, steps, list(_round_bars(result)))
    incidents = _incidents(report, _MOST_BURSTS_OF_A_ROUND)
    return _render("round.html", round=result, report=report, timeline=drawn, incidents=incidents)


def _round_bars(result: RoundResult) -> Iterator[Bar]:
    if strike := result.strike:
        yield Bar(result.fault.host or "Command", result.fault.title, strike.began, strike.healed, "fault")
    for run in result.runs:
        yield Bar("Command", f"{run.command}: exit {run.exit_code}", run.began, run.ended, _style_of(run.exit_code))


def _style_of(exit_code: int) -> str:
    return "run" if exit_code in (0, 4) else "unfinished" if exit_code > 128 else "stopped"


def _incidents(report: Report, most: int) -> tuple[list[tuple[str, ...]], int]:
    worst_first = sorted(report.incidents, key=lambda each: (each.kind not in STYLE_OF, each.kind == "failed"))
    return summary.incident_rows(worst_first, most)


def _render(template: str, **values: object) -> Markup:
    return Markup(_TEMPLATES.get_template(template).render(summary=summary, **values))


def _page(template: str, **values: object) -> bytes:
    # A command's arguments need not be UTF-8.
    return _render(template, **values).encode(errors="replace")
