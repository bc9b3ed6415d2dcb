"""The credentials that hosts take along when they leave the cluster or its control plane."""

from collections.abc import Collection, Iterator

from keelwright.model.state.record import Enrolled, Record, Uncleared
from keelwright.model.state.snapshot import Snapshot
from keelwright.model.steps.keys import EraseKeys


def with_former_hosts(before: Record, after: Record, unreachable: Collection[str]) -> Record:
    """`after` is `before` without the hosts and the roles that the file has dropped."""
    journal = after.journal
    gone = {name: each for name, each in before.hosts.items() if name not in after.hosts}
    holders = {each.host.name: each for each in journal.keys_to_erase}
    holders |= {name: before.hosts[name] for name in before.state_replicas if name not in after.state_replicas}
    holders |= {name: each for name, each in gone.items() if each.host.is_control_plane}
    # An etcd host's certificates open all the data. Any other provider deletes the machine with its disk.
    is_ssh = after.spec.provider.type == "ssh"
    uncleared = [
        Uncleared(name=name, was_worker=not (name in holders or before.hosts[name].host.is_etcd))
        for name in unreachable
        if is_ssh
    ]
    erasable = [each for name, each in holders.items() if name not in gone or (is_ssh and name not in unreachable)]
    changes = {
        "keys_to_erase": tuple(erasable),
        "uncleared": (*journal.uncleared, *uncleared),
        "removed_nodes": tuple(sorted({*journal.removed_nodes, *gone})),
    }
    return after.model_copy(update={"journal": journal.model_copy(update=changes)})


def erasing_steps(record: Record, snapshot: Snapshot) -> Iterator[EraseKeys]:
    """They follow the verification, because until then the copies are needed for going back."""
    for each in record.journal.keys_to_erase:
        name = each.host.name
        if not (_is_control_plane_again(record, each) or _must_wait(record, snapshot, each)):
            reason = "the cluster works without it, so its copies of the keys and its unencrypted backups go"
            yield EraseKeys(host=name, reason=reason, former=each, has_left=name not in record.hosts)


def after_erasing(record: Record, snapshot: Snapshot) -> Record:
    journal, erased = record.journal, {step.host for step in erasing_steps(record, snapshot)}
    changes: dict[str, object] = {
        "keys_to_erase": tuple(each for each in journal.keys_to_erase if _must_wait(record, snapshot, each))
    }
    if journal.backup and journal.backup.removeprefix("host://").partition("/")[0] in erased:
        changes["backup"] = None
    return record.model_copy(update={"journal": journal.model_copy(update=changes)})


def _is_control_plane_again(record: Record, former: Enrolled) -> bool:
    return former.host.name in record.state_replicas


def _must_wait(record: Record, snapshot: Snapshot, former: Enrolled) -> bool:
    return former.host.name in record.hosts and snapshot.is_unreachable(former.host.name)
