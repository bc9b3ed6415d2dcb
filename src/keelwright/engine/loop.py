"""The loop: observe, plan, run the first round, and again. A change that fails its gate is undone."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace

from keelwright.clients.waits import reporting_waits, waiting
from keelwright.engine.drains import Drains
from keelwright.engine.facts import discover
from keelwright.engine.interfaces import Confirm, Executor, Observer, Planner
from keelwright.engine.progress import PhaseCounter
from keelwright.engine.reconnection import ReconnectedError, Reconnection
from keelwright.engine.rounds import run_round
from keelwright.engine.run_log import RunLog
from keelwright.engine.timeline import Timeline
from keelwright.errors import Code, InputError, KeelwrightError, PausedError, RefusedError, UnreachableError
from keelwright.model.reports.events import Emit, Ended, Ending, Note, Started, ignore
from keelwright.model.reports.results import Outcome
from keelwright.model.state.snapshot import Snapshot
from keelwright.model.steps import Drain, Plan, Step
from keelwright.model.timeouts import DRAIN_PATIENCE
from keelwright.plan.checks.consent import Consent, require_consent, require_named
from keelwright.plan.checks.losses import losses_of
from keelwright.plan.operations.rollback import RollbackRequest
from keelwright.plan.planner import undo_after
from keelwright.plan.request import Request, Undo
from keelwright.plan.review.report import step_report
from keelwright.plan.substitutions import with_substitutions

# What is needed first should arrive first. Most of these wait for another host's copy; the relay limits the rest.
UPLOADS_AT_ONCE, HOSTS_PER_UPLOAD = 12, 8
# How often the same step may be planned before the run fails for lack of progress.
MOST_REPEATS = 4


class Engine:
    """One run of one request, and its undo."""

    def __init__(
        self,
        observer: Observer,
        planner: Planner,
        executor: Executor,
        stop: asyncio.Event,
        emit: Emit = ignore,
        drain_timeout: float = DRAIN_PATIENCE,
        log: RunLog | None = None,
    ) -> None:
        self._log, self.timeline = log, Timeline()
        self._observer, self._planner, self._executor, self._stop, self._emit = observer, planner, executor, stop, emit
        self._drains = Drains(executor, emit, stop, drain_timeout)
        self._phases = PhaseCounter(emit)
        self._reconnection = Reconnection(observer, emit)
        self._done: list[Step] = []
        self._tries: Counter[tuple[str, str]] = Counter()
        # The hosts that this run adds to the cluster.
        self._joining: set[str] = set()
        # A host that has been taken out of service is put back, or out for good, before the run may stop.
        self._rounds_owed = 0

    async def run(self, request: Request, consent: Consent, confirm: Confirm | None = None) -> Outcome:
        consent = replace(consent, outage=consent.outage or request.implies_outage)
        try:
            plan = await self._converge(request, consent, confirm)
        except KeelwrightError as error:
            error = consent.saved_plan.reworded(error) if consent.saved_plan else error
            if error.code in (Code.STOPPED, Code.EVICTION, Code.BEYOND_PLAN):
                await self._drains.release()
            if isinstance(error, PausedError):
                raise
            raise await self._after_failure(error, request, consent) from None
        if plan.unreachable:
            left = "; ".join(f"{name}: {reason}" for name, reason in plan.unreachable)
            raise UnreachableError(
                f"All else is done, but these hosts were left as they are: {left}.",
                "Run this again once they can be reached.",
            )
        if plan.pause:
            raise PausedError(*plan.pause)
        return Outcome(tuple(map(step_report, self._done)), self._executor.checks)

    async def _converge(
        self, request: Request, consent: Consent, confirm: Confirm | None, *, is_undo: bool = False
    ) -> Plan:
        request, snapshot, plan = await self._observe_and_plan(request, consent, is_undo)
        if plan.steps and not is_undo:
            with self.timeline.between_rounds("review and confirm the plan"):
                overwritten, report = await self._observer.review(request, snapshot, plan)
                require_named(overwritten, consent)
                if confirm and not await (self._log.waiting_for(confirm(report)) if self._log else confirm(report)):
                    raise RefusedError("The plan was declined.", code=Code.DECLINED)
        self._phases = PhaseCounter(self._emit)
        try:
            plan = await self._run_rounds(request, consent, snapshot, plan, is_undo)
        except BaseException as error:
            self._phases.close(_ending(error))
            raise
        self._phases.close("done")
        return plan

    async def _run_rounds(
        self, request: Request, consent: Consent, snapshot: Snapshot, plan: Plan, is_undo: bool
    ) -> Plan:
        """Returns the last plan."""
        shown = set(plan.warnings)
        while plan.steps:
            if self._log:
                self._log.planned(plan)
            self._phases.follow(plan)
            if await self._prepare(plan) and await self._run_round(plan.rounds[0], snapshot) and len(plan.rounds) == 1:
                break
            self._reconnection.end_round()
            self._rounds_owed = max(0, self._rounds_owed - 1)
            if self._may_stop():
                raise PausedError("Stopped at a safe point.", "Run the same command again to go on.", code=Code.STOPPED)
            request, snapshot, plan = await self._observe_and_plan(request, consent, is_undo)
            # These are about machines that did not exist when the first plan was shown.
            for warning in (each for each in plan.warnings if each not in shown):
                shown.add(warning)
                self._emit(Note(f"Warning: {warning}"))
        return plan

    async def _prepare(self, plan: Plan) -> bool:
        with (
            suppress(ReconnectedError),
            self.timeline.between_rounds("fetch binaries and charts"),
            waiting("the plan's binaries and charts are being fetched"),
        ):
            async with self._reconnection.on_failure():
                await self._executor.prepare(plan)
                return True
        return False

    async def _observe_and_plan(
        self, request: Request, consent: Consent, is_undo: bool
    ) -> tuple[Request, Snapshot, Plan]:
        while True:
            self._reconnection.begin_observation()
            with suppress(ReconnectedError):
                async with self._reconnection.on_failure():
                    return await self._plan_from_fresh_facts(request, consent, is_undo)

    async def _plan_from_fresh_facts(
        self, request: Request, consent: Consent, is_undo: bool
    ) -> tuple[Request, Snapshot, Plan]:
        with self.timeline.between_rounds("observe the hosts"), waiting("the hosts are being observed"):
            snapshot = await discover(self._observer, request.spec)
            request = with_substitutions(request, snapshot)
            self._executor.update(snapshot)
            # An undo goes back to the file before the plan's, as it does without a saved plan.
            if limits := None if is_undo else consent.saved_plan:
                limits.require_current(snapshot)
            snapshot = await self._observer.inspect(request.spec, snapshot)
            # A host whose connection has just dropped would be planned for as an unreachable one.
            await self._reconnection.check()
        if snapshot.record and not is_undo:
            self._joining |= {host.name for host in request.spec.hosts} - snapshot.record.record.hosts.keys()
        with self.timeline.between_rounds("plan"):
            plan = await self._planner(request, snapshot)
            if limits:
                has_acted = not all(step.harmless for step in self._done)
                limits.require_shown(plan, snapshot, is_first=not self._done, has_acted=has_acted)
            require_consent(plan, snapshot, consent, () if is_undo else losses_of(request, plan, snapshot))
            await self._drains.check_plan(plan, snapshot)
        return request, snapshot, plan

    def _may_stop(self) -> bool:
        return self._stop.is_set() and not self._rounds_owed

    async def _after_failure(self, error: KeelwrightError, request: Request, consent: Consent) -> KeelwrightError:
        """Undo the change if its operation says so, and return the error to report."""
        record = self._executor.record
        undo = undo_after(record, error.code) if record and request.may_undo else None
        is_refusal = isinstance(error, RefusedError) and all(step.harmless for step in self._done)
        if (is_refusal or not self._done) and not (undo and undo.even_if_unchanged):
            return error
        state = "Nothing was undone, and the next run goes on from here."
        if undo:
            self._emit(Note(f"{error.message}\nUndoing the change."))
            state = await self._undo(undo, request, consent, error)
        elif record and record.journal.changing_file and record.journal.past_return:
            state = "It is past its point of no return, so nothing was undone. The next run goes on from here."
        elif error.code == Code.ADDON:
            state = "Later groups were not begun. The rest of the change stays, and the next run goes on from here."
        if isinstance(error, RefusedError | InputError):
            # Their exit codes say that nothing was changed.
            error = KeelwrightError(error.message, error.remedy, code=error.code)
        error.remedy = f"{state} {error.remedy}".strip()
        return error

    async def _undo(self, undo: Undo, failed: Request, consent: Consent, failure: KeelwrightError) -> str:
        """Returns what to tell the operator."""
        self._tries.clear()
        request = RollbackRequest(
            failed.spec, failed.run_id + "-undo", failed.operator, fenced=failed.fenced, is_undo=True
        )
        try:
            async with self._log.undoing(failure, request) if self._log else nullcontext():
                # A host that an earlier run added may be in service by now, so only the operator may remove it.
                await self._converge(request, replace(consent, removals=frozenset(self._joining)), None, is_undo=True)
        except PausedError:
            return "Undoing the change was stopped at a safe point. Run `keelwright rollback` to go on."
        except KeelwrightError as error:
            return f"Undoing the change failed too: {error.message.rstrip('.')}. Run `keelwright rollback` to go on."
        return undo.report(self._executor.record)

    async def _run_round(self, steps: Sequence[Step], snapshot: Snapshot) -> bool:
        """Returns whether every step was done."""
        uploads = asyncio.Semaphore(max(UPLOADS_AT_ONCE, len(snapshot.hosts) // HOSTS_PER_UPLOAD))
        stage = repr((snapshot.record and snapshot.record.record.phase, sorted(snapshot.images.items())))
        # Once it is set, all steps are skipped but those that finish a half-upgraded node.
        is_stopping = False

        def is_skipped(step: Step) -> bool:
            nonlocal is_stopping
            is_stopping |= self._may_stop()
            return is_stopping and not self._drains.is_midway(step)

        async def act(step: Step) -> bool:
            # The steps beside it are left to end, since a script that is cancelled would go on running on its host.
            with suppress(ReconnectedError), self.timeline.of_step(step):
                return await guard_and_execute(step)
            return False

        async def guard_and_execute(step: Step) -> bool:
            nonlocal is_stopping
            if is_skipped(step):
                return True
            if self._log:
                await self._log.before(step)
            self._tries[stage, step.key] += 1
            async with self._reconnection.on_failure():
                obstacle = await self._executor.failed_precondition(step)
            if self._tries[stage, step.key] > MOST_REPEATS:
                cause = f"cannot be done: {obstacle}" if obstacle else f"is needed again and again: {step.reason}"
                raise KeelwrightError(f"{step.title} {cause}.", "See `keelwright status`.", code=Code.NO_PROGRESS)
            if obstacle:
                self._emit(Note(f"{step.title} must wait, since {obstacle}. Planning again."))
                return False
            async with uploads if step.uploads else nullcontext():
                if is_skipped(step):
                    return True
                if step.takes_host_out:
                    self._rounds_owed = 2
                self._drains.begin(step, steps)
                try:
                    await self._execute(step)
                except PausedError:
                    if not isinstance(step, Drain):
                        raise
                    is_stopping = True
            return True

        return await run_round(steps, act) and not is_stopping

    async def _execute(self, step: Step) -> None:
        self._emit(Started(step.key, step.title, is_step=True, phase=self._phases.begin(step)))
        try:
            with reporting_waits(self._emit, step.key, step.title):
                async with self._reconnection.on_failure():
                    if isinstance(step, Drain):
                        await self._drains.check_node(step.host)
                    await self._executor.execute(step)
        except BaseException as error:
            if _ending(error) == "failed" and self._log:
                self._log.failed_at(step)
            self._emit(Ended(step.key, step.title, _ending(error)))
            self._phases.end(step, _ending(error))
            raise
        self._done.append(step)
        self._emit(Ended(step.key, step.title, "done"))
        self._phases.end(step, "done")
        if self._log:
            await self._log.after(step)


def _ending(error: BaseException) -> Ending:
    is_failure = isinstance(error, Exception) and not isinstance(error, PausedError | ReconnectedError)
    return "failed" if is_failure else "cancelled"
