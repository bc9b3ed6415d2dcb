"""Steps that deal with an etcd member whose data is damaged."""

import asyncio

from keelwright.clients.etcd.agreement import compare
from keelwright.clients.etcd.failed_starts import FailedStart, why_it_fails
from keelwright.clients.log import tolerating
from keelwright.errors import Code, KeelwrightError
from keelwright.execute.context import Context, handler
from keelwright.execute.host import units
from keelwright.model import steps
from keelwright.model.reports.events import Note
from keelwright.model.state.etcd_damage import CORRUPT
from keelwright.model.state.member_names import SLOTS


@handler
async def start(context: Context, step: steps.Start) -> None:
    """A stopped member shows its damage only by failing to start. That is no error: the next plan repairs it."""
    is_restored = step.component in SLOTS and context.record.journal.rebuild
    clearing = asyncio.create_task(_clear_inherited_alarm(context, step.host)) if is_restored else None
    try:
        await units.start(context, step)
    except KeelwrightError as error:
        if step.component not in SLOTS or error.code != Code.NOT_READY or not await _shows_damage(context, step):
            raise
        context.emit(Note(error.message))
    finally:
        if clearing:
            clearing.cancel()


async def _clear_inherited_alarm(context: Context, member: str) -> None:
    """A snapshot includes etcd's alarms. This one concerns members that are gone, and keeps the new one unready."""
    while True:
        with tolerating(KeelwrightError):
            await (await context.fleet.etcd(member)).disarm_alarms(CORRUPT)
            return
        await asyncio.sleep(0.5)


async def _shows_damage(context: Context, step: steps.Start) -> bool:
    with tolerating(KeelwrightError):
        return await why_it_fails(context.fleet.shell(step.host), SLOTS[step.component]) != FailedStart()
    return False


@handler
async def clear_corrupt_alarm(context: Context, step: steps.ClearCorruptAlarm) -> None:
    clients = {member: await context.fleet.etcd(member) for member in step.voters}
    if (await compare(clients)).agreeing != clients.keys():
        message = f"{', '.join(clients)} are no longer seen to hold the same data, so the {CORRUPT} alarm stays."
        raise KeelwrightError(message, "See `keelwright status`.", code=Code.DAMAGED)
    context.lock.require_kept()
    await clients[step.voters[0]].disarm_alarms(CORRUPT)
