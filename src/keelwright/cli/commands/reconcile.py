"""The `reconcile` command."""

import getpass
import json
import os
import signal
import sys
from contextlib import aclosing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from keelwright.cli.console import Console, command
from keelwright.cli.options import Format, duration, file_options
from keelwright.errors import InputError
from keelwright.model.reports.json_form import as_json
from keelwright.model.reports.terminal import printable

if TYPE_CHECKING:
    from keelwright.model.reports.repairs import ReconcileReport

app = typer.Typer()

_EXIT_CODES = {"healthy": 0, "busy": 0, "held": 1, "waiting": 4}
# They say where things are. Credentials stay out of a unit, which everybody may read.
_INHERITED = ("PATH", "XDG_CACHE_HOME", "KEELWRIGHT_CACHE", "KEELWRIGHT_LABS")


@command(app)
def reconcile(
    console: Console,
    every: Annotated[
        str, typer.Option(metavar="DURATION", help="The pause between passes. With --once, that of your timer.")
    ] = "1m",
    once: Annotated[bool, typer.Option("--once", help="Make one pass and exit, for a timer.")] = False,
    metrics_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the metrics here, for a textfile collector.")
    ] = None,
    print_unit: Annotated[
        bool, typer.Option("--print-unit", help="Print a systemd unit that runs this command, and do nothing else.")
    ] = False,
) -> None:
    """Repair the cluster with nobody there, towards the file that was last applied."""
    seconds = duration("--every", every).total_seconds()
    if print_unit and once:
        raise InputError("The unit runs the loop, and needs no timer.", "Leave out --once.")
    if print_unit:
        console.result({"unit": _unit(console, every, metrics_file)}, lambda result: result["unit"].rstrip())
    elif once:
        report = console.run(_one_pass(console, seconds, metrics_file))
        console.result(report, report_text)
        raise typer.Exit(_EXIT_CODES[report.state])
    else:
        console.run(_loop(console, seconds, metrics_file))


async def _one_pass(console: Console, every: float, metrics_file: Path | None) -> "ReconcileReport":
    _stop_on_signals(console)
    return await console.cluster.reconcile(every=every, metrics_file=metrics_file)


async def _loop(console: Console, every: float, metrics_file: Path | None) -> None:
    """As text, a pass that is like the one before it prints nothing."""
    _stop_on_signals(console)
    last = None
    async with aclosing(console.cluster.keep_reconciling(every=every, metrics_file=metrics_file)) as reports:
        async for report in reports:
            gist = report.state, [(hold.reason, hold.host, hold.subject) for hold in report.holds]
            with console.progress.held():
                if console.output == Format.JSON:
                    typer.echo(json.dumps(as_json(report)))
                elif report.actions or gist != last:
                    typer.echo(printable(report_text(report)))
            console.progress.close()
            last = gist


def _stop_on_signals(console: Console) -> None:
    """The first signal stops it at a safe point, and a second one at once."""
    import asyncio

    loop, cluster, numbers = asyncio.get_running_loop(), console.cluster, (signal.SIGINT, signal.SIGTERM)

    def stop() -> None:
        for number in numbers:
            loop.remove_signal_handler(number)
        cluster.stop()

    for number in numbers:
        loop.add_signal_handler(number, stop)


def report_text(report: "ReconcileReport") -> str:
    lines = [f"{report.ended:%Y-%m-%d %H:%M:%S} UTC  {report.cluster}: {report.state}"]
    for action in report.actions:
        lines.append(
            f"  {action.outcome} after {action.seconds:.0f} s: {action.summary}. {action.reason or ''}".rstrip()
        )
    return "\n".join((*lines, *(f"  {hold.message}" for hold in report.holds)))


def _unit(console: Console, every: str, metrics_file: Path | None) -> str:
    from keelwright.render.reconciler import unit

    words = [sys.executable, "-m", "keelwright", "reconcile", "--every", every]
    words += file_options(each.absolute() for each in console.files)
    words += ["--metrics-file", str(metrics_file.absolute())] if metrics_file else []
    words += ["--trust-new-host-keys"] * console.trust_new_host_keys
    environment = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    return unit(console.cluster.name, words, getpass.getuser(), environment)
