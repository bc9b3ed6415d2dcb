"""Reaching and observing all hosts, and putting a plan into words."""

from collections.abc import Awaitable, Callable, Sequence

from keelwright.errors import RefusedError
from keelwright.fleet import Fleet
from keelwright.model.reports import FileChange, PlanReport, StepReport, UnreachableHost
from keelwright.model.snapshot import Snapshot
from keelwright.model.spec import Host
from keelwright.model.steps import Plan, Step
from keelwright.observe import observe
from keelwright.observe.diffs import file_changes


async def survey(
    fleet: Fleet, hosts: Sequence[Host], *, before_looking: Callable[[], Awaitable[None]] | None = None
) -> Snapshot:
    """The hosts of the file, and those that only the record still names."""
    while True:
        await fleet.reach(hosts)
        if before_looking:
            await before_looking()
        snapshot = await observe(fleet)
        recorded = snapshot.record.record.hosts.values() if snapshot.record else ()
        addresses = {host.address for host in fleet.hosts.values()}
        hosts = [
            each.host for each in recorded if each.host.name not in fleet.hosts and each.host.address not in addresses
        ]
        if not hosts:
            return snapshot


def require_trusted(fleet: Fleet) -> None:
    if refusals := [fleet.untrusted[name] for name in sorted(fleet.untrusted)]:
        raise RefusedError("\n".join(each.message for each in refusals), refusals[0].remedy, code=refusals[0].code)


def step_report(step: Step, files: tuple[FileChange, ...] = ()) -> StepReport:
    return StepReport(step.action, step.host, step.subject, step.reason, step.outage, files)


async def describe(fleet: Fleet, snapshot: Snapshot, plan: Plan) -> PlanReport:
    changes = await file_changes(fleet, snapshot, plan)
    return PlanReport(
        tuple(step_report(step, changes[step.key]) for step in plan.steps),
        tuple(UnreachableHost(*each) for each in plan.unreachable),
    )
