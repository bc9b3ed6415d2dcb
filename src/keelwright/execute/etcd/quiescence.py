"""The two moments at which etcd fails the writes in flight, and how there come to be none."""

import asyncio
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress

from keelwright.clients.etcd import EtcdClient
from keelwright.errors import KeelwrightError
from keelwright.execute.context import Context
from keelwright.model.reports.events import Note
from keelwright.model.services import API_SERVER
from keelwright.model.shell import Dialogue
from keelwright.model.state.member_names import Slot, host_of, member_name_at, slot_of
from keelwright.model.state.snapshot import MemberStatus
from keelwright.render.context import RenderContext
from keelwright.render.lifecycle import PID_FUNCTIONS

# Below every health threshold and every client's patience.
LONGEST_PAUSE = 0.9
# What is left of the pause must be enough for the transfer itself.
_LATEST_TRANSFER = 0.45
_TRIES = 5
# A packet that is dropped for less than this gets through on its second retransmission, 0.6 s on.
_LONGEST_HOLD = 0.55
_LATEST_CUT = 0.2

# The server goes on when we say so, when our connection ends, or when the timer fires: whichever is first.
_PAUSE = f"""\
{PID_FUNCTIONS}server=$(pid_of {API_SERVER})
command -v setsid >/dev/null
echo armed
read -r _
if [ "$server" != 0 ]; then
  trap 'kill -CONT $server' EXIT
  setsid sh -c "sleep {LONGEST_PAUSE}; kill -CONT $server" </dev/null >/dev/null 2>&1 9>&- &
  kill -STOP $server 2>/dev/null || true
fi
echo paused
read -r _
"""


def _hold_script(address: str, port: int) -> str:
    """Drops the requests that arrive, and TCP sends them again. The kernel ends the hold if we do not."""
    table = "ip keelwright_hold"
    return f"""\
trap 'nft delete table {table}' EXIT
nft -f - <<'RULES'
table {table} {{
  set ports {{ type inet_service; flags timeout; }}
  chain input {{ type filter hook input priority -10; ip daddr {address} tcp dport @ports tcp flags psh drop; }}
}}
RULES
echo armed
read -r _
nft add element {table} ports '{{ {port} timeout {_LONGEST_HOLD * 1000:.0f}ms }}'
echo holding
timeout 5 head -n 1
"""


def _cut_script(slot: Slot) -> str:
    """systemd starts it again a second later, unless the step that follows has said otherwise."""
    return f"""\
{PID_FUNCTIONS}member=$(pid_of {slot.component})
echo armed
read -r _
[ "$member" = 0 ] || kill -TERM $member 2>/dev/null || true
for _ in 1 2 3 4 5 6 7 8 9 10; do
  [ -n "$(ss -Htn state established '( sport = :{slot.client_port} )')" ] || break
  sleep 0.01
done
echo cut
"""


async def stop_etcd_unnoticed(context: Context, member_name: str) -> None:
    """etcd drops its clients when it stops, so new requests are kept from the API servers for that moment.

    They are not paused here: a running server sees its connections close, and sends nothing more on them.
    """
    await move_etcd_leader_off(context, member_name)
    clients = [client for client, _ in (await _voters(context, member_name)).values()]
    port = context.record.spec.kubernetes.api_server.port
    for tries_left in reversed(range(_TRIES)):
        async with AsyncExitStack() as stack:
            member = await _arm_one(context, stack, host_of(member_name), _cut_script(slot_of(member_name)))
            servers = await _arm(
                context, stack, lambda name: _hold_script(str(context.fleet.hosts[name].address), port)
            )
            began = time.monotonic()
            await asyncio.gather(*(_say(server, expect_answer=True) for server in servers))
            await asyncio.sleep(0.05)
            is_quiet = not (clients and servers) or await _falls_quiet(clients, began + _LATEST_CUT)
            is_time = is_quiet or not tries_left
            if is_time:
                await _say(member, expect_answer=True)
            await asyncio.gather(*(_say(server, expect_answer=False) for server in servers))
            if is_time:
                await member.finish()
                _warn_unless(context, is_quiet, f"{member_name} was stopped")
                return
        # What was held back arrives now, and must be through before the next try.
        await asyncio.sleep(2 * _LONGEST_HOLD)


async def move_etcd_leader_off(context: Context, member: str) -> None:
    """etcd drops the writes that arrive during a transfer, so the API servers are paused for that moment."""
    for tries_left in reversed(range(_TRIES)):
        voters = await _voters(context, member)
        own = voters.get(member)
        if own is None or own[1].leader_id != own[1].member_id or len(voters) == 1:
            return
        staying = RenderContext(context.record).member_names
        heir = min(set(voters) - {member}, key=lambda name: (name not in staying, name))
        clients = [client for client, _ in voters.values()]
        async with AsyncExitStack() as stack:
            servers = await _arm(context, stack, lambda _: _PAUSE)
            began = time.monotonic()
            await asyncio.gather(*(_say(server, expect_answer=True) for server in servers))
            is_quiet = await _falls_quiet(clients, began + _LATEST_TRANSFER)
            if is_quiet or not tries_left:
                await own[0].move_leader(voters[heir][1].member_id)
                await _all_follow(clients, voters[heir][1].member_id, began + LONGEST_PAUSE)
                await asyncio.gather(*(_say(server, expect_answer=False) for server in servers))
                context.emit(
                    Note(f"etcd's leadership moved from {member} to {heir} in {time.monotonic() - began:.2f} s.")
                )
                _warn_unless(context, is_quiet, "its leadership moved")
                return
        # The timer of this try must not end the pause of the next.
        await asyncio.sleep(LONGEST_PAUSE)


def _warn_unless(context: Context, is_quiet: bool, what: str) -> None:
    if not is_quiet:
        context.emit(Note(f"etcd was not seen to be quiet in {_TRIES} tries, so writes may have failed as {what}."))


async def _voters(context: Context, member_name: str) -> dict[str, tuple[EtcdClient, MemberStatus]]:
    """Those that answer and have a leader. A learner cannot list the members."""

    async def ask(name: str) -> tuple[EtcdClient, MemberStatus] | None:
        with suppress(KeelwrightError):
            client = await context.fleet.etcd(name)
            status, _ = await client.status(), await client.members()
            return (client, status) if status.leader_id else None
        return None

    # By address, since a host that has lost the role in the file may still be a member.
    own = await ask(member_name)
    host_at = {str(context.record.hosts[name].host.address): name for name in context.reachable(context.record.hosts)}
    listed = [member for member in await own[0].members() if member.address in host_at] if own else []
    names = [name for member in listed if (name := member_name_at(host_at[member.address], member.peer_port))]
    return {name: found for name, found in zip(names, await asyncio.gather(*map(ask, names)), strict=True) if found}


async def _arm_one(context: Context, stack: AsyncExitStack, host: str, script: str) -> Dialogue:
    """The script is left waiting for a line, so that it acts within a round trip."""
    running = context.fleet.shell(host).converse(context.lock.fenced(script), "move etcd out of the way")
    dialogue = await stack.enter_async_context(running)
    await dialogue.read_line()
    return dialogue


async def _arm(context: Context, stack: AsyncExitStack, script_for: Callable[[str], str]) -> list[Dialogue]:
    """On every master, or else on none."""
    control_planes = context.reachable(context.record.state_replicas)
    attempts = (_arm_one(context, stack, name, script_for(name)) for name in control_planes)
    armed = await asyncio.gather(*attempts, return_exceptions=True)
    for failure in (each for each in armed if isinstance(each, BaseException)):
        context.emit(Note(f"The API servers cannot be held for a moment, so some writes may fail: {failure}"))
        return []
    return [each for each in armed if not isinstance(each, BaseException)]


async def _say(server: Dialogue, *, expect_answer: bool) -> None:
    await server.send(b"\n")
    if expect_answer:
        await server.read_line()


async def _falls_quiet(clients: list[EtcdClient], deadline: float) -> bool:
    """Whether every member has applied the same log, twice in a row: then no write is in flight."""
    last: set[int] = set()
    while time.monotonic() < deadline:
        await asyncio.sleep(0.02)
        try:
            statuses = await asyncio.gather(*(client.status() for client in clients))
        except KeelwrightError:
            return False
        indexes = {index for status in statuses for index in (status.log_index, status.applied_index)}
        if len(indexes) == 1 and indexes == last:
            return time.monotonic() < deadline
        last = indexes
    return False


async def _all_follow(clients: list[EtcdClient], leader_id: str, deadline: float) -> None:
    while time.monotonic() < deadline:
        if all(each.leader_id == leader_id for each in await asyncio.gather(*(c.status() for c in clients))):
            return
