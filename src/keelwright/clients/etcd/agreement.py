"""Whether the members of one cluster hold the same data."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Mapping
from itertools import combinations
from typing import TypeVar

from keelwright.clients.etcd.client import OWN_PREFIX, EtcdClient, EtcdError, encoded
from keelwright.clients.log import log_handled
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

T = TypeVar("T")
Digest = tuple[int, int]


def can_hash(status: MemberStatus) -> bool:
    return Version.parse(status.version.partition("-")[0]) >= _GATEWAY_HASHES_FROM


async def compare(clients: Mapping[str, EtcdClient], errors: dict[str, str] | None = None) -> Evidence:
    """A difference counts only if two rounds in a row show it, since a member may be rebuilt on it.

    `errors` is filled with the reason for each member that could not be asked in the last round.
    """
    errors = {} if errors is None else errors
    before = await _round(clients, errors)
    for _ in range(_ROUNDS - 1):
        if len(before.agreeing) == len(clients):
            return before
        now = await _round(clients, errors)
        if now == before:
            return now
        earlier, before = before, now
    return Evidence(before.agreeing, before.differences & earlier.differences)


async def _round(clients: Mapping[str, EtcdClient], errors: dict[str, str]) -> Evidence:
    async def ask(member: str, question: Awaitable[T]) -> T | None:
        try:
            return await question
        except KeelwrightError as error:
            log_handled(error)
            errors[member] = error.message
            return None

    errors.clear()
    answers = await asyncio.gather(*(ask(member, client.status()) for member, client in clients.items()))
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
    found = await asyncio.gather(*(ask(each, _digest(clients[each], revision, by_hash=by_hash)) for each in statuses))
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


async def _digest(client: EtcdClient, revision: int, *, by_hash: bool) -> Digest:
    ask = client.hash_at if by_hash else client.count_at
    try:
        return await ask(revision)
    except EtcdError as error:
        if _FUTURE not in error.output:
            raise
    # A linearizable read returns once the member has applied all that was committed before it.
    caught_up = await client.call("kv/range", {"key": encoded(OWN_PREFIX)}, timeout=3)
    return await ask(revision) if int(caught_up["header"]["revision"]) >= revision else _BEHIND
