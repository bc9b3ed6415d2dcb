"""Whether the members of one cluster hold the same data."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping
from itertools import combinations

from keelwright.clients.etcd.client import OWN_PREFIX, EtcdClient, EtcdError, encoded
from keelwright.errors import KeelwrightError
from keelwright.model.catalog.versions import Version
from keelwright.model.state.etcd_damage import Evidence
from keelwright.model.state.snapshot import MemberStatus

# Before it, the JSON gateway has no route for the hash of a revision.
_GATEWAY_HASHES_FROM = (3, 5, 10)
_FUTURE = "required revision is a future revision"
# Stands for the hash of a member that has applied the whole log, and has not come to the revision that others have.
_BEHIND = (-1, -1)
_ROUNDS = 3

Digest = tuple[int, int]


def can_hash(status: MemberStatus) -> bool:
    return Version.parse(status.version.partition("-")[0]) >= _GATEWAY_HASHES_FROM


async def compare(clients: Mapping[str, EtcdClient]) -> Evidence:
    """A difference counts only if two rounds in a row show it, since a member may be rebuilt on it."""
    before = await _round(clients)
    for _ in range(_ROUNDS - 1):
        if len(before.agreeing) == len(clients):
            return before
        now = await _round(clients)
        if now == before:
            return now
        earlier, before = before, now
    return Evidence(before.agreeing, before.differences & earlier.differences)


async def _round(clients: Mapping[str, EtcdClient]) -> Evidence:
    answers = await asyncio.gather(*map(_status, clients.values()))
    statuses = {
        member: status for member, status in zip(clients, answers, strict=True) if status and not status.learner
    }
    if len({status.cluster_id for status in statuses.values()}) != 1:
        return Evidence()
    revisions = sorted(status.revision for status in statuses.values())
    # With a leader, those that lag catch up. The lowest may be a damaged member's, and compacted on the others.
    is_led = all(status.leader_id for status in statuses.values())
    revision = revisions[(len(revisions) - 1) // 2 if is_led else 0]
    by_hash = all(map(can_hash, statuses.values()))
    found = await asyncio.gather(*(_digest(clients[member], revision, by_hash=by_hash) for member in statuses))
    digests = {member: digest for member, digest in zip(statuses, found, strict=True) if digest}
    groups: dict[Digest, list[str]] = defaultdict(list)
    for member, digest in digests.items():
        if digest != _BEHIND:
            groups[digest].append(member)
    pairs = (pair for pair in combinations(digests, 2) if _differ(digests[pair[0]], digests[pair[1]]))
    largest: list[str] = max(groups.values(), key=len, default=[])
    return Evidence(frozenset(largest), frozenset(map(frozenset, pairs)))


def _differ(one: Digest, other: Digest) -> bool:
    """The hashes of histories that are compacted to different revisions say nothing about each other."""
    return one != other and (one[0] == other[0] or _BEHIND in (one, other))


async def _status(client: EtcdClient) -> MemberStatus | None:
    try:
        return await client.status()
    except KeelwrightError:
        return None


async def _digest(client: EtcdClient, revision: int, *, by_hash: bool) -> Digest | None:
    ask = client.hash_at if by_hash else client.count_at
    try:
        try:
            return await ask(revision)
        except EtcdError as error:
            if _FUTURE not in error.output:
                raise
        # A linearizable read returns once the member has applied all that was committed before it.
        caught_up = await client.call("kv/range", {"key": encoded(OWN_PREFIX)}, timeout=3)
        return await ask(revision) if int(caught_up["header"]["revision"]) >= revision else _BEHIND
    except KeelwrightError:
        return None
