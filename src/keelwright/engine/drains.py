"""Which nodes a run may drain, and which of them it owes an uncordon if it stops."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from keelwright.errors import KeelwrightError
from keelwright.execute import Context
from keelwright.execute.kubernetes.objects import retrying, uncordon
from keelwright.model.reports.events import Note
from keelwright.model.state.record import Stage
from keelwright.model.state.snapshot import Snapshot
from keelwright.model.steps import (
    ConfigureNode,
    Cordon,
    DeleteNode,
    Drain,
    EndPods,
    Plan,
    ResetNode,
    Restart,
    Start,
    Step,
)
from keelwright.model.steps.upgrade import AwaitNode
from keelwright.observe.evictions import drain_blockers
from keelwright.plan.checks.consent import Consent
from keelwright.plan.checks.evictions import Blocker, refusal
from keelwright.plan.operations.maintenance import awaits_reinstall

_POLL_SECONDS = 2


def drained_by(steps: Sequence[Step]) -> set[str]:
    return {step.host for step in steps if isinstance(step, Drain)}


class Drains:
    def __init__(self, context: Context, consent: Consent, is_stopping: Callable[[], bool]) -> None:
        self._context, self._consent, self._is_stopping = context, consent, is_stopping
        self._checked: set[str] = set()
        self._cordoned: set[str] = set()
        # Cordoned nodes whose upgrade has begun. Only the cordon says that the rest of it is owed.
        self._midway: set[str] = set()

    async def check_plan(self, plan: Plan, snapshot: Snapshot) -> None:
        """All the nodes of all rounds, before the first is cordoned."""
        nodes = drained_by(plan.steps) - self._checked
        if not (nodes and snapshot.kube and snapshot.record):
            return
        is_resumed = snapshot.record.record.stage != Stage.SETTLED
        if is_resumed and not drained_by(plan.rounds[0]) and any(isinstance(each, Start) for each in plan.rounds[0]):
            # A change that waits must not hold up a repair.
            return
        if blockers := await self._blockers(sorted(nodes)):
            raise refusal(blockers)
        self._checked |= nodes

    async def check_node(self, node: str) -> None:
        """Once more when it is cordoned. A webhook that an earlier drain has moved gets time to come back."""
        deadline = time.monotonic() + self._context.drain_patience
        is_told = False
        while (blockers := await self._blockers([node])) and not self._is_stopping():
            if time.monotonic() > deadline or any(blocker.kind != "admission" for blocker in blockers):
                raise refusal(blockers)
            if not is_told:
                self._context.emit(Note(f"{blockers[0]}. The drain waits for that to pass."))
                is_told = True
            await asyncio.sleep(_POLL_SECONDS)

    def begin(self, step: Step, its_round: Sequence[Step]) -> None:
        if isinstance(step, Cordon):
            self._cordoned.add(step.host)
        elif isinstance(step, Restart) and step.host in self._cordoned:
            if any(isinstance(each, AwaitNode) and each.host == step.host for each in its_round):
                self._midway.add(step.host)
        elif isinstance(step, ConfigureNode | DeleteNode | ResetNode | EndPods):
            self._cordoned.discard(step.host)
            self._midway.discard(step.host)

    def is_midway(self, step: Step) -> bool:
        return step.host in self._midway

    async def release(self) -> None:
        for node in sorted(self._cordoned - self._midway):
            if node == awaits_reinstall(self._context.record):
                continue
            with suppress(KeelwrightError):
                await uncordon(self._context, node)
                self._cordoned.discard(node)
        for node in sorted(self._cordoned):
            self._context.emit(Note(f"{node} stays cordoned until the next `apply`."))

    @retrying
    async def _blockers(self, nodes: Sequence[str]) -> list[Blocker]:
        return await drain_blockers(await self._context.any_api_server(), nodes, self._consent)
