"""Steps that create, delete and reboot machines."""

import asyncio
import time
from contextlib import suppress

from keelwright.clients.waits import report_wait
from keelwright.errors import KeelwrightError, UnreachableError
from keelwright.execute.context import Context, handler
from keelwright.execute.scripts import require_identity, step_script
from keelwright.model import steps
from keelwright.model.machines import Cloud
from keelwright.model.state.snapshot import Unobserved

# A server may test its memory for this long.
SECONDS_TO_REBOOT = 900


@handler
async def create_machine(context: Context, step: steps.CreateMachine) -> None:
    if isinstance(provider := context.fleet.provider, Cloud):
        await provider.make(step.machine, step.settings)
    else:
        await provider.create(step.machine, step.image)


@handler
async def delete_machine(context: Context, step: steps.DeleteMachine) -> None:
    if step.host_uid:
        await context.change(step.host, require_identity(step.host_uid), "delete the machine")
    context.lock.write_off(step.host)
    context.fleet.lose(step.host, Unobserved("the machine is being deleted"))
    await context.fleet.provider.delete(step.machine, keep_disk=step.keep_disk)
    if isinstance(cloud := context.fleet.provider, Cloud) and step.host not in context.record.hosts:
        await cloud.release(step.host)


@handler
async def reboot(context: Context, step: steps.Reboot) -> None:
    fleet, deadline = context.fleet.of(step.host), time.monotonic() + SECONDS_TO_REBOOT
    if step.boot_id:
        # It may be going down already, at the request of a run that was killed.
        with suppress(UnreachableError):
            await context.change(step.host, step_script("reboot.sh", BOOT_ID=step.boot_id), "reboot")
    report_wait("it is rebooting")
    while time.monotonic() < deadline:
        fleet.lose(step.host, Unobserved("it is rebooting"))
        await asyncio.sleep(1)
        await fleet.reach([fleet.hosts[step.host]])
        try:
            script = "cat /proc/sys/kernel/random/boot_id"
            if (await fleet.shell(step.host).run(script, "read its boot id", timeout=10)).strip() != step.boot_id:
                return
            report_wait("it has not gone down yet")
        except KeelwrightError as error:
            report_wait(f"it is rebooting: {error.message.removeprefix(f'{step.host}: ')}")
    raise KeelwrightError(
        f"{step.host}: it has not come back within {SECONDS_TO_REBOOT // 60} minutes.",
        "Look at its console, and run this again once it answers. `keelwright rollback` cancels the rest.",
    )
