"""Completes the report of a plan with what only the live cluster knows: diffs, evicted pods and deleted objects."""

import asyncio
from dataclasses import replace

from keelwright.clients.log import tolerating
from keelwright.errors import KeelwrightError
from keelwright.fleet import Fleet
from keelwright.model.reports.effects import StepEffect, Verb
from keelwright.model.reports.plans import AddonRemoval, Eviction, FileChange, PlanReport
from keelwright.model.state.snapshot import Snapshot
from keelwright.model.steps import ApplyAddon, ApplyObjects, Plan, RemoveAddon
from keelwright.observe.addon_edits import addon_edits
from keelwright.observe.diffs.files import file_changes
from keelwright.observe.diffs.objects import object_changes
from keelwright.observe.diffs.removals import removal_of
from keelwright.observe.evictions import evictions
from keelwright.observe.host_files import as_losses, replaced_files
from keelwright.plan.checks.losses import Loss
from keelwright.plan.request import Request
from keelwright.plan.review.remainder import later_steps, records_ahead
from keelwright.plan.review.report import report_of

Files = dict[str, tuple[FileChange, ...]]


async def review(
    fleet: Fleet, request: Request, snapshot: Snapshot, plan: Plan, *, is_preview: bool
) -> tuple[list[Loss], PlanReport]:
    unchecked: tuple[str, ...] = ()
    if request.spec.provider.is_cloud:
        # It would import every handler, which `plan` and `status` otherwise do without.
        from keelwright.execute.host.machine_checks import require_machines_can_be_made

        later = await asyncio.to_thread(later_steps, request, snapshot, plan, records_ahead(request, snapshot, plan))
        unchecked = await require_machines_can_be_made(fleet.provider, (*plan.steps, *later), is_preview=is_preview)
    # By path, the hosts on which a new file takes the place of their own.
    replaced = await replaced_files(fleet, request.spec, snapshot, plan)
    files = await file_changes(fleet, snapshot, plan)
    for step in plan.steps:
        if isinstance(step, ApplyObjects) and snapshot.kube:
            files[step.key] = tuple(object_changes(step, snapshot.kube))
        elif replaced:
            files[step.key] = tuple(
                FileChange(file.path, "change") if step.host in replaced.get(file.path, ()) else file
                for file in files[step.key]
            )
    # In a thread, since the lock's heartbeats must go on meanwhile.
    report = await asyncio.to_thread(report_of, request, snapshot, plan, files)
    report = replace(report, warnings=(*report.warnings, *unchecked))
    evicted = await _evictions(fleet, snapshot, report)
    report = with_live_facts(report, evicted, await addon_removals(fleet, snapshot, plan, files))
    return [*as_losses(replaced), *await addon_edits(fleet, snapshot, plan)], report


def with_live_facts(
    report: PlanReport, evicted: tuple[Eviction, ...] | None, removals: tuple[AddonRemoval, ...]
) -> PlanReport:
    """Pods are no effects, since their names change while a plan waits for its review."""
    objects = (
        StepEffect(Verb.DELETE, f"{name} of add-on {each.addon}") for each in removals for name in each.deleted or ()
    )
    return replace(report, effects=(*report.effects, *objects), evictions=evicted, addon_removals=removals)


async def _evictions(fleet: Fleet, snapshot: Snapshot, report: PlanReport) -> tuple[Eviction, ...] | None:
    if not (nodes := report.drained):
        return ()
    if snapshot.kube and snapshot.record:
        # A plan that repairs the API must not depend on it.
        with tolerating(KeelwrightError):
            return await evictions(await fleet.any_api_server(snapshot.record.record.state_replicas), nodes)
    return None


async def addon_removals(fleet: Fleet, snapshot: Snapshot, plan: Plan, files: Files) -> tuple[AddonRemoval, ...]:
    found = []
    for step in plan.steps:
        if isinstance(step, RemoveAddon) and snapshot.record and any(each.removes for each in step.effects):
            removal = AddonRemoval(step.entry.name, None)
            with tolerating(KeelwrightError):
                client = await fleet.any_api_server(snapshot.record.record.state_replicas)
                removal = await removal_of(client, step.entry)
            found.append(removal)
        elif isinstance(step, ApplyAddon) and not step.entry.is_chart:
            pruned = tuple(each.path for each in files[step.key] if each.change == "delete")
            found += [AddonRemoval(step.entry.name, pruned)] if pruned else []
    return tuple(found)
