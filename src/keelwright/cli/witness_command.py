"""`keelwright witness`, and its report as text."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from keelwright.cli.console import command
from keelwright.cli.options import DEFAULT_FILE, File, Format, Output, TrustNewKeys
from keelwright.cli.text import table
from keelwright.errors import InputError

if TYPE_CHECKING:
    from keelwright.drill.witness.results import Report

app = typer.Typer()
NOT_PASSED = 1
_MOST_BURSTS = 60


@app.command(context_settings={"allow_interspersed_args": False})
def witness(
    words: Annotated[list[str] | None, typer.Argument(metavar="COMMAND", help="What to run, after --.")] = None,
    file: File = DEFAULT_FILE,
    history_file: Annotated[
        Path | None, typer.Option("--history", metavar="FILE", help="Also write every request and event, as JSON.")
    ] = None,
    report_file: Annotated[
        Path | None, typer.Option("--report", metavar="FILE", help="Also write a timeline, as one HTML page.")
    ] = None,
    from_host: Annotated[
        str | None, typer.Option("--from", metavar="HOST", help="The node that calls the Service. Default: a worker.")
    ] = None,
    endpoint: Annotated[
        list[str] | None, typer.Option(metavar="ADDRESS:PORT", help="In place of the cluster's endpoint. Repeatable.")
    ] = None,
    no_pod_traffic: Annotated[
        bool, typer.Option("--no-pod-traffic", help="Start no pods, and watch only the API.")
    ] = False,
    output: Output = Format.TEXT,
    trust_new_host_keys: TrustNewKeys = False,
) -> None:
    """Count what the API's clients see while COMMAND runs."""
    from keelwright import config
    from keelwright.drill.report.pages import witness_page
    from keelwright.drill.witness.command import Command
    from keelwright.drill.witness.history import to_json
    from keelwright.drill.witness.judge import judge
    from keelwright.drill.witness.wiring import parse_endpoint, witness_cluster

    with command(output) as console:
        action, endpoints = Command(words or ()), [parse_endpoint(each) for each in endpoint or ()]
        require_writable("--history", history_file)
        require_writable("--report", report_file)
        work = witness_cluster(
            config.load(file),
            action,
            endpoints=endpoints,
            from_host=from_host,
            pod_traffic=not no_pod_traffic,
            emit=console.progress,
            trust_new_host_keys=trust_new_host_keys,
        )
        history = console.run(work)
        if history_file:
            history_file.write_bytes(to_json(history))
        report = judge(history)
        if report_file:
            report_file.write_bytes(witness_page(words or (), history, report, action.steps))
        console.result(report, report_text)
    if not report.passed:
        raise typer.Exit(NOT_PASSED)


def require_writable(flag: str, file: Path | None) -> None:
    """Now, and not after a run that cannot be repeated."""
    if file is None:
        return
    is_possible = not file.is_dir() and file.parent.is_dir()
    if not (is_possible and os.access(file if file.exists() else file.parent, os.W_OK)):
        raise InputError(f"{flag}: cannot write {file}.", "Name a file in a folder that you can write to.")


def report_text(report: "Report") -> str:
    from keelwright.drill.report import summary

    lines = table(summary.figure_rows(report))
    if report.incidents:
        rows, left_out = summary.incident_rows(report.incidents, _MOST_BURSTS)
        lines += ["", *table(rows), *([f"and {left_out} more, which -o json lists"] if left_out else [])]
    verdict = f"{'Passed' if report.passed else 'FAILED'}. {summary.ending(report)}"
    return "\n".join((*lines, "", *summary.remarks(report), verdict))
