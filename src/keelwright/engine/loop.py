"""Converging on a plan under the lock, and going back when a change fails its gate."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext

from keelwright.engine.drains import Drains
from keelwright.engine.facts import describe, for_a_change, gather_facts, plan_for, require_trusted, step_report
from keelwright.engine.gate import Gate
from keelwright.engine.rounds import run_round
from keelwright.errors import Code, InputError, KeelwrightError, PausedError, RefusedError, UnreachableError
from keelwright.execute import Context, execute, failed_precondition, fetch_artifacts
from keelwright.fleet import unobserved_because
from keelwright.model.reports.events import Ended, Note, Started
from keelwright.model.reports.results import Outcome, PlanReport, StepReport
from keelwright.model.services import API_SERVER
from keelwright.model.spec.cluster import ClusterSpec
from keelwright.model.state.record import Record
from keelwright.model.state.snapshot import Snapshot
from keelwright.model.steps import (
    Baseline,
    DeleteMachine,
    Drain,
    HandOverVip,
    Plan,
    Step,
    Stop,
    Upload,
    Verify,
)
from keelwright.model.steps.etcd import BlockApiServer, Quarantine, SnapshotSurvivor
from keelwright.model.steps.upgrade import RunHooks
from keelwright.observe.addon_edits import addon_edits
from keelwright.observe.host_files import as_losses, replaced_files
from keelwright.plan.checks.consent import Consent, require_named
from keelwright.plan.desired_state import is_undone_after
from keelwright.plan.operations.migrate import is_before_cut_over

Planner = Callable[[Snapshot], Plan]
# Sees the first plan before anything is changed, and raises to stop.
Approve = Callable[[PlanReport], Awaitable[None]]

# What is needed first should arrive first. Most of these wait for another host's copy; the relay limits the uploads.
UPLOADS_AT_ONCE, HOSTS_PER_UPLOAD = 12, 8
# How often the same step may be planned before the run is taken to be going in circles.
MOST_REPEATS = 4


class Engine:
    def __init__(self, context: Context, spec: ClusterSpec, gate: Gate, consent: Consent) -> None:
        self._context, self._spec, self._gate, self._consent = context, spec, gate, consent
        self._stop = context.stop
        self._drains = Drains(context, consent, self._stop.is_set)
        self._emit = context.emit
        self._done: list[StepReport] = []
        self._has_changed = False
        self._tries: Counter[tuple[str, str]] = Counter()
        # A host that has been taken out of service is put back, or out for good, before the run may stop.
        self._rounds_owed = 0

    async def run(self, planner: Planner, approve: Approve, undo: Planner | None = None) -> Outcome:
        try:
            plan = await self._converge(planner, approve)
        except KeelwrightError as error:
            if error.code in (Code.STOPPED, Code.EVICTION):
                await self._drains.release()
            if isinstance(error, PausedError):
                raise
            raise await self._aftermath(error, undo) from None
        finally:
            await self._context.relay.close()
            await self._context.lock.release()
        if plan.unreachable:
            left = "; ".join(f"{name}: {reason}" for name, reason in plan.unreachable)
            raise UnreachableError(
                f"All else is done, but these hosts were left as they are: {left}.",
                "Run this again once they can be reached.",
            )
        if plan.pause:
            raise PausedError(*plan.pause)
        return Outcome(tuple(self._done), self._gate.checks)

    async def _converge(self, planner: Planner, approve: Approve | None) -> Plan:
        snapshot = await self._observe()
        plan = await self._plan(planner, snapshot)
        if plan.steps and approve:
            fleet = self._context.fleet
            replaced = await replaced_files(fleet, self._spec, snapshot, plan)
            require_named((*as_losses(replaced), *await addon_edits(fleet, snapshot, plan)), self._consent)
            await approve(await describe(fleet, snapshot, plan, replaced))
        told = set(plan.warnings)
        while plan.steps:
            await fetch_artifacts(self._context, plan.steps)
            if await self._run(plan.rounds[0], snapshot) and len(plan.rounds) == 1:
                break
            self._rounds_owed = max(0, self._rounds_owed - 1)
            if self._may_stop():
                raise PausedError("Stopped at a safe point.", "Run the same command again to go on.", code=Code.STOPPED)
            snapshot = await self._observe()
            plan = await self._plan(planner, snapshot)
            # Those about machines that did not exist when the first plan was shown.
            for warning in (each for each in plan.warnings if each not in told):
                told.add(warning)
                self._emit(Note(f"Warning: {warning}"))
        return plan

    async def _plan(self, planner: Planner, snapshot: Snapshot) -> Plan:
        plan = await plan_for(self._context.fleet, snapshot, planner)
        await self._drains.check_plan(plan, snapshot)
        return plan

    def _may_stop(self) -> bool:
        return self._stop.is_set() and not self._rounds_owed

    async def _aftermath(self, error: KeelwrightError, undo: Planner | None) -> KeelwrightError:
        """The error to report, once a change that failed its gate is undone."""
        record = self._context.sealed.record if self._context.sealed else None
        is_untouched = not self._done or (isinstance(error, RefusedError) and not self._has_changed)
        # An earlier run of a migration may have left the API fenced.
        if is_untouched and not (record and is_before_cut_over(record) and is_undone_after(record, error.code)):
            return error
        state = "Nothing was undone, and the next run goes on from here."
        if undo and record and is_undone_after(record, error.code):
            self._emit(Note(f"{error.message}\nUndoing the change."))
            state = await self._undo(undo, record)
        elif record and record.journal.changing_file and record.journal.past_return:
            state = "It is past its point of no return, so nothing was undone. The next run goes on from here."
        elif error.code == Code.ADDON:
            state = "Later groups were not begun. The rest of the change stays, and the next run goes on from here."
        if isinstance(error, RefusedError | InputError):
            # Their exit codes say that nothing was changed.
            error = KeelwrightError(error.message, error.remedy, code=error.code)
        error.remedy = f"{state} {error.remedy}".strip()
        return error

    async def _undo(self, undo: Planner, before: Record) -> str:
        """Returns what became of it."""
        self._tries.clear()
        try:
            await self._converge(undo, None)
        except KeelwrightError as error:
            return f"Undoing the change failed too: {error.message.rstrip('.')}. Run `keelwright rollback` to go on."
        if before.shares_hosts_with_kubeadm:
            return "The cluster was given back to kubeadm."
        if self._context.record.etcd_token != before.etcd_token:
            return "The cut-over had been recorded, so the migration was finished instead."
        return "The change was undone." + (
            "" if before.journal.migration else " The same file is applied again only with --retry."
        )

    async def _observe(self) -> Snapshot:
        snapshot = await gather_facts(self._context.fleet, self._spec, before_observing=self._lock_all)
        self._context.sealed = snapshot.record
        self._context.may_have_clients = any(host.runs(API_SERVER) for host in snapshot.hosts.values())
        return await for_a_change(self._context.fleet, self._spec, snapshot, is_locked=True)

    async def _lock_all(self) -> None:
        fleet = self._context.fleet
        require_trusted(fleet)
        # The hosts forget their tokens when they reboot. The clock keeps the next one higher all the same.
        failed = await self._context.lock.cover(fleet.shells.values(), least_token=time.time_ns() // 1_000_000)
        for name, error in failed.items():
            fleet.lose(name, unobserved_because(name, error.message))

    async def _run(self, steps: Sequence[Step], snapshot: Snapshot) -> bool:
        uploads = asyncio.Semaphore(max(UPLOADS_AT_ONCE, len(snapshot.hosts) // HOSTS_PER_UPLOAD))
        stage = repr((snapshot.record and snapshot.record.record.phase, sorted(snapshot.images.items())))

        # From then on steps are passed over, all but those that bring a half upgraded node back.
        is_stopping = False

        def is_passed_over(step: Step) -> bool:
            nonlocal is_stopping
            is_stopping |= self._may_stop()
            return is_stopping and not self._drains.is_midway(step)

        async def act(step: Step) -> bool:
            nonlocal is_stopping
            if is_passed_over(step):
                return True
            self._tries[stage, step.key] += 1
            against = await failed_precondition(self._context, step)
            if self._tries[stage, step.key] > MOST_REPEATS:
                cause = f"cannot be done: {against}" if against else f"is needed again and again: {step.reason}"
                raise KeelwrightError(f"{step.title} {cause}.", "See `keelwright status`.", code=Code.NO_PROGRESS)
            if against:
                self._emit(Note(f"{step.title} must wait, since {against}. Planning again."))
                return False
            async with uploads if isinstance(step, Upload) else nullcontext():
                if is_passed_over(step):
                    return True
                self._context.lock.require_kept()
                if isinstance(
                    step, Stop | HandOverVip | DeleteMachine | BlockApiServer | Quarantine | SnapshotSurvivor
                ):
                    self._rounds_owed = 2
                self._drains.begin(step, steps)
                try:
                    await self._carry_out(step, snapshot)
                except PausedError:
                    if not isinstance(step, Drain):
                        raise
                    is_stopping = True
            return True

        return await run_round(steps, act) and not is_stopping

    async def _carry_out(self, step: Step, snapshot: Snapshot) -> None:
        self._emit(Started(step.key, step.title))
        try:
            if isinstance(step, Baseline):
                self._context.for_the_journal["failed_before"] = await self._gate.take_baseline(snapshot, step)
            elif isinstance(step, RunHooks):
                await self._gate.run_hooks(self._context.record, step)
            elif isinstance(step, Verify):
                await self._gate.judge(snapshot)
            else:
                if isinstance(step, Drain):
                    await self._drains.check_node(step.host)
                await execute(self._context, step)
        except BaseException as error:
            has_failed = isinstance(error, Exception) and not isinstance(error, PausedError)
            self._emit(Ended(step.key, step.title, "failed" if has_failed else "cancelled"))
            raise
        self._done.append(step_report(step))
        self._has_changed |= not step.harmless
        self._emit(Ended(step.key, step.title, "done"))
