"""Steps that move the VIP and keep its connections alive."""

import asyncio
import time

from keelwright.errors import KeelwrightError
from keelwright.execute.context import Context
from keelwright.execute.host import units
from keelwright.model import steps
from keelwright.model.services import API_SERVER, KEEPALIVED
from keelwright.render import handover
from keelwright.render.context import RenderContext

SECONDS_TO_TAKE_OVER = 15


async def hand_over(context: Context, step: steps.HandOverVip) -> None:
    address = step.api_endpoints[0].address
    successors = context.reachable(step.successors)
    old_link = (await context.fleet.shell(step.host).run(handover.link_script(address), "name its link")).strip()
    # keepalived chooses the successor, so every one of them is made ready.
    forward = handover.forward_script(step.api_endpoints, old_link)
    await asyncio.gather(*(context.change(name, forward, "prepare to take the VIP") for name in successors))
    await context.change(
        step.host, f"{handover.keep_script(step.api_endpoints)}systemctl stop {KEEPALIVED}", "give up the VIP"
    )
    deadline = time.monotonic() + SECONDS_TO_TAKE_OVER
    while not await context.fleet.holders(successors, address):
        if time.monotonic() > deadline:
            await context.change(step.host, f"{handover.END}systemctl start {KEEPALIVED}", "take the VIP back")
            raise KeelwrightError(
                f"{step.host}: none of {', '.join(successors)} took {address} over, so it was given back.",
                f"See `journalctl -u {KEEPALIVED}` on them.",
            )
        await asyncio.sleep(0.1)


async def drain_connections(context: Context, step: steps.DrainConnections) -> None:
    endpoints = " or ".join(f"src {endpoint}" for endpoint in RenderContext(context.record).vips)
    server = f"{context.fleet.hosts[step.host].address}:{context.record.spec.kubernetes.api_server.port}"
    # It looks twice, so as not to take one of haproxy's checks for a client.
    look = f"""\
[ -d {handover.RECYCLED} ] && [ -n "$(ss -Htn state established '( {endpoints} )')" ] || exit 0
to_server() {{ ss -Htn state established dst {server} | awk '{{print $3}}'; }}
{{ to_server; sleep 0.2; to_server; }} | sort | uniq -d
"""
    if await context.fleet.shell(step.old_holder).run(look, "count its connections"):
        await units.bounce(context, step.host, API_SERVER)
    note = f"[ ! -d {handover.RECYCLED} ] || touch {handover.RECYCLED}/{step.host}"
    await context.change(step.old_holder, note, "note its progress")


async def end_handover(context: Context, step: steps.EndHandover) -> None:
    # The old holder goes last, since it is where a rerun sees that there is more to do.
    for names in (context.reachable(step.successors), [step.host]):
        await asyncio.gather(*(context.change(name, handover.END, "end the handover") for name in names))
