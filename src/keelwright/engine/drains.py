"""Which nodes a run may drain, and which of them it must uncordon if it stops."""

import asyncio
import time
from collections.abc import Sequence

from keelwright.clients.log import tolerating
from keelwright.clients.waits import report_wait
from keelwright.engine.interfaces import Executor
from keelwright.errors import KeelwrightError
from keelwright.model.reports.events import Emit, Note
from keelwright.model.state.record import Stage
from keelwright.model.state.snapshot import Snapshot
from keelwright.model.steps import Cordon, Drain, Plan, Restart, Start, Step
from keelwright.model.steps.upgrade import AwaitNode
from keelwright.plan.checks.evictions import refusal

_POLL_SECONDS = 2


def drained_by(steps: Sequence[Step]) -> set[str]:
    return {step.host for step in steps if isinstance(step, Drain)}


class Drains:
    def __init__(self, executor: Executor, emit: Emit, stop: asyncio.Event, timeout: float) -> None:
        self._executor, self._emit, self._stop, self._timeout = executor, emit, stop, timeout
        self._checked: set[str] = set()
        self._cordoned: set[str] = set()
        # Cordoned nodes whose upgrade has begun. Only the cordon tells the next run to finish it.
        self._midway: set[str] = set()
        # Nodes that have been patched or rebooted, and take no pods until they have been checked.
        self._unchecked: set[str] = set()

    async def check_plan(self, plan: Plan, snapshot: Snapshot) -> None:
        """All the nodes of all rounds, before the first is cordoned."""
        nodes = drained_by(plan.steps) - self._checked
        if not (nodes and snapshot.kube and snapshot.record):
            return
        is_resumed = snapshot.record.record.stage != Stage.SETTLED
        if is_resumed and not drained_by(plan.rounds[0]) and any(isinstance(each, Start) for each in plan.rounds[0]):
            # A change that waits must not hold up a repair.
            return
        if blockers := await self._executor.drain_blockers(sorted(nodes)):
            raise refusal(blockers)
        self._checked |= nodes

    async def check_node(self, node: str) -> None:
        """Check again once the node is cordoned. A webhook that an earlier drain has moved gets time to come back."""
        deadline = time.monotonic() + self._timeout
        is_told = False
        while (blockers := await self._executor.drain_blockers([node])) and not self._stop.is_set():
            if time.monotonic() > deadline or any(blocker.kind != "admission" for blocker in blockers):
                raise refusal(blockers)
            if not is_told:
                self._emit(Note(f"{blockers[0]}. The drain waits for that to pass."))
                is_told = True
            report_wait(str(blockers[0]))
            await asyncio.sleep(_POLL_SECONDS)

    def begin(self, step: Step, its_round: Sequence[Step]) -> None:
        if isinstance(step, Cordon):
            self._cordoned.add(step.host)
        elif isinstance(step, Restart) and step.host in self._cordoned:
            if any(isinstance(each, AwaitNode) and each.host == step.host for each in its_round):
                self._midway.add(step.host)
        elif step.keeps_cordon and step.host:
            self._unchecked.add(step.host)
        elif step.ends_cordon and step.host:
            self._cordoned.discard(step.host)
            self._midway.discard(step.host)

    def is_midway(self, step: Step) -> bool:
        return step.host in self._midway

    async def release(self) -> None:
        record = self._executor.record
        unfit = {record.awaiting_reinstall, record.changing_networks} if record else set()
        for node in sorted(self._cordoned - self._midway - self._unchecked - unfit):
            with tolerating(KeelwrightError):
                await self._executor.uncordon(node)
                self._cordoned.discard(node)
        for node in sorted(self._cordoned):
            self._emit(Note(f"{node} stays cordoned until the next `apply`."))
