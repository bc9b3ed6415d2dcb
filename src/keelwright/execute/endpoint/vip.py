"""Steps that move the VIP and keep its connections alive."""

import asyncio
import time

from keelwright.clients.waits import report_wait
from keelwright.errors import KeelwrightError
from keelwright.execute.context import Context, handler
from keelwright.execute.host import units
from keelwright.execute.scripts import step_script
from keelwright.model import steps
from keelwright.model.services import API_SERVER, KEEPALIVED
from keelwright.render import handover
from keelwright.render.context import RenderContext

SECONDS_TO_TAKE_OVER = 15


@handler
async def hand_over(context: Context, step: steps.HandOverVip) -> None:
    address = step.api_endpoints[0].address
    successors = context.reachable(step.successors)
    mac = (await context.fleet.shell(step.host).run(handover.link_script(address), "read its MAC address")).strip()
    # keepalived chooses the successor, so every one of them is prepared.
    forward = handover.forward_script(step.api_endpoints, mac)
    await asyncio.gather(*(context.change(name, forward, "prepare to take the VIP") for name in successors))
    # keepalived gives the address up at once, and then takes a second to exit.
    give_up = f"{handover.keep_script(step.api_endpoints)}systemctl --no-block stop {KEEPALIVED}"
    await context.change(step.host, give_up, "give up the VIP")
    deadline = time.monotonic() + SECONDS_TO_TAKE_OVER
    while not (holders := await context.fleet.holders([*successors, step.host], address)) or step.host in holders:
        if time.monotonic() > deadline:
            await context.change(step.host, f"{handover.END}systemctl start {KEEPALIVED}", "take the VIP back")
            raise KeelwrightError(
                f"{step.host}: none of {', '.join(successors)} took {address} over, so it was given back.",
                f"See `keelwright logs {next(iter(successors), step.host)} {KEEPALIVED}`.",
            )
        report_wait(f"none of {', '.join(successors)} has taken {address} yet")
        await asyncio.sleep(0.1)


@handler
async def drain_connections(context: Context, step: steps.DrainConnections) -> None:
    endpoints = " or ".join(f"src {endpoint}" for endpoint in RenderContext(context.record).vips)
    server = f"{context.fleet.hosts[step.host].address}:{context.record.spec.kubernetes.api_server.port}"
    script = step_script("old-connections.sh", DRAINED=handover.RECYCLED, TO_THE_VIP=endpoints, SERVER=server)
    if await context.fleet.shell(step.old_holder).run(script, "count its connections"):
        await units.restart_component(context, step.host, API_SERVER)
    script = f"[ ! -d {handover.RECYCLED} ] || touch {handover.RECYCLED}/{step.host}"
    await context.change(step.old_holder, script, "record its progress")


@handler
async def end_handover(context: Context, step: steps.EndHandover) -> None:
    # The old holder goes last, since its state tells a rerun that the handover is unfinished.
    for names in (context.reachable(step.successors), [step.host]):
        await asyncio.gather(*(context.change(name, handover.END, "end the handover") for name in names))
