"""Hosts that come back after the cluster has gone on without them."""

from keelwright.model.state.record import Record
from keelwright.model.state.snapshot import HostState, Snapshot
from keelwright.model.steps import DeleteNode, EndPods, ResetNode, Step
from keelwright.model.steps.etcd import Quarantine
from keelwright.model.steps.keys import EraseKeys
from keelwright.plan.phases import state_writes
from keelwright.plan.recording import state_replicas_for, with_journal
from keelwright.plan.sequence import in_turn, one_at_a_time


def quarantine(name: str, state: HostState, reason: str, *, outage: bool = False) -> Quarantine:
    return Quarantine(host=name, reason=reason, host_uid=state.uid, outage=outage)


def returned(record: Record, snapshot: Snapshot) -> list[str]:
    """The fenced hosts that answer again, and those of the file whose machines are gone and can be created again."""
    in_file = {host.name for host in record.spec.hosts}
    return [
        name
        for name in sorted(record.fenced)
        if name in snapshot.hosts
        or (name in in_file and name in snapshot.unobserved and snapshot.unobserved[name].absent)
    ]


def readmission(record: Record, desired: Record, snapshot: Snapshot) -> list[Step]:
    """A host that the file wants is quarantined, and may then join like a blank one. Any other is reset."""
    names, wanted = returned(record, snapshot), {host.name for host in desired.spec.hosts}
    reason = "it has come back, and the cluster has gone on without it"
    states = {name: snapshot.hosts[name] for name in names if name in snapshot.hosts}
    steps: list[Step] = [quarantine(name, state, reason) for name, state in states.items()]
    # Until then the API may be that of the old etcd cluster.
    quarantined = [step.key for step in steps]
    for name in sorted(states.keys() - wanted - record.hosts.keys()):
        # Its kubelet may have registered it again. Once the host is blank, no later run would look for that Node.
        node = [EndPods(host=name, reason=reason), DeleteNode(host=name, reason=reason)] if snapshot.kube else []
        clearing = [*node, ResetNode(host=name, reason=reason, host_uid=states[name].uid)]
        if states[name].record or states[name].record_damaged:
            former = next(each for each in record.journal.fenced if each.host.name == name)
            clearing.append(EraseKeys(host=name, reason=reason, former=former, has_left=True))
        steps += [step.waiting_for(quarantined) for step in one_at_a_time(clearing)]
    after = with_journal(record, fenced=tuple(each for each in record.journal.fenced if each.host.name not in names))
    after = after.model_copy(update={"state_replicas": state_replicas_for(after, after.state_replicas)})
    lifting = state_writes.write(snapshot, after, f"{', '.join(names)} can do no harm any more", "readmitted")
    # One that has no machine yet gets its copy when it has.
    lifting = lifting.held_by(name for name in lifting.holders if name in snapshot.hosts)
    return in_turn(state_writes.copies(snapshot, record), steps, [lifting])
