"""`keelwright drill`, and its result as text."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from keelwright.cli.console import INTERRUPTED, command
from keelwright.cli.options import DEFAULT_FILE, File, Format, Output, TrustNewKeys, Yes
from keelwright.cli.text import table
from keelwright.cli.witness_command import NOT_PASSED, require_writable

if TYPE_CHECKING:
    from keelwright.drill.faults.schedule import Round
    from keelwright.drill.verdict import DrillResult, RoundResult

app = typer.Typer()


@app.command()
def drill(
    file: File = DEFAULT_FILE,
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="The same seed gives the same rounds.")] = 1,
    rounds: Annotated[int, typer.Option(min=1, max=10_000, metavar="N", help="Operations, each with a fault.")] = 10,
    operations: Annotated[str, typer.Option(metavar="A,B", help="Only these operations.")] = "",
    faults: Annotated[str, typer.Option(metavar="A,B", help="Only these faults.")] = "",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the rounds, and touch nothing.")] = False,
    keep_going: Annotated[bool, typer.Option("--keep-going", help="Go on after a failed round.")] = False,
    lived_in: Annotated[
        bool, typer.Option("--lived-in", help="First add policies, a webhook, workloads and 5,000 Secrets.")
    ] = False,
    evidence: Annotated[Path | None, typer.Option(metavar="DIR", help="[default: drill-SEED-TIME]")] = None,
    report: Annotated[Path | None, typer.Option(metavar="FILE", help="[default: report.html in the evidence]")] = None,
    output: Output = Format.TEXT,
    yes: Yes = False,
    trust_new_host_keys: TrustNewKeys = False,
) -> None:
    """Run seeded operations and faults on a lab cluster, under the witness. It edits the cluster file."""
    from keelwright.drill.drill import Drill

    with command(output) as console:
        planned = Drill(file, seed, rounds, _names(operations), _names(faults), lived_in=lived_in)
        if dry_run:
            listed = [_as_planned(each) for each in planned.rounds]
            console.result({"format": 1, "seed": seed, "rounds": listed}, lambda _: _schedule_text(planned.rounds))
            return
        require_writable("--report", report)
        work = planned.run(emit=console.progress, evidence=evidence, report=report, keep_going=keep_going)
        result = console.run(work)
        console.result(result, _result_text)
    if not result.passed:
        raise typer.Exit(INTERRUPTED if result.interrupted else NOT_PASSED)


def _names(listed: str) -> list[str]:
    return listed.replace(",", " ").split()


def _as_planned(planned: "Round") -> dict[str, object]:
    return {
        "number": planned.number,
        "kind": planned.kind,
        "operation": planned.operation.title,
        "fault": planned.fault,
    }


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
        lines.append("Every fault is healed. `keelwright apply` finishes a change that was under way.")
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
