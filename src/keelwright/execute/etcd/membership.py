"""Steps that decide who belongs to etcd. Each looks first whether it is already done."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from keelwright.clients.etcd import EtcdClient, EtcdError
from keelwright.errors import Code, KeelwrightError, UnreachableError
from keelwright.execute.context import AS_LONG_AS_THE_DATA, MOVE_AWAY_FUNCTION, Context, require_identity, require_room
from keelwright.execute.etcd.quiescence import move_etcd_leader_off
from keelwright.execute.host import units
from keelwright.execute.precautions import ROUTE_REMEDY, both_ways, missing_routes
from keelwright.model import paths, steps
from keelwright.model.reports.events import Note
from keelwright.model.shell import put_script
from keelwright.model.state.member_names import host_of, slot_of
from keelwright.model.state.snapshot import Member
from keelwright.render.components.etcd import first_start_environment
from keelwright.render.context import RenderContext

T = TypeVar("T")

SNAPSHOTS_KEPT = 3
SECONDS_WITHOUT_PROGRESS = 60
# etcd's ways of saying "not yet": members must have been connected for 5 s, and a learner must catch up.
_NOT_YET = (
    "unhealthy cluster",
    "in sync with leader",
    "timed out",
    "leader changed",
    "no leader",
    "not enough started",
)


async def allow_empty_start(context: Context, step: steps.AllowEmptyStart) -> None:
    await _license(context, step, first_start_environment(step.members, step.token))


async def forbid_empty_start(context: Context, step: steps.ForbidEmptyStart) -> None:
    script = f"rm -f {slot_of(step.member_name).first_start}; sync {paths.STATE}"
    await context.change(step.host, script, "end etcd's first start")


async def snapshot(context: Context, step: steps.SnapshotEtcd) -> None:
    slot = slot_of(step.member_name)
    script = f"""\
mkdir -p {paths.SNAPSHOTS}
cd {paths.SNAPSHOTS}
rm -f ./*.part
ls -r | tail -n +{SNAPSHOTS_KEPT} | xargs rm -f
{require_room(f"2 * $(stat -c %s {slot.data}/member/snap/db)")}\
pki={paths.PKI}/etcd
timeout 900 {paths.current("etcd")}/etcdctl --endpoints https://127.0.0.1:{slot.client_port} --cacert $pki/ca.crt \\
  --cert $pki/healthcheck-client.crt --key $pki/healthcheck-client.key snapshot save $(date -u +%Y%m%dT%H%M%SZ).db
"""
    try:
        await context.change(step.host, script, "take a snapshot of etcd", timeout=AS_LONG_AS_THE_DATA)
    except KeelwrightError as error:
        if step.required:
            raise
        context.emit(Note(f"The repair goes on without a snapshot. {error.message}"))


async def set_aside(context: Context, step: steps.SetAsideEtcd) -> None:
    slot = slot_of(step.member_name)
    away = f"rm -rf {slot.data}" if step.discard else f'move_away {slot.data} "$(new_place_aside)"'
    script = f"""\
{require_identity(step.host_uid)}{MOVE_AWAY_FUNCTION}\
rm -f {slot.first_start}
systemctl stop {step.component} 2>/dev/null || true
if [ -e {slot.data} ]; then {away}; fi
sync {paths.STATE}
"""
    await context.change(step.host, script, "set etcd's data aside")


async def add_learner(context: Context, step: steps.AddLearner) -> None:
    if missing := await missing_routes(context.fleet, both_ways(step.host, set(map(host_of, step.voters)))):
        raise KeelwrightError(f"{step.host} cannot join etcd: {missing}.", ROUTE_REMEDY, code=Code.JOIN)

    async def add(client: EtcdClient) -> tuple[Member, ...]:
        members = await client.members()
        return (
            members
            if _own(members, step)
            else await client.add_learner(RenderContext(context.record).peer_url(step.member_name))
        )

    members = await _through_a_voter(context, step, add)
    own = _own(members, step)
    listed = [
        (step.member_name if each == own else each.name, f"https://{each.address}:{each.peer_port}") for each in members
    ]
    await _license(context, step, first_start_environment(listed, None))


async def promote(context: Context, step: steps.Promote) -> None:
    async def attempt(client: EtcdClient) -> None:
        member = _own(await client.members(), step)
        if member is None:
            raise UnreachableError(f"{step.host}: {client.host} does not list it as a member.")
        if member.learner:
            await client.promote(member.id)

    await _through_a_voter(context, step, attempt)


async def remove_member(context: Context, step: steps.RemoveMember) -> None:
    async def attempt(client: EtcdClient) -> None:
        if any(member.id == step.member_id for member in await client.members()):
            await client.remove(step.member_id)

    await move_etcd_leader_off(context, step.member_name)
    await _through_a_voter(context, step, attempt)


async def shed_clients(context: Context, step: steps.ShedClients) -> None:
    # An API server keeps watches open on every member that it uses.
    metrics = f"curl -qfsS --noproxy '*' -m 5 http://127.0.0.1:{slot_of(step.member_name).metrics_port}/metrics"
    look = f"{metrics} | grep ^etcd_debugging_mvcc_watch_stream_total"
    if (await context.fleet.shell(step.host).run(look, "count etcd's watchers")).split()[-1] != "0":
        await units.bounce(context, step.host, step.component)


async def _license(context: Context, step: steps.EtcdStep, environment: str) -> None:
    script = put_script(paths.ETCD_STORE, f"{context.record.etcd_token}\n")
    script += put_script(slot_of(step.member_name).first_start, environment)
    await context.change(step.host, script, "prepare etcd's first start")


def _own(members: tuple[Member, ...], step: steps.MemberStep) -> Member | None:
    place = step.address, slot_of(step.member_name).peer_port
    return next((member for member in members if (member.address, member.peer_port) == place), None)


async def _through_a_voter(context: Context, step: steps.MemberStep, act: Callable[[EtcdClient], Awaitable[T]]) -> T:
    """Retries what etcd says is too early, for as long as the member of the step is catching up."""
    deadline, received, turn = time.monotonic() + SECONDS_WITHOUT_PROGRESS, 0, 0
    while True:
        context.lock.require_kept()
        try:
            return await act(await context.fleet.etcd(step.voters[turn % len(step.voters)]))
        except (EtcdError, UnreachableError) as error:
            is_early = not isinstance(error, EtcdError) or any(words in error.output for words in _NOT_YET)
            if isinstance(step, steps.Promote) and (now := await _database_bytes(context, step.member_name)) > received:
                deadline, received = time.monotonic() + SECONDS_WITHOUT_PROGRESS, now
            if not is_early or time.monotonic() > deadline:
                code = Code.FAILED if isinstance(step, steps.RemoveMember) else Code.JOIN
                raise KeelwrightError(f"{step.title} failed. {error.message}", code=code) from error
        turn += 1
        await asyncio.sleep(0.2)


async def _database_bytes(context: Context, member: str) -> int:
    try:
        return (await (await context.fleet.etcd(member)).status()).database_bytes
    except KeelwrightError:
        return 0
