"""The commands `witness` and `drill`, and their reports as text."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from keelwright.cli.completion import host_names
from keelwright.cli.console import INTERRUPTED, UNHEALTHY, Console, command
from keelwright.cli.options import Yes
from keelwright.cli.output.text import table
from keelwright.errors import InputError

if TYPE_CHECKING:
    from keelwright.drill.faults.schedule import Round
    from keelwright.drill.verdict import DrillResult, RoundResult
    from keelwright.drill.witness.results import Report

app = typer.Typer()
_MOST_BURSTS = 60


@command(app, context_settings={"allow_interspersed_args": False})
def witness(
    console: Console,
    words: Annotated[list[str] | None, typer.Argument(metavar="COMMAND", help="What to run, after --.")] = None,
    history_file: Annotated[
        Path | None, typer.Option("--history", metavar="FILE", help="Also write every request and event, as JSON.")
    ] = None,
    report_file: Annotated[
        Path | None, typer.Option("--report", metavar="FILE", help="Also write a timeline, as one HTML page.")
    ] = None,
    from_host: Annotated[
        str | None,
        typer.Option(
            "--from",
            metavar="HOST",
            help="The node that calls the Service. Default: a worker.",
            autocompletion=host_names,
        ),
    ] = None,
    endpoint: Annotated[
        list[str] | None, typer.Option(metavar="ADDRESS:PORT", help="In place of the cluster's endpoint. Repeatable.")
    ] = None,
    no_pod_traffic: Annotated[
        bool, typer.Option("--no-pod-traffic", help="Start no pods, and watch only the API.")
    ] = False,
) -> None:
    """Count what the API's clients see while COMMAND runs."""
    from keelwright import config
    from keelwright.drill.report.pages import witness_page
    from keelwright.drill.witness.command import Command
    from keelwright.drill.witness.history import to_json
    from keelwright.drill.witness.judge import judge
    from keelwright.drill.witness.wiring import parse_endpoint, witness_cluster

    action, endpoints = Command(words or ()), [parse_endpoint(each) for each in endpoint or ()]
    require_writable("--history", history_file)
    require_writable("--report", report_file)
    work = witness_cluster(
        config.load(*console.files),
        action,
        endpoints=endpoints,
        from_host=from_host,
        pod_traffic=not no_pod_traffic,
        emit=console.progress,
        trust_new_host_keys=console.trust_new_host_keys,
    )
    history = console.run(work)
    if history_file:
        history_file.write_bytes(to_json(history))
    report = judge(history)
    if report_file:
        report_file.write_bytes(witness_page(words or (), history, report, action.steps))
    console.result(report, report_text)
    if not report.passed:
        raise typer.Exit(UNHEALTHY)


def require_writable(flag: str, file: Path | None) -> None:
    """Fail before the run, since it cannot be repeated."""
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


@command(app)
def drill(
    console: Console,
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="The same seed gives the same rounds.")] = 1,
    rounds: Annotated[int, typer.Option(min=1, max=10_000, metavar="N", help="Operations, each with a fault.")] = 10,
    operations: Annotated[str, typer.Option(metavar="A,B", help="Only these operations.")] = "",
    faults: Annotated[str, typer.Option(metavar="A,B", help="Only these faults.")] = "",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the rounds, and touch nothing.")] = False,
    keep_going: Annotated[bool, typer.Option("--keep-going", help="Continue after a failed round.")] = False,
    lived_in: Annotated[
        bool, typer.Option("--lived-in", help="First add policies, a webhook, workloads and 5,000 Secrets.")
    ] = False,
    reconcile: Annotated[
        bool, typer.Option("--reconcile", help="Break something in each round, and let only `reconcile` repair it.")
    ] = False,
    evidence: Annotated[Path | None, typer.Option(metavar="DIR", help="[default: drill-SEED-TIME]")] = None,
    report: Annotated[Path | None, typer.Option(metavar="FILE", help="[default: report.html in the evidence]")] = None,
    yes: Yes = False,
) -> None:
    """Run seeded operations and faults on a lab cluster, under the witness. It edits the cluster file."""
    from keelwright.drill.drill import Drill

    remedy = "Write the merged file with `keelwright validate --print --show-secrets`, and drill that."
    file = console.only_file("A drill edits its one cluster file", remedy)
    planned = Drill(file, seed, rounds, _names(operations), _names(faults), lived_in=lived_in, reconcile=reconcile)
    if dry_run:
        listed = [_as_planned(each) for each in planned.rounds]
        console.result({"format": 1, "seed": seed, "rounds": listed}, lambda _: _schedule_text(planned.rounds))
        return
    require_writable("--report", report)
    work = planned.run(emit=console.progress, evidence=evidence, report=report, keep_going=keep_going)
    result = console.run(work)
    console.result(result, _result_text)
    if not result.passed:
        raise typer.Exit(INTERRUPTED if result.interrupted else UNHEALTHY)


def _names(listed: str) -> list[str]:
    return listed.replace(",", " ").split()


def _as_planned(each: "Round") -> dict[str, object]:
    return {"number": each.number, "kind": each.kind, "operation": each.operation.title, "fault": each.fault}


def _schedule_text(rounds: list["Round"]) -> str:
    rows = [("ROUND", "OPERATION", "FAULT", "MOMENT")]
    for each in rounds:
        fault = each.fault
        moment = f"step {fault.step}" + (f" of {fault.step_host}" if fault.step_host else "")
        rows.append((str(each.number), each.operation.title, fault.title, f"{moment}, {fault.delay:g} s in"))
    return "\n".join(table(rows))


def _result_text(result: "DrillResult") -> str:
    lines = table(
        [("ROUND", "OPERATION", "FAULT", "TIME", "FAILED", "DEFERRED", "GAP", "VERDICT"), *map(_row, result.rounds)]
    )
    lines.append("")
    failed = [each for each in result.rounds if not each.passed]
    for each in failed:
        lines += (f"Seed {result.seed}, round {each.number}: {problem}" for problem in each.problems)
    if result.repeat:
        lines += ("To repeat it:", f"  {result.repeat}")
    if result.interrupted:
        lines.append("Every fault has been undone. `keelwright apply` finishes a change that was under way.")
    verdict = "Passed" if result.passed else "FAILED" if failed else "Interrupted"
    counts = f"{len(result.rounds)} of {result.planned} rounds ran, {result.faulted} of them faulted"
    return "\n".join((*lines, f"Evidence: {result.evidence}", f"Report: {result.report}", f"{verdict}. {counts}."))


def _row(result: "RoundResult") -> tuple[str, ...]:
    seen = result.witness
    return (
        str(result.number),
        result.operation,
        result.fault.title + ("" if result.is_faulted else " (did not land)"),
        f"{result.seconds:.0f} s",
        *((str(seen.failed), str(seen.deferred), f"{seen.longest_gap_seconds:.2f} s") if seen else ("", "", "")),
        "passed" if result.passed else "FAILED",
    )
