"""Whether enough other hosts serve a component for one to stop."""

import asyncio
from collections.abc import Sequence

from keelwright.clients.log import tolerating
from keelwright.errors import KeelwrightError
from keelwright.fleet import Fleet
from keelwright.model.state.snapshot import MemberStatus
from keelwright.model.steps import MembersHaveLeader, PeersReady


async def missing_peers(fleet: Fleet, guard: PeersReady) -> str | None:
    """The peers that are not ready, as text for a message, or None if enough are ready."""
    ready = await asyncio.gather(*(fleet.is_ready(peer, guard.component) for peer in guard.peers))
    return _missing(guard.peers, ready, guard.needed)


async def leaderless_members(fleet: Fleet, guard: MembersHaveLeader) -> str | None:
    """The members that do not answer or have no leader, or None if enough have one."""
    statuses = await asyncio.gather(*(status_with_leader(fleet, member) for member in guard.members))
    return _missing(guard.members, [status is not None for status in statuses], guard.needed)


async def status_with_leader(fleet: Fleet, member: str) -> MemberStatus | None:
    """The member's status, or None if it does not answer or has no leader."""
    with tolerating(KeelwrightError):
        status = await (await fleet.etcd(member)).status()
        return status if status.leader_id else None
    return None


def _missing(peers: Sequence[str], ready: Sequence[bool], needed: int) -> str | None:
    if sum(ready) >= needed:
        return None
    return ", ".join(peer for peer, is_ready in zip(peers, ready, strict=True) if not is_ready)
