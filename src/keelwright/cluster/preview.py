"""The plan as `plan` shows it: with a warning for each thing that `apply` would refuse to destroy unasked."""

from dataclasses import replace
from functools import partial

from keelwright.cluster.runner import Runner, planned
from keelwright.engine.facts import describe, for_a_change, gather_facts, plan_for, require_trusted
from keelwright.model.reports.results import PlanReport
from keelwright.model.steps import Drain
from keelwright.observe.addon_edits import addon_edits
from keelwright.observe.evictions import drain_blockers
from keelwright.observe.host_files import as_losses, replaced_files
from keelwright.plan.checks.consent import Consent
from keelwright.plan.checks.losses import losses_of
from keelwright.plan.request import Request


async def preview(runner: Runner, request: Request) -> PlanReport:
    spec = runner.spec
    consent = Consent(overwrites=request.overwrite).with_standing(spec.upgrade)
    async with runner.fleet() as fleet:
        snapshot = await gather_facts(fleet, spec)
        require_trusted(fleet)
        snapshot = await for_a_change(fleet, spec, snapshot, is_locked=False)
        plan = await plan_for(fleet, snapshot, partial(planned, request))
        replaced = await replaced_files(fleet, spec, snapshot, plan)
        losses = (*losses_of(request, plan, snapshot), *as_losses(replaced), *await addon_edits(fleet, snapshot, plan))
        warnings = [loss.warning for loss in losses if not consent.covers(loss)]
        if (
            (nodes := {step.host for step in plan.steps if isinstance(step, Drain)})
            and snapshot.kube
            and snapshot.record
        ):
            client = await fleet.any_api_server(snapshot.record.record.state_replicas)
            blockers = sorted(await drain_blockers(client, nodes, consent))
            warnings += (f"{blocker}. That stands in the way of the drain." for blocker in blockers)
        return await describe(fleet, snapshot, replace(plan, warnings=(*plan.warnings, *warnings)), replaced)
