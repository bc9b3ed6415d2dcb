"""Moves leadership away from a component before it stops, or to it so that it can be verified."""

import asyncio
import time

from keelwright.clients.kube import LEASES
from keelwright.clients.log import tolerating
from keelwright.clients.waits import report_wait
from keelwright.errors import Code, KeelwrightError
from keelwright.execute.context import Context, handler
from keelwright.execute.etcd.quiescence import stop_etcd_when_quiet
from keelwright.model import steps
from keelwright.model.services import CONTROLLER_MANAGER, SCHEDULER
from keelwright.model.state.member_names import SLOTS, member_name_of

# Longer than a lease takes to expire, in case it could not be cleared.
_SECONDS_TO_LEAD = 20
_ELECTED = (CONTROLLER_MANAGER, SCHEDULER)


async def give_up_leadership(context: Context, host: str, component: str) -> None:
    """Runs before a component is stopped or restarted. A component that was the leader is left stopped."""
    if component in SLOTS:
        await stop_etcd_when_quiet(context, member_name_of(host, component))
    elif holder := await own_lease(context, host, component):
        await _stop_for_a_while(context, host, component)
        await clear_lease(context, component, holder)


async def own_lease(context: Context, host: str, component: str) -> str | None:
    """The identity under which this host's component holds the lease, if it does."""
    leader = await _leader(context, component) if component in _ELECTED else None
    return leader[1] if leader and leader[0] == host else None


async def clear_lease(context: Context, component: str, holder: str) -> None:
    """Call it only once the holder has exited.

    The controller manager never releases its lease, and the scheduler fails to if it was just renewing it.
    The others would wait 15 s.
    """
    with tolerating(KeelwrightError):
        client, path = await context.any_api_server(), f"{LEASES}/{component}"
        lease = await client.get(path)
        if lease["spec"].get("holderIdentity") == holder:
            await client.replace(path, {**lease, "spec": {**lease["spec"], "holderIdentity": ""}})


@handler
async def take_lead(context: Context, step: steps.TakeLead) -> None:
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


async def _await_a_renewal(context: Context, step: steps.TakeLead) -> None:
    """Every other instance is stopped, so a renewal can only come from this host."""
    deadline, first = time.monotonic() + _SECONDS_TO_LEAD, None
    while time.monotonic() < deadline:
        with tolerating(KeelwrightError):
            spec = (await (await context.any_api_server()).get(f"{LEASES}/{step.component}"))["spec"]
            first = first or spec.get("renewTime")
            if spec.get("holderIdentity") and spec.get("renewTime") != first:
                return
        report_wait(f"{step.component} has not taken its lease yet")
        await asyncio.sleep(0.2)
    raise KeelwrightError(
        f"{step.host}: {step.component} runs, but does not take its lease.",
        f"See `keelwright logs {step.host} {step.component}`.",
        code=Code.VERIFY,
    )


async def _stop_for_a_while(context: Context, host: str, component: str) -> None:
    """The timer is for a run that is killed here. It leaves alone a unit that is no longer to start at boot."""
    restart = f"! systemctl -q is-enabled {component} || systemctl start {component}"
    timer = f"keelwright-start-{component}"
    # The timer of an earlier stop would cancel this one. It may have fired just now, hence the second try.
    script = f"""\
systemctl stop '{timer}-*.timer'
systemd-run --quiet --collect --unit={timer}-$$ --on-active={2 * _SECONDS_TO_LEAD} --timer-property=AccuracySec=1s \\
  /bin/sh -c '{restart}'
systemctl stop {component} || systemctl stop {component}
"""
    await context.change(host, script, f"stop {component}")


async def _leader(context: Context, component: str) -> tuple[str, str] | None:
    """The host and the identity of the lease's holder, unless several hosts have its hostname."""
    with tolerating(KeelwrightError):
        lease = await (await context.any_api_server()).get(f"{LEASES}/{component}")
        holder: str = lease["spec"].get("holderIdentity", "")
        control_planes = context.reachable(context.record.state_replicas)
        shells = map(context.fleet.shell, control_planes)
        names = await asyncio.gather(*(shell.run("uname -n", "read its hostname") for shell in shells))
        hosts = [name for name, own in zip(control_planes, names, strict=True) if holder.startswith(f"{own.strip()}_")]
        if len(hosts) == 1:
            return hosts[0], holder
    return None
