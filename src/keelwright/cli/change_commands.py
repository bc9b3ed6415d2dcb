"""Commands that change a cluster. Each shows its plan and asks, and stops at a safe point on Ctrl-C."""

import signal
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from keelwright.cli import text
from keelwright.cli.cluster_commands import duration, load
from keelwright.cli.console import command
from keelwright.cli.options import DEFAULT_FILE, DropOldEndpoint, Fenced, File, Format, Output, Retry, TrustNewKeys, Yes
from keelwright.model.events import Note
from keelwright.model.reports import Outcome, PlanReport

if TYPE_CHECKING:
    from keelwright.cluster.facade import Cluster, Confirm

app = typer.Typer()

AllowRemove = Annotated[
    list[str] | None, typer.Option("--allow-remove", metavar="HOST", help="Accept the removal of a host. Repeatable.")
]
AllowOutage = Annotated[bool, typer.Option("--allow-outage", help="Accept a planned API outage.")]
DrainPatience = Annotated[
    str, typer.Option("--drain-patience", metavar="DURATION", help="How long a drain may go without a pod leaving.")
]


@app.command()
def apply(
    file: File = DEFAULT_FILE,
    yes: Yes = False,
    allow_remove: AllowRemove = None,
    allow_outage: AllowOutage = False,
    fenced: Fenced = None,
    retry: Retry = False,
    drop_old_endpoint: DropOldEndpoint = False,
    drain_patience: DrainPatience = "2m",
    output: Output = Format.TEXT,
    trust_new_host_keys: TrustNewKeys = False,
) -> None:
    """Make the cluster what the file says. Safe to kill and run again."""

    def work(cluster: "Cluster", confirm: "Confirm") -> Awaitable[Outcome]:
        return cluster.apply(
            confirm=confirm,
            allow_remove=allow_remove or (),
            allow_outage=allow_outage,
            fenced=fenced or (),
            retry=retry,
            drop_old_endpoint=drop_old_endpoint,
            drain_patience=_seconds(drain_patience),
        )

    _change(work, file, yes, output, trust_new_host_keys)


@app.command()
def replace(
    host: str,
    file: File = DEFAULT_FILE,
    yes: Yes = False,
    discard_data: Annotated[bool, typer.Option("--discard-data", help="Start it with a blank state disk.")] = False,
    allow_outage: AllowOutage = False,
    drain_patience: DrainPatience = "2m",
    output: Output = Format.TEXT,
    trust_new_host_keys: TrustNewKeys = False,
) -> None:
    """Put a fresh machine under a host's name, address and state disk."""

    def work(cluster: "Cluster", confirm: "Confirm") -> Awaitable[Outcome]:
        patience = _seconds(drain_patience)
        return cluster.replace(
            host, confirm=confirm, discard_data=discard_data, allow_outage=allow_outage, drain_patience=patience
        )

    _change(work, file, yes, output, trust_new_host_keys)


@app.command()
def reboot(
    hosts: Annotated[list[str], typer.Argument(metavar="HOST...")],
    file: File = DEFAULT_FILE,
    yes: Yes = False,
    allow_outage: AllowOutage = False,
    drain_patience: DrainPatience = "2m",
    output: Output = Format.TEXT,
    trust_new_host_keys: TrustNewKeys = False,
) -> None:
    """Drain and reboot hosts, one at a time."""

    def work(cluster: "Cluster", confirm: "Confirm") -> Awaitable[Outcome]:
        patience = _seconds(drain_patience)
        return cluster.reboot(hosts, confirm=confirm, allow_outage=allow_outage, drain_patience=patience)

    _change(work, file, yes, output, trust_new_host_keys)


@app.command()
def rollback(
    file: File = DEFAULT_FILE,
    yes: Yes = False,
    allow_remove: AllowRemove = None,
    allow_outage: AllowOutage = False,
    fenced: Fenced = None,
    drain_patience: DrainPatience = "2m",
    output: Output = Format.TEXT,
    trust_new_host_keys: TrustNewKeys = False,
) -> None:
    """Undo the last or the unfinished change."""

    def work(cluster: "Cluster", confirm: "Confirm") -> Awaitable[Outcome]:
        return cluster.rollback(
            confirm=confirm,
            allow_remove=allow_remove or (),
            allow_outage=allow_outage,
            fenced=fenced or (),
            drain_patience=_seconds(drain_patience),
        )

    _change(work, file, yes, output, trust_new_host_keys)


@app.command()
def destroy(
    file: File = DEFAULT_FILE,
    yes: Yes = False,
    fenced: Fenced = None,
    discard_data: Annotated[
        bool, typer.Option("--discard-data", help="Delete etcd's data and the keys, instead of setting them aside.")
    ] = False,
    output: Output = Format.TEXT,
    trust_new_host_keys: TrustNewKeys = False,
) -> None:
    """Take the cluster off all its hosts."""

    def work(cluster: "Cluster", confirm: "Confirm") -> Awaitable[Outcome]:
        return cluster.destroy(confirm=confirm, fenced=fenced or (), discard_data=discard_data)

    _change(work, file, yes, output, trust_new_host_keys)


def _seconds(drain_patience: str) -> float:
    return duration("--drain-patience", drain_patience).total_seconds()


def _change(
    work: Callable[["Cluster", "Confirm"], Awaitable[Outcome]], file: Path, yes: bool, output: Format, trust: bool
) -> None:
    import asyncio

    with command(output) as console:
        cluster, ask = load(file, console, trust), console.confirmation(yes)

        def stop_safely() -> None:
            console.progress(Note("Stopping once the running steps have ended. Ctrl-C again stops at once."))
            asyncio.get_running_loop().remove_signal_handler(signal.SIGINT)
            cluster.stop()

        async def confirm(plan: PlanReport) -> bool:
            # Until the question is answered nothing is running, and every point is safe.
            agreed = await ask(plan)
            asyncio.get_running_loop().add_signal_handler(signal.SIGINT, stop_safely)
            return agreed

        async def run() -> Outcome:
            return await work(cluster, confirm)

        console.result(console.run(run()), text.outcome_text)
