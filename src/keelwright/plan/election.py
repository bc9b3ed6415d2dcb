"""Which of the hosts' copies of the record counts."""

from collections.abc import Mapping

from keelwright.errors import Code, RefusedError
from keelwright.model.state.record import Sealed


def newest_record(copies: Mapping[str, Sealed]) -> Sealed | None:
    """The highest generation, provided that every other copy is an ancestor or an abandoned write."""
    if not copies:
        return None
    leader = max(sorted(copies), key=lambda name: (copies[name].record.generation, copies[name].record.lock_token))
    newest = copies[leader]
    for name, copy in sorted(copies.items()):
        if copy.record.cluster_uid != newest.record.cluster_uid:
            raise RefusedError(
                f"{name} and {leader} belong to two different clusters.",
                "Check the addresses in the cluster file.",
                code=Code.TWO_CLUSTERS,
            )
        if not _is_behind(copy, newest):
            raise RefusedError(
                f"The record has forked: generation {copy.record.generation} on {name} does not lead to "
                f"generation {newest.record.generation} on {leader}.",
                "Find out which history is the true one, and blank the state disks that hold the other.",
                code=Code.RECORD_FORK,
            )
    return newest


def _is_behind(copy: Sealed, newest: Sealed) -> bool:
    ancestors = newest.record.ancestors
    if copy.checksum == newest.checksum or copy.checksum in ancestors:
        return True
    if newest.record.generation - copy.record.generation > len(ancestors):
        # It is older than the list of ancestors reaches.
        return copy.record.lock_token <= newest.record.lock_token
    if copy.record.lock_token >= newest.record.lock_token:
        return False
    if newest.record.generation - copy.record.generation == len(ancestors):
        return True
    # A killed run left this on a minority. A later run, which could not see it, wrote its own successor.
    return bool(copy.record.ancestors) and copy.record.ancestors[0] in ancestors
