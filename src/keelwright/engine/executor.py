"""The executor that changes real hosts."""

from collections.abc import Sequence

from keelwright.engine.gate import Gate
from keelwright.execute import Context, execute, failed_precondition, fetch_artifacts
from keelwright.execute.host.machine_checks import require_replacements_can_be_made
from keelwright.execute.kubernetes.objects import retrying, uncordon
from keelwright.model.reports.results import Check
from keelwright.model.services import API_SERVER
from keelwright.model.state.record import Record
from keelwright.model.state.snapshot import Snapshot
from keelwright.model.steps import Baseline, Plan, PodsFit, Step, Verify
from keelwright.model.steps.dead_hosts import RunFence
from keelwright.model.steps.upgrade import RunHooks
from keelwright.observe.evictions import drain_blockers
from keelwright.observe.kubelet import excess_now
from keelwright.plan.checks.consent import Consent
from keelwright.plan.checks.evictions import Blocker
from keelwright.verify.fencing import FenceCommands


class FleetExecutor:
    def __init__(self, context: Context, gate: Gate, consent: Consent, fencing: FenceCommands | None = None) -> None:
        self._context, self._gate, self._consent, self._fencing = context, gate, consent, fencing

    @property
    def record(self) -> Record | None:
        return self._context.sealed.record if self._context.sealed else None

    @property
    def checks(self) -> tuple[Check, ...]:
        return self._gate.checks

    def update(self, snapshot: Snapshot) -> None:
        self._snapshot, self._context.sealed = snapshot, snapshot.record
        self._context.may_have_clients = any(host.runs(API_SERVER) for host in snapshot.hosts.values())

    async def prepare(self, plan: Plan) -> None:
        await require_replacements_can_be_made(self._context.fleet.provider, plan.rounds[0])
        await fetch_artifacts(self._context, plan.steps)

    async def failed_precondition(self, step: Step) -> str | None:
        if isinstance(step.guard, PodsFit) and step.host:
            return await self._excess(step.host, step.guard)
        return await failed_precondition(self._context, step)

    @retrying
    async def _excess(self, node: str, guard: PodsFit) -> str | None:
        return await excess_now(await self._context.any_api_server(), node, guard)

    async def execute(self, step: Step) -> None:
        self._context.lock.require_kept()
        # These need `verify`, which the handlers in `execute` may not import.
        if isinstance(step, Baseline):
            self._context.journal_updates["failed_before"] = await self._gate.take_baseline(self._snapshot, step)
        elif isinstance(step, RunHooks):
            await self._gate.run_hooks(self._context.record, step)
        elif isinstance(step, RunFence):
            assert self._fencing
            await self._fencing.fence(step.machine)
        elif isinstance(step, Verify) and step.host:
            await self._gate.judge_moved_node(self._snapshot, step.host)
        elif isinstance(step, Verify):
            await self._gate.judge(self._snapshot, with_user_checks=not step.returning)
        else:
            await execute(self._context, step)

    @retrying
    async def drain_blockers(self, nodes: Sequence[str]) -> list[Blocker]:
        return await drain_blockers(await self._context.any_api_server(), nodes, self._consent)

    async def uncordon(self, node: str) -> None:
        await uncordon(self._context, node)
