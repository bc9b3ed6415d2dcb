"""Refuses a file that would bring in settings with which a cluster cannot work."""

from keelwright.errors import Code, RefusedError
from keelwright.model.conflicts import Conflict, conflicts
from keelwright.model.spec.cluster import ClusterSpec
from keelwright.model.state.snapshot import Snapshot


def require_no_new_conflict(spec: ClusterSpec, snapshot: Snapshot) -> None:
    """One that the cluster already has, or had under kubeadm, must not hold up a repair or any other change."""
    found = conflicts(spec)
    if not found or (spec.takeover and not snapshot.record):
        return
    record = snapshot.record.record if snapshot.record else None
    earlier = filter(None, (record.spec, record.journal.previous) if record else ())
    known = {_kind(each) for recorded in earlier for each in conflicts(recorded)}
    for each in found:
        if _kind(each) not in known:
            field = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in each.at)
            raise RefusedError(f"{field[1:]}: {each.message}", each.remedy, code=Code.CANNOT_WORK)


def _kind(conflict: Conflict) -> tuple[object, ...]:
    """The order of the hosts and the pools means nothing."""
    return conflict.at[-1], conflict.remedy, *(conflict.at[:2] if conflict.at[0] == "kubernetes" else ())
