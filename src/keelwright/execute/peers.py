"""Whether enough other hosts serve a component for one to stop."""

import asyncio
from collections.abc import Sequence

from keelwright.errors import KeelwrightError
from keelwright.fleet import Fleet
from keelwright.model.steps import MembersHaveLeader, PeersReady


async def missing_peers(fleet: Fleet, guard: PeersReady) -> str | None:
    """The peers that are not ready, as text for a message, or None if enough are ready."""
    ready = await asyncio.gather(*(fleet.is_ready(peer, guard.component) for peer in guard.peers))
    return _missing(guard.peers, ready, guard.needed)


async def leaderless_members(fleet: Fleet, guard: MembersHaveLeader) -> str | None:
    """The members that do not answer or have no leader, or None if enough have one."""

    async def has_leader(member: str) -> bool:
        try:
            return (await (await fleet.etcd(member)).status()).leader_id is not None
        except KeelwrightError:
            return False

    return _missing(guard.members, await asyncio.gather(*map(has_leader, guard.members)), guard.needed)


def _missing(peers: Sequence[str], ready: Sequence[bool], needed: int) -> str | None:
    if sum(ready) >= needed:
        return None
    return ", ".join(peer for peer, is_ready in zip(peers, ready, strict=True) if not is_ready)
