"""The steps that put the record on the hosts."""

from keelwright.model.state.record import Record
from keelwright.model.state.snapshot import Snapshot
from keelwright.model.steps import CopyRecord, Step, WriteRecord


def write(snapshot: Snapshot, record: Record, reason: str, label: str = "") -> WriteRecord:
    return WriteRecord(reason=reason, record=record, holders=_holders(snapshot, record), label=label)


def copies(snapshot: Snapshot, desired: Record) -> list[Step]:
    """The newest copy may be on a minority, and nothing may be built on it until it is on a majority."""
    sealed = snapshot.record
    if sealed is None:
        return []
    lagging = (
        name
        for name in _holders(snapshot, desired.model_copy(update={"state_replicas": sealed.record.state_replicas}))
        if name not in snapshot.hosts
        or (copy := snapshot.hosts[name].record) is None
        or copy.checksum != sealed.checksum
    )
    return [CopyRecord(host=name, reason="its copy of the record is missing or old") for name in lagging]


def _holders(snapshot: Snapshot, record: Record) -> tuple[str, ...]:
    """A departing control-plane node that has been reset is not given the keys again."""
    in_file = {host.name for host in record.spec.hosts}

    def takes_a_copy(name: str) -> bool:
        if name in snapshot.hosts:
            return name in in_file or snapshot.hosts[name].record is not None
        return name in in_file and name in snapshot.unobserved and snapshot.unobserved[name].absent

    return tuple(filter(takes_a_copy, record.state_replicas))
