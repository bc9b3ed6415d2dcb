"""The checks before and after a change."""

from keelwright.errors import Code, KeelwrightError, RefusedError, UnreachableError
from keelwright.fleet import Fleet
from keelwright.model.reports.events import Emit, Note
from keelwright.model.reports.results import Check, Verdict
from keelwright.model.state.record import Record
from keelwright.model.state.snapshot import Snapshot
from keelwright.model.steps import Baseline, RepairBaseline
from keelwright.model.steps.upgrade import RunHooks
from keelwright.plan.phases.nodes.unready_workers import without_unready_workers
from keelwright.plan.phases.state_disks import without_the_full
from keelwright.verify import UserChecks, excuses, verify
from keelwright.verify.moved_node import verify_moved_node
from keelwright.verify.workload import MOST_PODS

# In seconds without progress. What has just been started needs longer than what has been running.
BASELINE_TIMEOUT, VERIFY_TIMEOUT = 15, 60


class Gate:
    def __init__(self, fleet: Fleet, user_checks: UserChecks, emit: Emit) -> None:
        self._fleet, self._user_checks, self._emit = fleet, user_checks, emit
        self._failed_before: tuple[str, ...] | None = None
        self.checks: tuple[Check, ...] = ()

    async def take_baseline(self, snapshot: Snapshot, step: Baseline) -> tuple[str, ...]:
        """The failures that are not held against the change. It is taken once in a run."""
        assert snapshot.record
        if self._failed_before is not None:
            return self._failed_before
        own = Verdict.of(await self._user_checks.run(snapshot.record.record, "before") if step.with_user_checks else ())
        if not own.passed:
            raise RefusedError(
                f"Your checks fail before the change:\n{own.failures}",
                "Fix the cluster or the check, or take the check out of verify.commands.",
                code=Code.VERIFY,
            )
        shells = [shell for shell in self._fleet.shells.values() if shell.is_open]
        checks = await self._verify(snapshot, BASELINE_TIMEOUT)
        for shell in (shell for shell in shells if not shell.is_open):
            # What failed only for that reason would be excused after the change too.
            raise UnreachableError(f"{shell.name}: the connection was lost while the cluster was being checked.")
        if not isinstance(step, RepairBaseline):
            excuses.require_healthy_etcd(checks)
            if not self._user_checks.settings.allow_skipped:
                nodes = [node for node in snapshot.record.record.spec.nodes if node.name in snapshot.hosts]
                excuses.require_judgeable(checks, min(len(nodes), MOST_PODS))
        self._failed_before = excuses.excuses_from(checks)
        if self._failed_before:
            excused = Verdict.of(check for check in checks if excuses.excuses_from([check]))
            self._emit(Note(f"These fail already, and are not held against the change there:\n{excused.failures}"))
        return self._failed_before

    async def run_hooks(self, record: Record, step: RunHooks) -> None:
        verdict = Verdict.of(await self._user_checks.run_hooks(record, step.moment, step.host))
        if not verdict.passed:
            raise KeelwrightError(
                f"{step.host}: upgrade.{step.moment}: {verdict.failures}",
                "Fix that, and run this again.",
                code=Code.HOOK,
            )

    async def judge(self, snapshot: Snapshot, *, with_user_checks: bool = True) -> None:
        assert snapshot.record
        record = snapshot.record.record

        def verdict() -> Verdict:
            return excuses.unexcused(self.checks, record.journal.failed_before)

        # The plan has left those hosts as they are, and the run ends by naming them.
        planned_for = without_unready_workers(record, without_the_full(record, snapshot))
        self.checks = await self._verify(planned_for, VERIFY_TIMEOUT)
        # The file's own checks may be about the very change that a rollback undoes.
        if with_user_checks and verdict().passed and not record.journal.is_rolling_back:
            self.checks += tuple(await self._user_checks.run(record, "after"))
        if not verdict().passed:
            raise KeelwrightError(f"The cluster does not work:\n{verdict().failures}", code=Code.VERIFY)
        if unchecked := [f"{check.name} on {', '.join(check.skipped_on)}" for check in self.checks if check.skipped_on]:
            self._emit(Note(f"Warning: what failed before the change left these unchecked: {'; '.join(unchecked)}."))

    async def judge_moved_node(self, snapshot: Snapshot, node: str) -> None:
        assert snapshot.record
        checks = await verify_moved_node(self._fleet, snapshot, node, VERIFY_TIMEOUT, self._user_checks.settings.pod)
        verdict = excuses.unexcused(checks, snapshot.record.record.journal.failed_before)
        if not verdict.passed:
            raise KeelwrightError(
                f"{node}: pods do not work on the network that it was given:\n{verdict.failures}",
                "Your pod network must write its configuration to /etc/cni/net.d on every node. Until all nodes have "
                "moved, `keelwright rollback` takes them back to the built-in one.",
                code=Code.VERIFY,
            )

    async def _verify(self, snapshot: Snapshot, timeout: float) -> tuple[Check, ...]:
        """The probe pods come from the file, not the record, or no change could get them past an admission policy."""
        probe = self._user_checks.settings.pod
        return (await verify(self._fleet, snapshot, timeout, under_lock=True, probe=probe)).checks
