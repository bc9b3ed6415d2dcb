"""A pass of `reconcile`: observe without the lock, decide, run one action under the lock, and again."""

import hashlib
import math
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import Literal, Protocol

from keelwright.engine.interfaces import Confirm
from keelwright.errors import Code, KeelwrightError, RefusedError
from keelwright.model.reports.events import Emit, Note, ignore
from keelwright.model.reports.plans import PlanReport
from keelwright.model.reports.repairs import ActionOutcome, Hold, Notice, ReconcileReport, ReconcileState, RepairAction
from keelwright.model.reports.terminal import printable
from keelwright.model.state.repair_notes import DOWN, REFUSED, TOLD, TOTAL, TRIES, Mark, Notes
from keelwright.model.state.snapshot import Snapshot
from keelwright.model.steps import Plan
from keelwright.plan.repair.actions import Action, View
from keelwright.plan.repair.brakes import MOST_TRIES
from keelwright.plan.repair.decision import Decision, decide, plan_unattended
from keelwright.plan.repair.unreachable import longest_pause
from keelwright.plan.request import Request

# Two copies that ask for the lock at the same moment may each get a part of it, and must both let go.
_MOST_COLLISIONS = 4
_NOTIFIED = ("unfinished", "too-many-unhealthy", "refused", "gave-up", "dead", "needs-apply")
_WORST_FIRST: tuple[ReconcileState, ...] = ("held", "busy", "waiting")
_LONGEST_MESSAGE = 1000


class Site(Protocol):
    """All I/O of a pass. The product implements it over SSH, and the simulation over a model of hosts."""

    @property
    def is_stopping(self) -> bool: ...

    async def observe(self) -> View:
        """Without the lock. Raises KeelwrightError if no record can be read, or no host may be touched."""

    async def read_notes(self) -> Notes: ...

    async def write_notes(self, put: Mapping[str, Mark], drop: Collection[str] = ()) -> bool:
        """Drops first. Returns whether any host has stored them."""

    async def run(self, action: Action, planner: Callable[[Request, Snapshot], Plan], confirm: Confirm) -> None:
        """Under the lock. Raises an error with the code STOPPED if it has made way for an operator."""

    async def back_off(self) -> None:
        """Wait for a short and random time."""

    def notify(self, notice: Notice) -> None:
        """It must not hold the pass up."""

    def scrubbed(self, text: str) -> str: ...


class Reconciler:
    def __init__(self, cluster: str, site: Site, emit: Emit = ignore) -> None:
        self._cluster, self._site, self._emit = cluster, site, emit
        # While no host can be reached, only this process knows that it has said so.
        self._has_told_of_blindness = False
        # As the last observation showed them.
        self.notes = Notes()
        self.longest_pause = math.inf

    async def run_pass(self) -> ReconcileReport:
        """Each action is tried at most once. It raises no error for anything that is wrong with the cluster."""
        tried, done, collisions = list[Action](), list[RepairAction](), 0
        while True:
            self.longest_pause = math.inf
            try:
                view = await self._site.observe()
            except KeelwrightError as error:
                return self._report(done, Decision(holds=(await self._blind(error),)))
            self._has_told_of_blindness, self.notes = False, view.notes
            decision = decide(view, tried)
            self.longest_pause = longest_pause(view, decision.down or {})
            await self._remember(view, decision)
            if decision.action is None or self._site.is_stopping:
                await self._tell(view, decision)
                return self._report(done, decision)
            result = await self._act(view, decision.action)
            if result:
                tried.append(decision.action)
                done.append(result)
            else:
                collisions += 1
            if collisions >= _MOST_COLLISIONS or (result and result.outcome == "interrupted"):
                busy = Hold("locked", "It has stopped, or made way for another run.")
                return self._report(done, replace(decision, holds=(busy,)))
            if not result:
                await self._site.back_off()

    async def _remember(self, view: View, decision: Decision) -> None:
        down, drop = decision.down or {}, [TRIES + key for key in decision.settled]
        if decision.down is not None:
            drop += [DOWN + name for name, mark in view.notes.of(DOWN).items() if down.get(name) != mark]
        if down or drop:
            await self._site.write_notes({DOWN + name: mark for name, mark in down.items()}, drop)

    async def _act(self, view: View, action: Action) -> RepairAction | None:
        """None if another run came first, so that the decision is out of date."""
        site, name, summary = self._site, TRIES + action.key, action.request.summary
        attempt, began, has_begun = view.tries.made(action.key) + 1, time.monotonic(), False

        def planner(request: Request, snapshot: Snapshot) -> Plan:
            if not has_begun and _checksum(snapshot) != _checksum(view.snapshot):
                raise RefusedError("Another run has changed the cluster meanwhile.", code=Code.LOCKED)
            return plan_unattended(request, snapshot)

        async def begin(_: PlanReport) -> bool:
            nonlocal has_begun
            if not _counts(await site.read_notes()).items() <= _counts(view.notes).items():
                raise RefusedError("Another copy has acted meanwhile.", code=Code.LOCKED)
            # Before anything is done, so that a try which kills this process counts too.
            if not await site.write_notes({name: Mark(attempt)}):
                raise RefusedError("No control-plane node could store the count of tries.")
            has_begun = True
            self._emit(Note(f"Try {attempt} of {MOST_TRIES}: {self._line(summary)}."))
            if action.is_escalation:
                self._notify("started", action.kind, action.host, f"Started: {summary}.")
            return True

        outcome: ActionOutcome = "done"
        reason = code = None
        try:
            await site.run(action, planner, begin)
        except KeelwrightError as error:
            if not has_begun and error.code in (Code.LOCKED, Code.STOPPED):
                return None
            outcome = "interrupted" if error.code == Code.STOPPED else "failed"
            reason, code = self._line(error.message), str(error.code)
        if outcome == "done" and not has_begun:
            return None
        total = f"{TOTAL}{action.kind}:{outcome}"
        put = {total: Mark(view.notes.marks.get(total, Mark()).count + 1)}
        if outcome == "interrupted" or not has_begun:
            # To make way is no failure. A refusal under the lock is one, or it would take the lock in every pass.
            put[name] = Mark(attempt - (outcome == "interrupted"), episode="-" if has_begun else REFUSED)
        await site.write_notes(put)
        self._notify(outcome, action.kind, action.host, f"{outcome.capitalize()}: {summary}. {reason or ''}")
        seconds = round(time.monotonic() - began, 1)
        return RepairAction(action.kind, action.host, self._line(summary), attempt, outcome, seconds, reason, code)

    async def _tell(self, view: View, decision: Decision) -> None:
        """Once for as long as a hold lasts, however many passes and copies see it."""
        if decision.down is None or decision.action:
            return
        holds = {_name_of(hold): hold for hold in decision.holds if hold.reason in _NOTIFIED}
        told = view.notes.of(TOLD)
        fresh, over = [name for name in holds if name not in told], told.keys() - holds.keys()
        if fresh or over:
            await self._site.write_notes({TOLD + name: Mark() for name in fresh}, [TOLD + name for name in over])
        for name in fresh:
            self._notify("held", holds[name].reason, holds[name].host, holds[name].message)

    async def _blind(self, error: KeelwrightError) -> Hold:
        hold = Hold("refused", f"Nothing can be repaired: {error.message} {error.remedy}".strip())
        name = TOLD + _name_of(hold)
        if not (self._has_told_of_blindness or name in (await self._site.read_notes()).marks):
            await self._site.write_notes({name: Mark()})
            self._notify("held", hold.reason, None, hold.message)
        self._has_told_of_blindness = True
        return hold

    def _notify(
        self, event: Literal["started", "held"] | ActionOutcome, kind: str, host: str | None, message: str
    ) -> None:
        self._site.notify(Notice(self._cluster, datetime.now(UTC), event, kind, host, self._line(message)))

    def _line(self, text: str) -> str:
        """It may quote what a host has printed."""
        line = printable(" ".join(self._site.scrubbed(text).split()))
        return line if len(line) <= _LONGEST_MESSAGE else line[: _LONGEST_MESSAGE - 3] + "..."

    def _report(self, done: list[RepairAction], decision: Decision) -> ReconcileReport:
        holds = tuple(replace(hold, message=self._line(hold.message)) for hold in decision.holds)
        states = {hold.state for hold in holds} | ({"waiting"} if decision.action else set())
        state: ReconcileState = next((each for each in _WORST_FIRST if each in states), "healthy")
        return ReconcileReport(self._cluster, datetime.now(UTC), state, tuple(done), holds, decision.unhealthy)


def _checksum(snapshot: Snapshot) -> str | None:
    return snapshot.record.checksum if snapshot.record else None


def _counts(notes: Notes) -> dict[str, int]:
    """They move on whenever a copy has ended an action, and the tries whenever one has begun one."""
    return {name: mark.count for name, mark in notes.marks.items() if name.startswith((TOTAL, TRIES))}


def _name_of(hold: Hold) -> str:
    return hashlib.sha256(repr((hold.reason, hold.host, hold.subject)).encode()).hexdigest()[:16]
