"""How a command changes a cluster: it shows its plan and asks, and stops at a safe point on Ctrl-C."""

import signal
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING

from keelwright.cli import text
from keelwright.cli.cluster_commands import load
from keelwright.cli.console import command
from keelwright.cli.options import Format
from keelwright.model.reports.events import Note

if TYPE_CHECKING:
    from keelwright.cluster.facade import Cluster, Confirm
    from keelwright.model.reports.results import Outcome, PlanReport


def change(
    work: Callable[["Cluster", "Confirm"], Awaitable["Outcome"]],
    file: Path,
    yes: bool,
    output: Format,
    trust: bool,
    *,
    asks_for_name: bool = False,
) -> None:
    import asyncio

    with command(output) as console:
        cluster = load(file, console, trust)
        ask = console.confirmation(yes, cluster.name if asks_for_name else None)

        def stop_safely() -> None:
            console.progress(Note("Stopping once the running steps have ended. Ctrl-C again stops at once."))
            asyncio.get_running_loop().remove_signal_handler(signal.SIGINT)
            cluster.stop()

        async def confirm(plan: "PlanReport") -> bool:
            # Until the question is answered nothing is running, and every point is safe.
            agreed = await ask(plan)
            asyncio.get_running_loop().add_signal_handler(signal.SIGINT, stop_safely)
            return agreed

        async def run() -> "Outcome":
            return await work(cluster, confirm)

        console.result(console.run(run()), text.outcome_text)
