"""Finds out what an etcd member's status does not show: whether its data is intact, and how old it is."""

import asyncio
import base64
import time
from dataclasses import replace
from datetime import datetime
from weakref import WeakKeyDictionary

from keelwright.clients.etcd.agreement import compare
from keelwright.clients.etcd.client import encoded
from keelwright.clients.etcd.failed_starts import why_it_fails
from keelwright.clients.etcd.last_write import lease_key, renewed_at
from keelwright.clients.log import tolerating
from keelwright.errors import KeelwrightError
from keelwright.fleet import Fleet
from keelwright.model.state.etcd_damage import Evidence
from keelwright.model.state.member_names import host_of, member_name_at, member_name_of, slot_of
from keelwright.model.state.record import Record
from keelwright.model.state.snapshot import EtcdState, Snapshot
from keelwright.render.context import RenderContext

# A hash reads the whole database and holds up the member's commits, and a run observes many times a minute.
_SECONDS_AN_AGREEMENT_HOLDS = 60
# By run: the ids of the members that last agreed, and when.
_agreements: WeakKeyDictionary[Fleet, tuple[frozenset[str], float]] = WeakKeyDictionary()


async def with_evidence(fleet: Fleet, snapshot: Snapshot) -> Snapshot:
    if snapshot.record is None or snapshot.record.record.spec.etcd.external:
        return snapshot
    record, etcd = snapshot.record.record, snapshot.etcd
    evidence = await _compared(fleet, etcd)
    member_names, differences, unreadable = _names_by_peer_url(record, etcd), set(evidence.differences), {}

    async def read_log(member: str) -> None:
        with tolerating(KeelwrightError):
            failure = await why_it_fails(fleet.shell(host_of(member)), slot_of(member))
            differences.update(
                frozenset((member, member_names[each])) for each in failure.differs_from & member_names.keys()
            )
            if failure.unreadable:
                unreadable[member] = failure.unreadable

    ours = {name: state for name, state in snapshot.hosts.items() if state.is_of_etcd_cluster(record.etcd_token)}
    with_data = {member_name_of(name, component) for name, state in ours.items() for component in state.etcd_data}
    down = with_data - etcd.statuses.keys()
    await asyncio.gather(*map(read_log, down.intersection(member_names.values()) if member_names else down))
    evidence = Evidence(evidence.agreeing, frozenset(differences), unreadable)
    return replace(snapshot, etcd=replace(etcd, evidence=evidence, written=await _written(fleet, record, etcd)))


async def _written(fleet: Fleet, record: Record, etcd: EtcdState) -> dict[str, datetime]:
    found = {}
    for member in (member for member, status in etcd.statuses.items() if not status.leader_id):
        request = {"key": encoded(lease_key(RenderContext(record).etcd_prefix).encode()), "serializable": True}
        with tolerating(KeelwrightError):
            for pair in (await (await fleet.etcd(member)).call("kv/range", request, timeout=3)).get("kvs", ()):
                if renewed := renewed_at(base64.b64decode(pair.get("value", ""))):
                    found[member] = renewed
    return found


async def _compared(fleet: Fleet, etcd: EtcdState) -> Evidence:
    # A member that was just removed may still answer.
    listed = {member.id for member in etcd.members or () if not member.learner}
    voters = {member_name: status for member_name, status in etcd.statuses.items() if status.member_id in listed}
    ids = frozenset(status.member_id for status in voters.values())
    agreed, when = _agreements.get(fleet, (frozenset(), 0.0))
    is_known = ids <= agreed and time.monotonic() - when < _SECONDS_AN_AGREEMENT_HOLDS
    if len(voters) < 2 or (is_known and not etcd.alarms):
        return Evidence(frozenset(voters))
    clients = {}
    for member_name in voters:
        with tolerating(KeelwrightError):
            clients[member_name] = await fleet.etcd(member_name)
    evidence = await compare(clients)
    _agreements[fleet] = (ids if evidence.agreeing == voters.keys() else frozenset()), time.monotonic()
    return evidence


def _names_by_peer_url(record: Record, etcd: EtcdState) -> dict[str, str]:
    host_at = {str(each.host.address): name for name, each in record.hosts.items()}
    return {
        f"https://{member.address}:{member.peer_port}": member_name
        for member in etcd.members or ()
        if member.address in host_at and (member_name := member_name_at(host_at[member.address], member.peer_port))
    }
