"""etcd's members as a report."""

from keelwright.model.reports import results
from keelwright.model.state.snapshot import Snapshot


def etcd_status(snapshot: Snapshot) -> results.EtcdStatus:
    statuses = {status.member_id: status for status in snapshot.etcd.statuses.values()}
    record = snapshot.record.record if snapshot.record else None
    ours = record.hosts.values() if record and not record.spec.etcd.external else ()
    host_at = {str(each.host.address): each.host.name for each in ours}
    suspects = {*snapshot.etcd.damaged, *snapshot.etcd.undecided}
    unsound = {status.member_id for member_name, status in snapshot.etcd.statuses.items() if member_name in suspects}
    members = []
    for member in snapshot.etcd.members or ():
        own = statuses.get(member.id)
        members.append(
            results.MemberReport(
                id=member.id,
                name=member.name,
                host=host_at.get(member.address),
                leader=any(status.leader_id == member.id for status in ([own] if own else statuses.values())),
                learner=member.learner,
                healthy=own is not None and own.leader_id is not None and member.id not in unsound,
                version=own.version if own else None,
                database_bytes=own.database_bytes if own else None,
            )
        )
    alarms = tuple(snapshot.etcd.alarms)
    return results.EtcdStatus(
        cluster_id=min((each.cluster_id for each in statuses.values()), default=None),
        members=tuple(members),
        healthy=bool(members) and not alarms and all(member.healthy and not member.learner for member in members),
        alarms=alarms,
        errors=tuple(sorted(snapshot.etcd.errors.values())),
    )
