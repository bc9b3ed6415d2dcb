"""The command `rehearse`, and its report as text."""

import shlex
import signal
from collections.abc import Coroutine, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from keelwright.cli.commands.backup import Identities
from keelwright.cli.commands.witness import require_writable
from keelwright.cli.console import INTERRUPTED, UNHEALTHY, Console, command
from keelwright.cli.options import Overwrite, Yes
from keelwright.cli.output.text import table
from keelwright.model.listing import abridged

if TYPE_CHECKING:
    from keelwright.drill.rehearsal.results import Rehearsal

app = typer.Typer()
_MOST_LINES, _MOST_NAMES = 30, 8


@command(app)
def rehearse(
    console: Console,
    backup: Annotated[
        str | None, typer.Option(metavar="BACKUP", help="The backup to copy. Default: a fresh one, which is not kept.")
    ] = None,
    identity: Identities = None,
    report: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the report as one HTML page.")] = None,
    sample: Annotated[int, typer.Option(min=1, metavar="N", help="How many workers of each pool the copy has.")] = 1,
    keep: Annotated[bool, typer.Option("--keep", help="Leave the copy running, with production's Secrets.")] = False,
    allow_outage: Annotated[bool, typer.Option("--allow-outage", help="Pass despite a planned API outage.")] = False,
    allow_removed_apis: Annotated[
        bool, typer.Option("--allow-removed-apis", help="Pass although removed APIs are in use.")
    ] = False,
    overwrite: Overwrite = None,
    yes: Yes = False,
) -> None:
    """Try the file on a harmless lab copy of the cluster. With no change, it is a restore drill."""
    from keelwright.drill.rehearsal import run

    require_writable("--report", report)
    work = run.rehearse(
        console.cluster,
        backup=backup,
        identities=identity or (),
        sample=sample,
        keep=keep,
        allow_outage=allow_outage,
        allow_removed_apis=allow_removed_apis,
        overwrite=overwrite or (),
        report=report,
    )
    result = console.run(_until_signalled(work))
    if result is None:
        typer.echo("Interrupted.", err=True)
        raise typer.Exit(INTERRUPTED)
    console.result(result, rehearsal_text)
    if not result.passed:
        raise typer.Exit(UNHEALTHY)


async def _until_signalled(work: Coroutine[Any, Any, "Rehearsal"]) -> "Rehearsal | None":
    """A pipeline ends a job with SIGTERM, and that must erase the copy too."""
    import asyncio

    task = asyncio.create_task(work)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        # Under nohup, a hangup is not meant to end anything.
        if signal.getsignal(number) != signal.SIG_IGN:
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    await asyncio.wait([task])
    return None if task.cancelled() else task.result()


def rehearsal_text(result: "Rehearsal") -> str:
    from keelwright.drill.rehearsal import summary
    from keelwright.drill.report.summary import figure_rows

    consent = [f"`apply` will need {' '.join(result.consent)}."] if result.consent else []
    set_aside = [
        line
        for each in result.set_aside
        for line in (f"{each.what} ({each.count:,}). {each.reason}", f"  {abridged(each.names, _MOST_NAMES)}")
        if line.strip()
    ]
    sections = {
        "The copy's hosts": _headed(("HOST", "ROLES", "POOL", "STANDS FOR"), summary.host_rows(result)),
        "What the copy cannot show": [*set_aside, *result.limits] if result.hosts else [],
        "The change": [*_cut(summary.change_lines(result)), *consent],
        "Phases": table(summary.phase_rows(result)),
        "What clients saw": table(figure_rows(result.witness)) if result.witness else [],
        "Objects that changed": _cut(table(summary.object_rows(result))),
        "Removed APIs": _headed(("API", "OBJECT", "WHERE", "REMOVED IN", "VERDICT"), summary.removed_api_rows(result)),
        "The copy is kept": _kept(result),
        "Problems": [line for problem in result.problems for line in problem.split("\n")],
    }
    lines = [f"{summary.title(result)}. {summary.origin(result)}"]
    for heading, body in sections.items():
        lines += ["", f"{heading}:", *(f"  {line}" for line in body)] if body else []
    return "\n".join((*lines, "", f"{'Passed' if result.passed else 'FAILED'}. {summary.ending(result)}".rstrip()))


def _headed(heading: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    return _cut(table([heading, *rows])) if rows else []


def _cut(lines: list[str]) -> list[str]:
    more = len(lines) - _MOST_LINES
    return [*lines[:_MOST_LINES], f"and {more:,} more, which -o json lists"] if more > 0 else lines


def _kept(result: "Rehearsal") -> list[str]:
    if not (kept := result.kept):
        return []
    commands = [
        *([("kubectl", "--kubeconfig", kept.kubeconfig, "get", "nodes")] if kept.kubeconfig else []),
        ("keelwright", "status", "-f", kept.file),
        ("keelwright", "lab", "down", "--name", kept.lab),
    ]
    return list(map(shlex.join, commands))
