"""The I/O of a pass, over SSH."""

import asyncio
import random
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace

from keelwright.cluster.diagnosis.secrets import Scrubber, secrets_in
from keelwright.cluster.reconcile.notifier import Notifier
from keelwright.cluster.runner import Runner
from keelwright.engine.facts import gather_facts
from keelwright.engine.interfaces import Confirm
from keelwright.engine.observer import FleetObserver, require_trusted
from keelwright.errors import Code, KeelwrightError, PausedError
from keelwright.fleet import Fleet
from keelwright.hoststate import repair_notes
from keelwright.model.reports.events import Note
from keelwright.model.reports.repairs import Notice
from keelwright.model.shell import Shell
from keelwright.model.spec.cluster import ClusterSpec
from keelwright.model.state.record import Record
from keelwright.model.state.repair_notes import Mark, Notes
from keelwright.model.state.snapshot import Snapshot
from keelwright.model.steps import Plan
from keelwright.plan.operations.rotate import lifetime_of
from keelwright.plan.repair.actions import Action, View
from keelwright.plan.repair.applied_file import applied_file, has_same_hosts
from keelwright.plan.request import Request

_POLL_SECONDS = 1
# The steps that are running get this long to end. To cut them off is safe, since every run must survive a kill.
SECONDS_TO_MAKE_WAY = 15


class FleetSite:
    """The provider, the cache, the logins and all commands are the local file's. No host has a say in those."""

    def __init__(self, runner: Runner, every: float) -> None:
        self._stop, self._runner, self._every = runner.stop, runner.unattended(), every
        self._notifier = Notifier(runner.spec.repair, runner.folder_of("notify"), runner.emit, self.scrubbed)
        self._stack = AsyncExitStack()
        self._fleet: Fleet | None = None
        self._record: Record | None = None
        self._warned: set[str] = set()
        self.is_acting = False

    @property
    def is_stopping(self) -> bool:
        return self._stop.is_set()

    @property
    def was_refused(self) -> bool:
        """Whether a host has turned the login down."""
        return self._fleet is not None and any(each.alive for each in self._fleet.unobserved.values())

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        """Around a pass."""
        try:
            yield
        finally:
            await self._disconnect()
        await self._notifier.finish()

    async def observe(self) -> View:
        file, holders = self._runner.spec, list[str | None]()

        async def read_lock() -> None:
            # Read only afterwards, the lock of a run that has just ended would leave its work looking abandoned.
            holders.append((await self.read_notes()).lock_holder)

        async def gather(spec: ClusterSpec) -> tuple[Fleet, Snapshot]:
            await self._disconnect()
            self._fleet = fleet = await self._stack.enter_async_context(self._runner.fleet())
            snapshot = await gather_facts(fleet, spec, before_observing=read_lock)
            self._record = self._runner.require_record(fleet, snapshot)
            return fleet, snapshot

        known, self._record = self._record, None
        # If none of the hosts that it knew answers, the next pass starts from the file again.
        fleet, snapshot = await gather(assumed := applied_file(file, known) if known else file)
        assert self._record
        if not has_same_hosts(assumed, applied_file(file, self._record)):
            fleet, snapshot = await gather(applied_file(file, self._record))
        record, spec = self._record, applied_file(file, self._record)
        notes = await self.read_notes()
        notes = replace(notes, lock_holder=notes.lock_holder or next(filter(None, holders), None))
        if not notes.lock_holder:
            require_trusted(fleet, snapshot)
            snapshot = await FleetObserver(fleet).inspect(spec, snapshot)
        self._warn(record)
        blank = self._runner.request(Request)
        return View(snapshot, record, notes, spec, blank.run_id, blank.operator, self._every)

    async def read_notes(self) -> Notes:
        return await repair_notes.read(self._shells)

    async def write_notes(self, put: Mapping[str, Mark], drop: Collection[str] = ()) -> bool:
        return await repair_notes.write(self._shells, put, drop)

    async def publish(self, metrics: str) -> None:
        if self._record:
            await repair_notes.publish(self._shells, metrics)

    async def run(self, action: Action, planner: Callable[[Request, Snapshot], Plan], confirm: Confirm) -> None:
        running = asyncio.create_task(self._runner.run(action.request, confirm, action.consent, planner=planner))
        watching = asyncio.create_task(self._make_way(running))
        self.is_acting = True
        try:
            await asyncio.wait([running])
        finally:
            self.is_acting = False
            for task in (running, watching):
                task.cancel()
            await asyncio.wait([running, watching])
        if running.cancelled():
            raise PausedError("Stopped in the middle of its steps.", code=Code.STOPPED)
        try:
            running.result()
        except OSError as error:
            raise KeelwrightError(f"{error.filename or 'This machine'}: {error.strerror or error}.") from error

    async def _make_way(self, running: "asyncio.Task[object]") -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            if self.is_stopping or await repair_notes.is_lock_wanted(self._shells):
                break
        self._runner.emit(Note("Stopping." if self.is_stopping else "Making way for an operator's run."))
        self._runner.stop.set()
        await asyncio.sleep(SECONDS_TO_MAKE_WAY)
        running.cancel()

    async def back_off(self) -> None:
        await asyncio.sleep(random.uniform(0, 3))

    def notify(self, notice: Notice) -> None:
        self._notifier.send(notice)

    def scrubbed(self, text: str) -> str:
        secrets = secrets_in(self._runner.spec, *filter(None, [self._record]))
        secrets.credentials.update(self._runner.passwords.typed)
        return Scrubber(secrets).text(text)

    @property
    def _shells(self) -> list[Shell]:
        """Of the control-plane nodes, apart from those in maintenance."""
        if (fleet := self._fleet) is None:
            return []
        names = [name for name, host in fleet.hosts.items() if host.is_control_plane]
        if record := self._record:
            names = [name for name in record.state_replicas if name not in record.journal.in_maintenance]
        return [fleet.shells[name] for name in names if name in fleet.shells and fleet.shells[name].is_open]

    async def _disconnect(self) -> None:
        self._fleet = None
        await self._stack.aclose()

    def _warn(self, record: Record) -> None:
        own, applied = (each.repair.unhealthy_after_seconds for each in (self._runner.spec, record.spec))
        warnings = []
        if own != applied:
            warnings.append(f"repair.unhealthyAfterSeconds is {applied} until the file with {own} is applied.")
        if self._every > (lifetime := lifetime_of(record.keys).total_seconds()) / 4:
            warnings.append(f"The certificates last {lifetime:.0f} s, and may expire between passes. Shorten --every.")
        for warning in (each for each in warnings if each not in self._warned):
            self._warned.add(warning)
            self._runner.emit(Note(f"Warning: {warning}"))
