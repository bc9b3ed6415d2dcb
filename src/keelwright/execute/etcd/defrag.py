"""The steps of `etcd defrag`."""

import asyncio

import stamina

from keelwright.clients.etcd import EtcdClient, EtcdError
from keelwright.errors import KeelwrightError
from keelwright.execute.context import Context, require_room
from keelwright.execute.etcd.quiescence import move_etcd_leader_off
from keelwright.model.state.snapshot import MemberStatus
from keelwright.model.steps import etcd as steps

# A member that is further behind may be sent a snapshot, and defragmenting meanwhile can damage its data.
_LARGEST_LAG = 1000
_DEFAULT_QUOTA = 2 << 30
_MOST_LIVE_DATA = 0.6


async def compact(context: Context, step: steps.Compact) -> None:
    client = await context.fleet.etcd(step.seat)
    await client.compact((await client.status()).revision)


async def defragment(context: Context, step: steps.Defragment) -> None:
    await _await_all_caught_up(context, step.members)
    client = await context.fleet.etcd(step.seat)
    # It writes a copy beside its file, and etcd 3.5 crashes if that fails.
    await context.change(step.host, require_room(str((await client.status()).used_bytes)), "defragment etcd")
    await move_etcd_leader_off(context, step.seat)
    await client.defragment()


async def clear_alarm(context: Context, step: steps.ClearAlarm) -> None:
    written = (context.record.spec.etcd.extra_args.get("quota-backend-bytes") or ("0",))[-1]
    quota = (int(written) if written.isdigit() else 0) or _DEFAULT_QUOTA
    largest = max(status.database_bytes for status in await _statuses(context, step.members))
    client = await context.fleet.etcd(step.seat)
    takes_writes = largest < quota and await _is_disarmed(client)
    # etcd's file grows in large steps, so the alarm comes well before the data has reached the quota.
    if not takes_writes or largest > quota * _MOST_LIVE_DATA:
        raise KeelwrightError(
            f"Defragmenting cannot help: etcd's live data takes {largest >> 20} MiB of a quota of {quota >> 20} MiB. "
            + ("The alarm is cleared, and will soon be back." if takes_writes else "The alarm stays."),
            "Raise `quota-backend-bytes` in etcd.extraArgs and apply that, or delete keys. Then run this again.",
            code="no-space",
        )


async def _is_disarmed(client: EtcdClient) -> bool:
    await client.disarm_alarms()
    try:
        await client.try_write()
    except EtcdError as error:
        if "space exceeded" not in error.said:
            raise
        return False
    return True


@stamina.retry(on=KeelwrightError, attempts=None, timeout=60, wait_max=1, wait_jitter=0.1)
async def _await_all_caught_up(context: Context, seats: tuple[str, ...]) -> None:
    statuses = await _statuses(context, seats)
    newest = max(status.log_index for status in statuses)
    for seat, status in zip(seats, statuses, strict=True):
        if status.learner or not status.leader_id or newest - status.applied_index > _LARGEST_LAG:
            raise KeelwrightError(f"{seat} is still catching up.", "Run this again later.", code="catching-up")


async def _statuses(context: Context, seats: tuple[str, ...]) -> list[MemberStatus]:
    return await asyncio.gather(*[(await context.fleet.etcd(seat)).status() for seat in seats])
