"""Converging on a plan under the lock."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext

from keelwright.engine.rounds import run_round
from keelwright.engine.survey import describe, require_trusted, step_report, survey
from keelwright.errors import KeelwrightError
from keelwright.execute import Context, execute, fetch_artifacts, objection
from keelwright.fleet import unseen_because
from keelwright.model.events import Emit, Ended, Note, Started
from keelwright.model.reports import Check, Outcome, PlanReport, StepReport
from keelwright.model.snapshot import Snapshot
from keelwright.model.spec import Host
from keelwright.model.steps import Deliver, Plan, Step, Verify
from keelwright.verify import verify

Planner = Callable[[Snapshot], Plan]
# Sees the first plan before anything is changed, and raises to stop.
Approve = Callable[[PlanReport], Awaitable[None]]

VERIFY_PATIENCE = 60
# They share the uplink, and what is needed first should arrive first.
UPLOADS_AT_ONCE = 4
# How often the same step may be planned before the run is taken to be going in circles.
MOST_REPEATS = 4


class Engine:
    def __init__(self, context: Context, hosts: Sequence[Host], emit: Emit) -> None:
        self._context, self._hosts, self._emit = context, hosts, emit
        self._done: list[StepReport] = []
        self._checks: tuple[Check, ...] = ()
        self._tries: Counter[str] = Counter()

    async def converge(self, planner: Planner, approve: Approve) -> Outcome:
        try:
            snapshot = await self._look()
            plan = planner(snapshot)
            if plan.steps:
                await approve(await describe(self._context.fleet, snapshot, plan))
            while plan.steps:
                await fetch_artifacts(self._context, plan.steps)
                if await self._run(plan.rounds[0], snapshot) and len(plan.rounds) == 1:
                    break
                snapshot = await self._look()
                plan = planner(snapshot)
        finally:
            await self._context.lock.release()
        if plan.unreachable:
            raise KeelwrightError(
                "All else is done, but these hosts were left as they are: "
                + "; ".join(f"{name}: {reason}" for name, reason in plan.unreachable)
                + ".",
                "Bring them back and run this again.",
                code="unreachable",
            )
        return Outcome(tuple(self._done), self._checks)

    async def _look(self) -> Snapshot:
        snapshot = await survey(self._context.fleet, self._hosts, before_looking=self._lock_all)
        self._context.sealed = snapshot.record
        return snapshot

    async def _lock_all(self) -> None:
        fleet = self._context.fleet
        require_trusted(fleet)
        # The hosts forget their tokens when they reboot. The clock keeps the next one higher all the same.
        failed = await self._context.lock.cover(fleet.shells.values(), least_token=time.time_ns() // 1_000_000)
        for name, error in failed.items():
            fleet.lose(name, unseen_because(name, error.message))

    async def _run(self, steps: Sequence[Step], snapshot: Snapshot) -> bool:
        uploads = asyncio.Semaphore(UPLOADS_AT_ONCE)

        async def act(step: Step) -> bool:
            self._tries[step.key] += 1
            if self._tries[step.key] > MOST_REPEATS:
                raise KeelwrightError(
                    f"{step.title} does not last: it is needed again because {step.reason}.",
                    "Something else undoes it. See `keelwright status`.",
                    code="no-progress",
                )
            if against := await objection(self._context, step):
                self._emit(Note(f"{step.title} must wait, since {against}. Planning again."))
                return False
            async with uploads if isinstance(step, Deliver) else nullcontext():
                await self._carry_out(step, snapshot)
            return True

        return await run_round(steps, act)

    async def _carry_out(self, step: Step, snapshot: Snapshot) -> None:
        self._emit(Started(step.key, step.title))
        try:
            if isinstance(step, Verify):
                await self._verify(snapshot)
            else:
                await execute(self._context, step)
        except BaseException as error:
            self._emit(Ended(step.key, step.title, "failed" if isinstance(error, Exception) else "cancelled"))
            if isinstance(error, KeelwrightError):
                error.remedy = f"Nothing was undone, and the next run goes on from here. {error.remedy}".strip()
            raise
        self._done.append(step_report(step))
        self._emit(Ended(step.key, step.title, "done"))

    async def _verify(self, snapshot: Snapshot) -> None:
        verdict = await verify(self._context.fleet, snapshot, VERIFY_PATIENCE, under_lock=True)
        self._checks = verdict.checks
        if not verdict.passed:
            raise KeelwrightError(f"The cluster does not work:\n{verdict.failures}", code="verify")
