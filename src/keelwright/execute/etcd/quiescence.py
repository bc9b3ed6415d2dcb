"""etcd fails the writes in flight when a member stops or the leader changes. This makes sure there are none."""

import asyncio
import time
from collections.abc import Callable
from contextlib import AsyncExitStack

from keelwright.clients.etcd import EtcdClient
from keelwright.clients.log import tolerating
from keelwright.errors import KeelwrightError
from keelwright.execute.context import Context
from keelwright.execute.peers import status_with_leader
from keelwright.execute.scripts import command, step_script
from keelwright.model.reports.events import Note
from keelwright.model.shell import Dialogue
from keelwright.model.state.member_names import host_of, member_name_at, slot_of
from keelwright.model.state.snapshot import MemberStatus
from keelwright.render.context import RenderContext
from keelwright.render.lifecycle import PID_FUNCTIONS

# Shorter than every health threshold and every client's timeout.
LONGEST_PAUSE = 0.9
# What is left of the pause must be enough for the transfer itself.
_LATEST_TRANSFER = 0.45
_TRIES = 5
# A packet that is dropped for less than this gets through on its second retransmission, 0.6 s on.
_LONGEST_HOLD = 0.55
_LATEST_CUT = 0.2


async def stop_etcd_when_quiet(context: Context, member_name: str) -> None:
    """etcd drops its clients when it stops, so new requests to the API servers are held back for that moment.

    The servers are not paused here: a running server sees its connections close, and sends nothing more on them.
    """
    await move_etcd_leader_off(context, member_name)
    clients = [client for client, _ in (await _voters(context, member_name)).values()]
    slot, port = slot_of(member_name), context.record.spec.kubernetes.api_server.port

    def hold(name: str) -> str:
        return command("hold_requests", context.fleet.hosts[name].address, port, round(_LONGEST_HOLD * 1000))

    for tries_left in reversed(range(_TRIES)):
        async with AsyncExitStack() as stack:
            end = command("end_member", slot.component, slot.client_port)
            member = await _arm_one(context, stack, host_of(member_name), end)
            servers = await _arm(context, stack, hold)
            began = time.monotonic()
            await asyncio.gather(*(_trigger(server, expect_answer=True) for server in servers))
            await asyncio.sleep(0.05)
            is_quiet = not (clients and servers) or await _falls_quiet(clients, began + _LATEST_CUT)
            is_time = is_quiet or not tries_left
            if is_time:
                await _trigger(member, expect_answer=True)
            await asyncio.gather(*(_trigger(server, expect_answer=False) for server in servers))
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
        successor = min(set(voters) - {member}, key=lambda name: (name not in staying, name))
        clients = [client for client, _ in voters.values()]
        async with AsyncExitStack() as stack:
            servers = await _arm(context, stack, lambda _: command("pause_api_server", LONGEST_PAUSE))
            began = time.monotonic()
            await asyncio.gather(*(_trigger(server, expect_answer=True) for server in servers))
            is_quiet = await _falls_quiet(clients, began + _LATEST_TRANSFER)
            if is_quiet or not tries_left:
                await own[0].move_leader(voters[successor][1].member_id)
                await _all_follow(clients, voters[successor][1].member_id, began + LONGEST_PAUSE)
                await asyncio.gather(*(_trigger(server, expect_answer=False) for server in servers))
                seconds = time.monotonic() - began
                context.emit(Note(f"etcd's leadership moved from {member} to {successor} in {seconds:.2f} s."))
                _warn_unless(context, is_quiet, "its leadership moved")
                return
        # The timer of this try must not end the pause of the next.
        await asyncio.sleep(LONGEST_PAUSE)


def _warn_unless(context: Context, is_quiet: bool, what: str) -> None:
    if not is_quiet:
        context.emit(Note(f"etcd was not seen to be quiet in {_TRIES} tries, so writes may have failed as {what}."))


async def _voters(context: Context, member_name: str) -> dict[str, tuple[EtcdClient, MemberStatus]]:
    """The members that answer and have a leader. Learners drop out, since they cannot list the members."""

    async def ask(name: str) -> tuple[EtcdClient, MemberStatus] | None:
        if status := await status_with_leader(context.fleet, name):
            with tolerating(KeelwrightError):
                client = await context.fleet.etcd(name)
                await client.members()
                return client, status
        return None

    # By address, since a host that has lost the role in the file may still be a member.
    own = await ask(member_name)
    host_at = {str(context.record.hosts[name].host.address): name for name in context.reachable(context.record.hosts)}
    listed = [member for member in await own[0].members() if member.address in host_at] if own else []
    names = [name for member in listed if (name := member_name_at(host_at[member.address], member.peer_port))]
    return {name: found for name, found in zip(names, await asyncio.gather(*map(ask, names)), strict=True) if found}


async def _arm_one(context: Context, stack: AsyncExitStack, host: str, call: str) -> Dialogue:
    """Starts a function of quiesce.sh, which then waits for a line."""
    script = PID_FUNCTIONS + step_script("quiesce.sh") + call
    running = context.fleet.shell(host).converse(context.lock.with_token_check(script), "pause the writes to etcd")
    dialogue = await stack.enter_async_context(running)
    await dialogue.read_line()
    return dialogue


async def _arm(context: Context, stack: AsyncExitStack, call_for: Callable[[str], str]) -> list[Dialogue]:
    """Arms every control-plane node, or else none."""
    control_planes = context.reachable(context.record.state_replicas)
    attempts = (_arm_one(context, stack, name, call_for(name)) for name in control_planes)
    armed = await asyncio.gather(*attempts, return_exceptions=True)
    for failure in (each for each in armed if isinstance(each, BaseException)):
        context.emit(Note(f"The API servers cannot be held for a moment, so some writes may fail: {failure}"))
        return []
    return [each for each in armed if not isinstance(each, BaseException)]


async def _trigger(server: Dialogue, *, expect_answer: bool) -> None:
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
