"""Steps that decide who belongs to etcd. Each looks first whether it is already done."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from keelwright.errors import KeelwrightError, UnreachableError
from keelwright.etcd import EtcdClient, EtcdError
from keelwright.execute import units
from keelwright.execute.context import MOVE_AWAY_FUNCTION, Context, require_identity
from keelwright.execute.quiescence import move_etcd_leader_off
from keelwright.model import paths, ports, steps
from keelwright.model.events import Note
from keelwright.model.services import ETCD
from keelwright.model.shell import put_script
from keelwright.model.snapshot import Member
from keelwright.render.etcd import first_start_environment, peer_url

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
    script = put_script(paths.ETCD_FIRST_START, first_start_environment(step.members, step.token))
    await context.change(step.host, script, "prepare etcd's first start")


async def forbid_empty_start(context: Context, step: steps.ForbidEmptyStart) -> None:
    script = f"rm -f {paths.ETCD_FIRST_START}; sync {paths.STATE}"
    await context.change(step.host, script, "end etcd's first start")


async def snapshot(context: Context, step: steps.SnapshotEtcd) -> None:
    script = f"""\
mkdir -p {paths.SNAPSHOTS}
cd {paths.SNAPSHOTS}
rm -f ./*.part
ls -r | tail -n +{SNAPSHOTS_KEPT} | xargs rm -f
# It shares the disk with the member's log.
if [ $(($(stat -f -c '%a * %S' .))) -lt $((2 * $(stat -c %s {paths.ETCD_DATA}/member/snap/db) + 268435456)) ]; then
  echo "too little room is left in {paths.STATE}" >&2; exit 1
fi
pki={paths.PKI}/etcd
timeout 170 {paths.current("etcd")}/etcdctl --endpoints https://127.0.0.1:{ports.ETCD_CLIENT} --cacert $pki/ca.crt \\
  --cert $pki/healthcheck-client.crt --key $pki/healthcheck-client.key snapshot save $(date -u +%Y%m%dT%H%M%SZ).db
"""
    try:
        await context.change(step.host, script, "take a snapshot of etcd")
    except KeelwrightError as error:
        if step.required:
            raise
        context.emit(Note(f"The repair goes on without a snapshot. {error.message}"))


async def set_aside(context: Context, step: steps.SetAsideEtcd) -> None:
    script = f"""\
{require_identity(step.host_uid)}{MOVE_AWAY_FUNCTION}\
rm -f {paths.ETCD_FIRST_START}
systemctl stop {ETCD} 2>/dev/null || true
if [ -e {paths.ETCD_DATA} ]; then
  mkdir -p {paths.SET_ASIDE}
  move_away {paths.ETCD_DATA} "$(mktemp -d {paths.SET_ASIDE}/$(date -u +%Y%m%dT%H%M%SZ)-XXX)"
fi
sync {paths.STATE}
"""
    await context.change(step.host, script, "set etcd's data aside")


async def add_learner(context: Context, step: steps.AddLearner) -> None:
    await _require_routes(context, step)

    async def add(client: EtcdClient) -> tuple[Member, ...]:
        members = await client.members()
        return members if _at(members, step.address) else await client.add_learner(peer_url(step.address))

    members = await _through_a_voter(context, step, add)
    listed = [(step.host if member.address == step.address else member.name, member.address) for member in members]
    script = put_script(paths.ETCD_FIRST_START, first_start_environment(listed, None))
    await context.change(step.host, script, "prepare etcd's first start")


async def promote(context: Context, step: steps.Promote) -> None:
    async def attempt(client: EtcdClient) -> None:
        member = _at(await client.members(), step.address)
        if member is None:
            raise UnreachableError(f"{step.host}: {client.host} does not list it as a member.")
        if member.learner:
            await client.promote(member.id)

    await _through_a_voter(context, step, attempt)


async def remove_member(context: Context, step: steps.RemoveMember) -> None:
    async def attempt(client: EtcdClient) -> None:
        if any(member.id == step.member_id for member in await client.members()):
            await client.remove(step.member_id)

    await move_etcd_leader_off(context, step.host)
    await _through_a_voter(context, step, attempt)


async def shed_clients(context: Context, step: steps.ShedClients) -> None:
    # An API server keeps watches open on every member that it uses.
    metrics = f"curl -qfsS --noproxy '*' -m 5 http://127.0.0.1:{ports.ETCD_METRICS}/metrics"
    look = f"{metrics} | grep ^etcd_debugging_mvcc_watch_stream_total"
    if (await context.fleet.shell(step.host).run(look, "count etcd's watchers")).split()[-1] != "0":
        await units.bounce(context, step.host, ETCD)


def _at(members: tuple[Member, ...], address: str) -> Member | None:
    return next((member for member in members if member.address == address), None)


async def _require_routes(context: Context, step: steps.AddLearner) -> None:
    fleet = context.fleet

    async def check(source: str, target: str) -> None:
        address = str(fleet.hosts[target].address)
        if await fleet.shell(source).dial(address, ports.ETCD_PEER, patience=5) == "silent":
            raise KeelwrightError(
                f"{step.host} cannot join etcd: {source} does not reach {target} at {address}:{ports.ETCD_PEER}.",
                "Check the addresses in the file, the routes and the firewalls.",
                code="join",
            )

    await asyncio.gather(*(check(*way) for voter in step.voters for way in ((voter, step.host), (step.host, voter))))


async def _through_a_voter(context: Context, step: steps.MemberStep, act: Callable[[EtcdClient], Awaitable[T]]) -> T:
    """Retries what etcd says is too early, for as long as the member of the step is catching up."""
    deadline, received, turn = time.monotonic() + SECONDS_WITHOUT_PROGRESS, 0, 0
    while True:
        context.lock.require_kept()
        try:
            return await act(await context.fleet.etcd(step.voters[turn % len(step.voters)]))
        except (EtcdError, UnreachableError) as error:
            is_early = not isinstance(error, EtcdError) or any(words in error.said for words in _NOT_YET)
            if isinstance(step, steps.Promote) and (now := await _database_bytes(context, step.host)) > received:
                deadline, received = time.monotonic() + SECONDS_WITHOUT_PROGRESS, now
            if not is_early or time.monotonic() > deadline:
                code = "failed" if isinstance(step, steps.RemoveMember) else "join"
                raise KeelwrightError(f"{step.title} failed. {error.message}", code=code) from error
        turn += 1
        await asyncio.sleep(0.2)


async def _database_bytes(context: Context, host: str) -> int:
    try:
        return (await (await context.fleet.etcd(host)).status()).database_bytes
    except KeelwrightError:
        return 0
