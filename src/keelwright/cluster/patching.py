"""The requests of `reboot`, `patch` and `maintenance start` from their callers' options, and the report of a patch."""

import asyncio
from collections.abc import Sequence
from typing import get_args

from keelwright.clients.log import tolerating
from keelwright.cluster.runner import Runner
from keelwright.errors import InputError, KeelwrightError
from keelwright.model.reports.patches import PatchedHost, PatchOutcome
from keelwright.model.reports.results import Outcome
from keelwright.model.selection import Selection, host_named
from keelwright.model.state.host_operations import RebootPolicy
from keelwright.plan.operations.maintenance import StartRequest
from keelwright.plan.operations.patch import PatchRequest, RebootRequest
from keelwright.plan.substitutions import replaced_hosts
from keelwright.render.patching import REPORT_SCRIPT

_LONGEST_REASON = 200


def reboot_request(runner: Runner, selection: Selection, batch: int | None) -> RebootRequest:
    if batch is not None and batch < 1:
        raise InputError(f"--batch: a batch cannot have {batch} hosts.", "Give 1 or more.")
    hosts = tuple(host.name for host in selection.of(runner.spec))
    return runner.request(RebootRequest, hosts=hosts, unnamed=frozenset(hosts) - {*selection.hosts}, batch_size=batch)


def patch_request(
    runner: Runner, selection: Selection, batch: int | None, run: str | None, reboot: RebootPolicy
) -> PatchRequest:
    if reboot not in get_args(RebootPolicy):
        raise InputError(f"--reboot: {reboot!r} is no choice.", f"Choose from {', '.join(get_args(RebootPolicy))}.")
    if run is not None and (not run.strip() or "\0" in run or run.encode(errors="replace").decode() != run):
        raise InputError(
            "--run: the command is empty, or is not text.",
            "Give a shell command, or leave --run out to upgrade packages.",
        )
    plain = reboot_request(runner, selection, batch)
    return runner.request(
        PatchRequest, hosts=plain.hosts, unnamed=plain.unnamed, batch_size=batch, run=run, reboot=reboot
    )


def start_request(runner: Runner, host: str, reason: str) -> StartRequest:
    if len(reason) > _LONGEST_REASON or not reason.isprintable():
        raise InputError(
            "--reason: it must fit into a line of `status`.", f"Use up to {_LONGEST_REASON} printable characters."
        )
    return runner.request(StartRequest, host=host_named(runner.spec, host).name, reason=reason.strip())


async def with_reports(runner: Runner, outcome: Outcome, names: Sequence[str]) -> PatchOutcome:
    """Each host is asked what its patch changed, since an earlier run may have made it."""
    record = await runner.record()
    skipped = {*record.journal.in_maintenance, *replaced_hosts(record)} - {spare.name for spare in runner.spec.spares}
    hosts = [host_named(runner.spec, name) for name in names if name not in skipped]
    async with runner.fleet() as fleet:

        async def report(name: str) -> PatchedHost:
            with tolerating(KeelwrightError):
                return PatchedHost.parse(
                    name, await fleet.shell(name).run(REPORT_SCRIPT, "list what its patch changed")
                )
            return PatchedHost(name, (), rebooted=False, warnings=("it could not be asked what its patch changed",))

        await fleet.reach(hosts)
        reports = await asyncio.gather(*(report(host.name) for host in hosts))
    return PatchOutcome(outcome.steps, outcome.checks, tuple(reports))
