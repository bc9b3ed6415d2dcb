"""Finding and observing all hosts of a cluster."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

from keelwright.engine.interfaces import Observer
from keelwright.engine.observer import FleetObserver, Hook, require_trusted
from keelwright.errors import Code, KeelwrightError, RefusedError, UnreachableError
from keelwright.fleet import Fleet
from keelwright.model.spec.cluster import ClusterSpec, Host
from keelwright.model.state.record import Record
from keelwright.model.state.snapshot import HostState, Snapshot
from keelwright.plan.checks.refusals import described, require_all_were_asked, require_one_cluster
from keelwright.plan.recording import recorded
from keelwright.plan.substitutions import idle_spares, substituted


async def discover(observer: Observer, spec: ClusterSpec) -> Snapshot:
    """A spare that stands in is observed as a host, and the dead host in whose place it is only if that is back."""
    if not spec.spares:
        return await _discover(observer, spec)
    dialling = asyncio.ensure_future(observer.reach_spares(idle_spares(spec, observer.hosts)))
    try:
        snapshot = await _discover(observer, spec)
        await dialling
    finally:
        dialling.cancel()
    spares = await observer.observe_spares(idle_spares(spec, {*snapshot.hosts, *snapshot.unobserved}))
    # Spares may have taken the place of every host that could tell of them.
    holders = [each for each in spec.spares if _holds_record(spares.get(each.name), spec, each)]
    if holders and snapshot.record is None:
        snapshot = await _discover(observer, spec, holders)
        spares = await observer.observe_spares(idle_spares(spec, {*snapshot.hosts, *snapshot.unobserved}))
    return replace(snapshot, spares=spares)


def _holds_record(state: object, spec: ClusterSpec, spare: Host) -> bool:
    identity = state.identity if isinstance(state, HostState) and state.record else None
    return identity is not None and (identity.cluster_name, identity.host_name) == (spec.name, spare.name)


async def _discover(observer: Observer, spec: ClusterSpec, also: Sequence[Host] = ()) -> Snapshot:
    """Observe the hosts of the file, then those that the record names, until no new one turns up."""
    hosts = [*spec.hosts, *_new([*observer.hosts.values(), *also], spec.hosts)]
    while True:
        snapshot = await observer.observe(hosts)
        if (current := substituted(spec, recorded(snapshot))) is not spec:
            for host in (host for host in spec.hosts if not current.host_named(host.name)):
                observer.forget(host.name)
            return await _discover(observer, current)
        replicas = [replica for state in snapshot.hosts.values() for replica in state.state_replicas]
        if snapshot.record:
            record = snapshot.record.record
            named = [record.spec.outlasting(each.host, spec) for each in record.hosts.values()]
            named += await _returned(observer, record, spec, hosts)
        else:
            # The file may have replaced every control-plane node. Other hosts, or the provider, know the old ones.
            named = replicas + _new(await observer.provider_hosts(spec), spec.spares)
        if not (more := _new(named, hosts)):
            break
        hosts += more
    strangers = observer.hosts.keys() - {host.name for host in (*spec.hosts, *(named if snapshot.record else ()))}
    for name in strangers:
        observer.forget(name)
    if snapshot.record is None:
        snapshot = replace(snapshot, endpoint_taken=await observer.is_endpoint_taken(spec))
        # A machine that only the provider lists is no sign of a cluster. A state replica that a host names is one.
        strangers -= {replica.name for replica in replicas}
    return replace(
        snapshot,
        inventory=await observer.cloud_inventory(),
        hosts={name: state for name, state in snapshot.hosts.items() if name not in strangers},
        unobserved={name: unobserved for name, unobserved in snapshot.unobserved.items() if name not in strangers},
    )


async def _returned(observer: Observer, record: Record, spec: ClusterSpec, known: Sequence[Host]) -> list[Host]:
    """The hosts that were removed while unreachable, and have come back."""
    gone = [
        each.model_copy(update={"host": record.spec.outlasting(each.host, spec)})
        for each in record.journal.fenced
        if each.host.name not in record.hosts
    ]
    unknown = [each for each in gone if _new([each.host], known)]
    answers = await asyncio.gather(*(observer.has_returned(each, record) for each in unknown))
    return [each.host for each in (*compress(unknown, answers), *(each for each in gone if each.host in known))]


def _new(candidates: Sequence[Host], known: Sequence[Host]) -> list[Host]:
    taken = {key for host in known for key in (host.name, host.address)}
    return list({host.name: host for host in candidates if not {host.name, host.address} & taken}.values())


async def gather_facts(fleet: Fleet, spec: ClusterSpec, *, before_observing: Hook | None = None) -> Snapshot:
    # A fleet that is used again need not wait for a dead host each time.
    return await discover(FleetObserver(fleet, before_observing=before_observing), substituted(spec, fleet.record))


def require_record(fleet: Fleet, spec: ClusterSpec, snapshot: Snapshot, remedy: str) -> Record:
    require_one_cluster(spec, snapshot)
    if snapshot.record:
        return snapshot.record.record
    require_trusted(fleet)
    try:
        require_all_were_asked(snapshot)
    except RefusedError as refusal:
        # No change was asked for, so none is refused.
        raise UnreachableError(refusal.message, refusal.remedy) from None
    unreachable = f" {described(snapshot, sorted(snapshot.unobserved))}." if snapshot.unobserved else ""
    raise KeelwrightError(f"No host that answers holds a cluster.{unreachable}", remedy, code=Code.NO_CLUSTER)
