"""One pass after another, and the metrics after each."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from datetime import UTC, datetime
from pathlib import Path

from keelwright.cluster.reconcile.site import FleetSite
from keelwright.cluster.runner import Runner
from keelwright.engine.reconciler import Reconciler
from keelwright.errors import InputError
from keelwright.files import write_atomically
from keelwright.model.reports.events import Note
from keelwright.model.reports.repairs import ReconcileReport
from keelwright.render.reconciler import metrics

# A host may ban an address from which logins keep failing.
_SECONDS_AFTER_A_REFUSED_LOGIN = 60
# A pass that rebuilds a host takes minutes, and is not silent meanwhile.
_SECONDS_BETWEEN_SIGNS_OF_LIFE = 60


async def one_pass(runner: Runner, every: float, metrics_file: str | Path | None) -> ReconcileReport:
    async with aclosing(passes(runner, every, metrics_file)) as reports:
        return await anext(reports)


async def passes(
    runner: Runner, every: float, metrics_file: str | Path | None
) -> AsyncGenerator[ReconcileReport, None]:
    """Each pass logs in anew, so that nothing stale can build up over months."""
    if not every > 0:
        raise InputError(f"The interval cannot be {every}.", "Give a positive number of seconds.")
    file = None if metrics_file is None else Path(metrics_file)
    if file and not file.parent.is_dir():
        raise InputError(f"--metrics-file: {file.parent} is not a folder.", "Name a file in one that exists.")
    runner.stop.clear()
    site = FleetSite(runner, every)
    reconciler = Reconciler(runner.spec.name, site, runner.emit)
    report = ReconcileReport(runner.spec.name, datetime.now(UTC), "busy")

    async def publish() -> None:
        facts = report, reconciler.notes, every, datetime.now(UTC)
        await site.publish(metrics(*facts, with_cluster=False))
        try:
            if file:
                write_atomically(file, metrics(*facts, with_cluster=True).encode(), 0o644)
        except OSError as error:
            runner.emit(Note(f"Warning: cannot write {file}: {error.strerror}."))

    async def show_life() -> None:
        while True:
            await asyncio.sleep(_SECONDS_BETWEEN_SIGNS_OF_LIFE)
            if site.is_acting:
                await publish()

    while True:
        async with site.connected():
            pulse = asyncio.create_task(show_life())
            try:
                report = await reconciler.run_pass()
            finally:
                pulse.cancel()
            await publish()
            pause = max(min(every, reconciler.longest_pause), _SECONDS_AFTER_A_REFUSED_LOGIN * site.was_refused)
        yield report
        with suppress(TimeoutError):
            await asyncio.wait_for(runner.stop.wait(), pause)
            return
