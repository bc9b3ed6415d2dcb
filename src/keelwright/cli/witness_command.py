"""`keelwright witness`, and its report as text."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from keelwright.cli.console import command
from keelwright.cli.options import DEFAULT_FILE, File, Format, Output, TrustNewKeys
from keelwright.cli.text import table
from keelwright.errors import InputError

if TYPE_CHECKING:
    from keelwright.drill.report import Figures, Incident, Report

app = typer.Typer()
NOT_PASSED = 1
_MOST_BURSTS = 60
# Incidents of one sort share a line while they follow each other this closely.
_BURST_SECONDS = 1


@app.command(context_settings={"allow_interspersed_args": False})
def witness(
    words: Annotated[list[str] | None, typer.Argument(metavar="COMMAND", help="What to run, after --.")] = None,
    file: File = DEFAULT_FILE,
    history_file: Annotated[
        Path | None, typer.Option("--history", metavar="FILE", help="Also write every request and event, as JSON.")
    ] = None,
    from_host: Annotated[
        str | None, typer.Option("--from", metavar="HOST", help="The node that calls the Service. Default: a worker.")
    ] = None,
    endpoint: Annotated[
        list[str] | None, typer.Option(metavar="ADDRESS:PORT", help="In place of the cluster's endpoint. Repeatable.")
    ] = None,
    output: Output = Format.TEXT,
    trust_new_host_keys: TrustNewKeys = False,
) -> None:
    """Count what the API's clients see while COMMAND runs."""
    from keelwright import config
    from keelwright.drill.command import Command
    from keelwright.drill.history import to_json
    from keelwright.drill.judge import judge
    from keelwright.drill.wiring import parse_endpoint, witness_cluster

    with command(output) as console:
        action, endpoints = Command(words or ()), [parse_endpoint(each) for each in endpoint or ()]
        if history_file:
            require_writable("--history", history_file)
        work = witness_cluster(
            config.load(file),
            action,
            endpoints=endpoints,
            from_host=from_host,
            emit=console.progress,
            trust_new_host_keys=trust_new_host_keys,
        )
        history = console.run(work)
        if history_file:
            history_file.write_bytes(to_json(history))
        report = judge(history)
        console.result(report, report_text)
    if not report.passed:
        raise typer.Exit(NOT_PASSED)


def require_writable(flag: str, file: Path) -> None:
    """Now, and not after a run that cannot be repeated."""
    is_possible = not file.is_dir() and file.parent.is_dir()
    if not (is_possible and os.access(file if file.exists() else file.parent, os.W_OK)):
        raise InputError(f"{flag}: cannot write {file}.", "Name a file in a folder that you can write to.")


def report_text(report: "Report") -> str:
    columns = [_cells(figures) for figures in (report, *report.routes.values())]
    rows = [("", "all", *report.routes), *((name, *(column[name] for column in columns)) for name in columns[0])]
    lines = table(rows)
    if report.incidents:
        lines += ["", *_incident_lines(report.incidents)]
    lines.append("")
    for trouble in report.troubles:
        consequence = f" The {trouble.route} route saw nothing after {trouble.at:.1f} s." if trouble.route else ""
        lines.append(f"The witness's own trouble: {trouble.message}{consequence}")
    stall = _timed(report.longest_stall_seconds, report.longest_stall_at)
    lines.append(f"Times count from the command's start. The timeout is {report.timeout_seconds:g} s.")
    lines.append(f"The witness itself was held up for at most {stall}.")
    ending = f"The command exited with {report.command.exit_code} after {report.command.seconds:.1f} s."
    return "\n".join((*lines, f"{'Passed' if report.passed else 'FAILED'}. {ending}"))


def _cells(figures: "Figures") -> dict[str, str]:
    cells = {
        "acknowledged writes": figures.acknowledged,
        "reads": figures.reads,
        "failed": figures.failed,
        "  idle-close races": f"{figures.idle_close_races} ({figures.idle_close_race_rate:.2%})",
        "deferred": figures.deferred,
        "refused streams": figures.refused_streams,
        "lost": figures.lost,
        "stale reads": figures.stale_reads,
        "missed events": figures.missed_events,
        "reordered events": figures.reordered_events,
        "relists": figures.relists,
        "longest gap": _timed(figures.longest_gap_seconds, figures.longest_gap_at),
        "slowest request": _timed(figures.slowest_seconds, figures.slowest_at),
        "slowest event": _timed(figures.slowest_event_seconds, figures.slowest_event_at),
    }
    return {name: str(cell) for name, cell in cells.items()}


def _timed(seconds: float, at: float) -> str:
    return f"{seconds:.2f} s at {at:.1f} s"


def _incident_lines(incidents: Sequence["Incident"]) -> list[str]:
    bursts: list[list[Incident]] = []
    latest: dict[tuple[str, ...], list[Incident]] = {}
    for each in incidents:
        sort = each.kind, each.route, each.protocol, each.verb, each.cause
        if sort not in latest or each.at - latest[sort][-1].at > _BURST_SECONDS:
            latest[sort] = []
            bursts.append(latest[sort])
        latest[sort].append(each)
    rows = [
        (
            f"{first.at:.2f} s" + (f" to {rest[-1].at:.2f} s" if rest else ""),
            f"{1 + len(rest)} {first.kind}",
            first.route,
            f"{first.protocol} {first.verb}",
            ": ".join(filter(None, (first.cause, first.detail))),
        )
        for first, *rest in bursts[:_MOST_BURSTS]
    ]
    left_out = sum(map(len, bursts[_MOST_BURSTS:]))
    return table(rows) + ([f"and {left_out} more, which -o json lists"] if left_out else [])
