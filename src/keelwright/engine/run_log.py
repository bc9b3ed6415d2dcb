"""Follows a run and its undo, and keeps their entries of the history's log up to date."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta
from typing import Protocol

from keelwright.errors import Code, InputError, KeelwrightError, PausedError, RefusedError
from keelwright.model.reports.terminal import printable
from keelwright.model.state.history import Ending, LoggedRun
from keelwright.model.state.record import Record
from keelwright.model.steps import CopyRecord, Plan, Step, WriteRecord
from keelwright.plan.request import Request

# How often a run shows that it is alive, and so how exact the duration of a killed one is.
PULSE_SECONDS = 5
_LONGEST_REASON = 1000
# After a second Ctrl-C, the operator does not wait for hosts that are slow.
_SECONDS_WHEN_INTERRUPTED = 2


class RunStore(Protocol):
    """Where the entries go. It raises no error, since no run may fail for its history."""

    @property
    def record(self) -> Record | None: ...

    async def keep(self, runs: Sequence[LoggedRun]) -> None:
        """Store these for good, and give each control-plane node the entries that it lacks."""

    async def note(self, run: LoggedRun) -> None:
        """Store a sign of life."""

    def scrubbed(self, text: str) -> str: ...


class _Entry:
    def __init__(self, request: Request, clock: Callable[[], float], undoes: str = "") -> None:
        self._clock, self.began = clock, clock()
        # A run is logged once it changes something, or fails after it has begun. A refusal is no failure.
        self.has_begun = self.is_logged = False
        self._run = LoggedRun(
            id=request.uid("run"),
            command=request.title,
            operator=request.operator,
            summary=request.summary,
            commits=request.commits,
            started=datetime.now(UTC),
            undoes=undoes,
        )

    @property
    def run(self) -> LoggedRun:
        return self._run if self._run.ending else self._run.model_copy(update={"seconds": self._seconds()})

    def end(self, ending: Ending, **details: str) -> None:
        self.update(ending=ending, seconds=self._seconds(), **details)

    def _seconds(self) -> float:
        return round(self._clock() - self.began, 3)

    def update(self, **changes: object) -> None:
        self._run = self._run.model_copy(update=changes)


class RunLog:
    def __init__(self, store: RunStore, request: Request, clock: Callable[[], float] = time.monotonic) -> None:
        self._store, self._clock, self._is_unattended = store, clock, request.unattended
        self._own = self._current = _Entry(request, clock)
        self._holders: set[str] = set()
        self._turn = asyncio.Lock()

    async def waiting_for(self, answer: Awaitable[bool]) -> bool:
        """The time that the operator takes to answer is no part of the run."""
        before = self._clock()
        agreed = await answer
        waited = self._clock() - before
        self._own.began += waited
        self._own.update(started=self._own.run.started + timedelta(seconds=waited))
        return agreed

    def planned(self, plan: Plan) -> None:
        """The run is about to act on it. Its summary serves if the record never gets to know the run."""
        run = self._current.run
        written = (step.record for step in plan.steps if isinstance(step, WriteRecord))
        own = (each.summary for record in written for each in record.journal.history[-1:] if each.id == run.id)
        self._current.update(summary=run.summary or next(own, plan.steps[0].title))
        self._current.has_begun = True

    async def before(self, step: Step) -> None:
        entry = self._current
        entry.update(step=step.title)
        # With nobody there, even a backup must leave a trace.
        if step.harmless and not self._is_unattended:
            return
        async with self._turn:
            if not entry.is_logged:
                entry.is_logged = True
                await self._keep()

    async def after(self, step: Step) -> None:
        """A host that gets the record gets the log too, before the hosts that have it now can leave."""
        if isinstance(step, CopyRecord) or (isinstance(step, WriteRecord) and set(step.holders) - self._holders):
            async with self._turn:
                await self._keep()

    def failed_at(self, step: Step) -> None:
        """Other steps may have begun since this one did."""
        self._current.update(step=step.title)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Around the whole run, its undo included, and inside its lock."""
        try:
            yield
        except BaseException as error:
            is_failure = isinstance(error, Exception) and not isinstance(error, RefusedError | InputError | PausedError)
            self._own.is_logged |= self._own.has_begun and is_failure
            if self._current is self._own and self._own.is_logged:
                self._end(self._own, error)
            with suppress(TimeoutError):
                async with asyncio.timeout(None if isinstance(error, Exception) else _SECONDS_WHEN_INTERRUPTED):
                    await self._finish()
            raise
        self._own.end("done")
        await self._finish()

    @asynccontextmanager
    async def undoing(self, failure: KeelwrightError, request: Request) -> AsyncIterator[None]:
        """The failure is stored first, so that its reason outlasts an undo that is killed."""
        self._end(self._own, failure)
        self._own.is_logged, before = True, self._store.record
        self._current = entry = _Entry(request, self._clock, undoes=self._own.run.id)
        async with self._turn:
            await self._keep()
        try:
            yield
        except BaseException as error:
            self._end(entry, error)
            raise
        else:
            entry.end("done")
            # A migration whose cut-over had been recorded is finished instead.
            after = self._store.record
            if not (before and after and before.etcd_token != after.etcd_token):
                # Its time now includes the undo, as the operator saw it.
                self._own.end("undone")

    async def pulse(self) -> None:
        """Until it is cancelled."""
        while True:
            await asyncio.sleep(PULSE_SECONDS)
            if self._current.is_logged:
                await self._store.note(self._current.run)

    def _end(self, entry: _Entry, error: BaseException) -> None:
        ending, code, reason = _ending_of(error)
        entry.end(ending, code=code, reason=_shortened(printable(self._store.scrubbed(reason))))

    async def _finish(self) -> None:
        if self._own.is_logged:
            await self._keep()

    async def _keep(self) -> None:
        await self._store.keep([entry.run for entry in dict.fromkeys((self._own, self._current)) if entry.is_logged])
        self._holders = set(record.state_replicas) if (record := self._store.record) else set()


def _ending_of(error: BaseException) -> tuple[Ending, str, str]:
    if isinstance(error, PausedError):
        return "interrupted" if error.code == Code.STOPPED else "paused", str(error.code), error.message
    if isinstance(error, KeelwrightError):
        return "failed", str(error.code), error.message
    if isinstance(error, Exception):
        return "failed", str(Code.FAILED), f"{type(error).__name__}: {error}"
    return "interrupted", "", "Stopped at once, in the middle of its steps."


def _shortened(text: str) -> str:
    """An error begins with what failed, and a program's output ends with why."""
    half = _LONGEST_REASON // 2
    return text if len(text) <= _LONGEST_REASON else f"{text[:half]}\n...\n{text[-half:]}"
