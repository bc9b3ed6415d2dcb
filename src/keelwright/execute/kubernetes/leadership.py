"""Moving what a component leads: away from it before it stops, or to it so that it can be judged."""

import asyncio
import time
from contextlib import suppress

from keelwright.clients.kube import LEASES
from keelwright.errors import Code, KeelwrightError
from keelwright.execute.context import Context
from keelwright.execute.etcd.quiescence import stop_etcd_unnoticed
from keelwright.model.services import CONTROLLER_MANAGER, SCHEDULER
from keelwright.model.state.member_names import SLOTS, member_name_of
from keelwright.model.steps.upgrade import TakeLead

# Longer than a lease that nobody could clear.
_SECONDS_TO_LEAD = 20
_ELECTED = (CONTROLLER_MANAGER, SCHEDULER)


async def give_up_the_lead(context: Context, host: str, component: str) -> None:
    """Before the stop or the restart of a component. One that led is stopped afterwards."""
    if component in SLOTS:
        await stop_etcd_unnoticed(context, member_name_of(host, component))
    elif holder := await own_lease(context, host, component):
        await _stop_for_a_while(context, host, component)
        await clear_lease(context, component, holder)


async def own_lease(context: Context, host: str, component: str) -> str | None:
    """The identity under which this host's component holds the lease, if it does."""
    leader = await _leader(context, component) if component in _ELECTED else None
    return leader[1] if leader and leader[0] == host else None


async def clear_lease(context: Context, component: str, holder: str) -> None:
    """Only once its holder has exited.

    The controller manager never releases its lease, and the scheduler fails to if it was just renewing it.
    The others would wait 15 s.
    """
    with suppress(KeelwrightError):
        client, path = await context.any_api_server(), f"{LEASES}/{component}"
        lease = await client.get(path)
        if lease["spec"].get("holderIdentity") == holder:
            await client.replace(path, {**lease, "spec": {**lease["spec"], "holderIdentity": ""}})


async def take_lead(context: Context, step: TakeLead) -> None:
    leader = await _leader(context, step.component)
    if leader and leader[0] == step.host:
        return
    rivals = context.reachable(step.rivals)
    old = leader[0] if leader and leader[0] in rivals else None
    try:
        await asyncio.gather(*(_stop_for_a_while(context, name, step.component) for name in rivals if name != old))
        if leader and old:
            await _stop_for_a_while(context, old, step.component)
            await clear_lease(context, step.component, leader[1])
        await _await_a_renewal(context, step)
    finally:
        script = f"systemctl start {step.component}"
        await asyncio.gather(*(context.change(name, script, f"start {step.component}") for name in rivals))


async def _await_a_renewal(context: Context, step: TakeLead) -> None:
    """Every rival is stopped, so it can only be this host's."""
    deadline, first = time.monotonic() + _SECONDS_TO_LEAD, None
    while time.monotonic() < deadline:
        with suppress(KeelwrightError):
            spec = (await (await context.any_api_server()).get(f"{LEASES}/{step.component}"))["spec"]
            first = first or spec.get("renewTime")
            if spec.get("holderIdentity") and spec.get("renewTime") != first:
                return
        await asyncio.sleep(0.2)
    raise KeelwrightError(
        f"{step.host}: {step.component} runs, but does not take its lease.",
        f"Its log is in `journalctl -u {step.component}` on {step.host}.",
        code=Code.VERIFY,
    )


async def _stop_for_a_while(context: Context, host: str, component: str) -> None:
    """The timer is for a run that is killed here. It leaves alone a unit that is no longer to start at boot."""
    restart = f"! systemctl -q is-enabled {component} || systemctl start {component}"
    script = f"""\
systemd-run --quiet --collect --on-active={2 * _SECONDS_TO_LEAD} --timer-property=AccuracySec=1s /bin/sh -c '{restart}'
systemctl stop {component}
"""
    await context.change(host, script, f"stop {component}")


async def _leader(context: Context, component: str) -> tuple[str, str] | None:
    """The host and the identity of the lease's holder, if no other host can be taken for it."""
    with suppress(KeelwrightError):
        lease = await (await context.any_api_server()).get(f"{LEASES}/{component}")
        holder: str = lease["spec"].get("holderIdentity", "")
        control_planes = context.reachable(context.record.state_replicas)
        names = await asyncio.gather(
            *(context.fleet.shell(name).run("uname -n", "read its name") for name in control_planes)
        )
        hosts = [name for name, own in zip(control_planes, names, strict=True) if holder.startswith(f"{own.strip()}_")]
        if len(hosts) == 1:
            return hosts[0], holder
    return None
