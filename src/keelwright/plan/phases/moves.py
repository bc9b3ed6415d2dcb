"""Hosts that get a new address or a new name.

A host is switched by one write of the record, after which its files differ and the other phases bring them up to date.
This module plans what comes before that write, and what is left to do afterwards. A host that has lost its recorded
address is switched at once, as a repair. Any other waits for its turn, and hands its work over first.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from keelwright.model import services as named
from keelwright.model.reports.effects import NODE, StepEffect, Verb
from keelwright.model.services import Effect
from keelwright.model.spec.cluster import Host
from keelwright.model.state.member_names import SLOTS, member_name_of
from keelwright.model.state.record import Record, Stage, seal
from keelwright.model.state.snapshot import HostState, Snapshot
from keelwright.model.steps import Cordon, Drain, EndPods, KillUnreachable, RefreshNodeAddress, Step, Stop
from keelwright.plan import recording, recording_moves
from keelwright.plan.checks import refusals
from keelwright.plan.checks.moves import require_movable, require_same_subnet
from keelwright.plan.context import PlanContext
from keelwright.plan.in_maintenance import as_observed, not_stopped
from keelwright.plan.phases import handover, state_writes
from keelwright.plan.phases.member_repair import Repair
from keelwright.plan.phases.precautions import point_of_no_return
from keelwright.plan.request import Goal, Request
from keelwright.plan.sequence import in_turn, one_at_a_time
from keelwright.render.context import RenderContext
from keelwright.render.objects.renamed_node import labels_naming

# keepalived comes first, since it may hold the VIP without its peers hearing of it.
_LISTENING = (named.KEEPALIVED, named.API_SERVER, *SLOTS)
# They read the Node's addresses when they start. The kubelet keeps them for each pod on the host's network.
_READING_THE_NODE = (named.KUBELET, named.PROXY, named.KUBE_ROUTER)


def differing(current: Record, hosts: tuple[Host, ...], snapshot: Snapshot) -> dict[str, Host]:
    """Those of `hosts` that the record has under another name or at other addresses, by their names in the record."""
    found, spec = {}, current.spec
    for host in hosts:
        name = snapshot.moves.recorded_names.get(host.name, host.name)
        if (known := current.hosts.get(name)) and (
            name != host.name or spec.node_addresses(known.host) != spec.node_addresses(host)
        ):
            found[name] = host
    return found


def _has_lost_address(host: Host, wanted: Host, state: HostState) -> bool:
    """Its IPv4 address decides if that changes, because the control plane listens only there."""
    old = host.address if host.address != wanted.address else host.addresses.v6
    return str(old) not in state.facts.addresses


def address_repair(request: Request, current: Record, snapshot: Snapshot) -> Repair | None:
    """It changes nothing else in the record, and needs neither etcd nor the API."""
    observed = as_observed(snapshot)

    def is_due(host: Host, wanted: Host, state: HostState) -> bool:
        # One that is stopped for maintenance serves at neither address.
        is_stopped = host.name in snapshot.in_maintenance and not not_stopped(state)
        return host.addresses != wanted.addresses and (is_stopped or _has_lost_address(host, wanted, state))

    lost = {
        name: wanted
        for name, wanted in differing(current, request.spec.hosts, snapshot).items()
        if name in observed.hosts and is_due(current.hosts[name].host, wanted, observed.hosts[name])
    }
    if not lost or current.stage == Stage.DESTROYING:
        return None
    for name, wanted in lost.items():
        require_movable(current, observed, name, wanted)
    refusals.require_record_majority(current, snapshot, request.fenced)

    hosts, kills = dict(snapshot.hosts), []
    for name in (name for name in lost if name in hosts and lost[name].address != current.hosts[name].host.address):
        # A kubelet that cannot listen starts no pod, and under `runtime: pods` etcd needs it to.
        bound = (*_LISTENING, *[named.KUBELET] * RenderContext(current).runs_pods(name))
        if components := tuple(each for each in bound if hosts[name].unit(each).manifest):
            reason = f"it no longer has {current.hosts[name].host.address}, on which {', '.join(components)} listened"
            kills.append(KillUnreachable(host=name, reason=reason, components=components))
            stopped = {each: replace(hosts[name].unit(each), running=False, ready=False) for each in components}
            hosts[name] = replace(hosts[name], units={**hosts[name].units, **stopped})
    record = recording_moves.without_way_back_to_addresses(recording_moves.readdressed(current, lost), lost)
    write = state_writes.write(snapshot, record, _described(current, lost), "readdressed")

    sealed = seal(record, snapshot.record, current.lock_token)
    hosts |= {name: replace(hosts[name], record=sealed) for name in write.holders if name in hosts}
    # A machine that is yet to be made gets its copy later.
    write = write.held_by(name for name in write.holders if name in hosts)
    copies = [step for step in state_writes.copies(snapshot, current) if step.host in hosts]
    return Repair(tuple(in_turn(copies, kills, [write])), replace(snapshot, hosts=hosts, record=sealed))


def staged(goal: Goal, request: Request, current: Record, snapshot: Snapshot) -> Goal:
    """The goal with every host's name and address as they are now, and the new ones noted as pending."""
    desired = goal.record
    if request.goes_back and (recording.is_by(current, request) or recording.is_resumed(current, request)):
        pending = dict(current.journal.moves.pending)
    else:
        pending = differing(current, desired.spec.hosts, snapshot)
    for name, wanted in pending.items():
        require_movable(current, snapshot, name, wanted)
        require_same_subnet(desired.spec, snapshot, current.hosts[name].host, wanted)
    record = recording_moves.held_back(desired, current, pending)
    # What a change of address has broken is no reason to refuse the change that repairs it.
    is_repair = any(name in snapshot.hosts for name in current.journal.moves.unfinished)
    return replace(goal, record=record, is_planned=goal.is_planned and not is_repair)


def warnings(record: Record, snapshot: Snapshot) -> Iterator[str]:
    """About what cannot follow by itself."""
    moves, spec = record.journal.moves, record.spec
    nodes = snapshot.kube.nodes if snapshot.kube else {}
    for old in (name for name, wanted in moves.pending.items() if wanted.name != name and name in nodes):
        declared = {*spec.settings_for(moves.pending[old]).labels, "kubernetes.io/hostname"}
        if labels := [key for key in labels_naming(nodes[old]) if key not in declared]:
            yield f"{old}: these labels hold its old name, and are not copied to its new Node: {', '.join(labels)}."
    for host in spec.control_planes:
        if host.name in moves.pending or host.name in moves.unfinished:
            address = moves.pending.get(host.name, host).address
            if spec.endpoint is None or (spec.endpoint.mode == "local" and host == spec.control_planes[0]):
                yield f"The cluster has no endpoint, so its clients need a new `keelwright kubeconfig`, for {address}."
            elif spec.endpoint.mode == "external":
                yield f"Your load balancer must reach {host.name} at {address}."


def retreat(context: PlanContext) -> list[Step]:
    """A host that has not come up at its new address goes back at once. Starting it there would only fail again."""
    moves = context.record.journal.moves
    for name, wanted in _due(context).items():
        units = [context.hosts[name].unit(each) for each in _LISTENING if context.keeps(name, each)]
        if name in moves.unfinished and not all(unit.ready for unit in units):
            return _move(context, context.record, {name: wanted})[0]
    return []


def rounds(context: PlanContext, record: Record) -> tuple[list[list[Step]], Record]:
    """The rounds that finish earlier moves and begin the pending ones, and `record` as they leave it."""
    pending = _due(context)
    readdressed = {
        name: wanted for name, wanted in pending.items() if wanted.addresses != record.hosts[name].host.addresses
    }
    alone = [name for name in readdressed if _must_hand_over(record.hosts[name].host, readdressed[name])]
    # The VIP's holder goes last, so that the VIP moves once.
    alone.sort(key=lambda name: (handover.holds_vip(context, name), name))
    batches = [{name: wanted for name, wanted in readdressed.items() if name not in alone}]
    batches += ({name: readdressed[name]} for name in alone)

    steps, record = _finish(context, record)
    planned = [steps]
    for batch in filter(None, batches):
        steps, record = _move(context, record, batch)
        planned.append(steps)
    for name in sorted(name for name, wanted in pending.items() if wanted.name != name):
        steps, record = _rename(context, record, name, pending[name].name)
        planned.append(steps)
    return list(filter(None, planned)), record


def _due(context: PlanContext) -> dict[str, Host]:
    """A host that waits to be reinstalled has its turn afterwards."""
    return {name: wanted for name, wanted in context.record.journal.moves.pending.items() if name in context.hosts}


def _must_hand_over(host: Host, wanted: Host) -> bool:
    return host.address != wanted.address and (host.is_control_plane or host.is_etcd)


def stop_again(context: PlanContext) -> list[Step]:
    """A host that reboots just after its switch starts with its old files, and listens where no balancer will look.

    That matters only if no other host has that component. Otherwise the rolling restart brings it up to date.
    """
    moves = context.record.journal.moves
    for name in (name for name in moves.unfinished if name in context.staying and name in moves.former_addresses):
        for drift in context.drifts[name]:
            is_outdated = drift.unit.ready and drift.effect == Effect.RESTART
            is_server = drift.component in (named.API_SERVER, named.ETCD)
            if is_outdated and is_server and context.hosts_running(drift.component) == (name,):
                return one_at_a_time(_stops(context, name, "it has started again at its old address"))
    return []


def _stops(context: PlanContext, name: str, reason: str) -> list[Step]:
    steps: list[Step] = []
    if context.keeps(name, named.API_SERVER):
        steps += handover.leave_control_plane(context, name, reason, for_good=False)
    members = {each: member_name_of(name, each) for each in SLOTS if context.keeps(name, each)}
    for component in members:
        stop = Stop(host=name, component=component, reason=reason, for_good=False)
        steps.append(handover.spared_by_etcd(context, stop, members.values()))
    return steps


def _move(context: PlanContext, record: Record, batch: Mapping[str, Host]) -> tuple[list[Step], Record]:
    reason, steps = _described(record, batch), list[Step]()
    for name in (name for name, wanted in batch.items() if _must_hand_over(record.hosts[name].host, wanted)):
        steps += _stops(context, name, reason)
    after = recording_moves.readdressed(record, batch)
    write = state_writes.write(context.snapshot, after, reason, f"readdressed {min(batch)}")
    steps.append(replace(write, entails=tuple(StepEffect(Verb.CHANGE, "address", name) for name in batch)))
    return one_at_a_time(steps), after


def _rename(context: PlanContext, record: Record, old: str, new: str) -> tuple[list[Step], Record]:
    reason, after = f"it becomes {new}", recording_moves.renamed(record, old, new)
    write = state_writes.write(context.snapshot, after, f"{old} becomes {new}", f"renamed {old}")
    entailed = StepEffect(Verb.DELETE, NODE, old), StepEffect(Verb.CHANGE, "name", old, f"to {new}")
    steps: list[Step] = [
        Cordon(host=old, reason=reason),
        Drain(host=old, reason=reason),
        # Or a reboot would register the old name again.
        Stop(host=old, component=named.KUBELET, reason=reason, for_good=True),
        EndPods(host=old, reason=reason),
        replace(point_of_no_return(write), entails=entailed),
    ]
    return one_at_a_time(steps), after


def refreshing_steps(context: PlanContext, record: Record) -> list[Step]:
    return [
        RefreshNodeAddress(
            host=name,
            reason="pods on its own network, and its Service proxy, still have its old address",
            addresses=record.spec.node_addresses(context.in_file[name]).texts,
            components=tuple(each for each in _READING_THE_NODE if context.keeps(name, each)),
        )
        for name in record.journal.moves.unfinished
        if name in context.staying and context.keeps(name, named.KUBELET)
    ]


def _finish(context: PlanContext, record: Record) -> tuple[list[Step], Record]:
    moves, steps = record.journal.moves, refreshing_steps(context, record)
    former = {name: _still_used(context, name, addresses) for name, addresses in moves.former_addresses.items()}
    is_away = context.snapshot.is_unreachable
    after = recording_moves.with_moves(
        record,
        unfinished=tuple(filter(is_away, moves.unfinished)),
        former_addresses={name: addresses for name, addresses in former.items() if addresses},
        former_names={new: old for new, old in moves.former_names.items() if is_away(new)},
    )
    if after != record:
        reason = "nothing needs the old addresses or names any more"
        steps.append(state_writes.write(context.snapshot, after, reason, "moved"))
    return one_at_a_time(steps), after


def _still_used(context: PlanContext, name: str, addresses: tuple[str, ...]) -> tuple[str, ...]:
    """A host may connect from any address that it has, and etcd wants that one in the peer's certificate."""
    if not context.keeps(name, named.ETCD):
        return ()
    if name not in context.hosts:
        return addresses
    return tuple(each for each in addresses if each in context.hosts[name].facts.addresses)


def _described(record: Record, hosts: Mapping[str, Host]) -> str:
    changes = [f"{name} moves from {record.hosts[name].host.addresses} to {hosts[name].addresses}" for name in hosts]
    return "; ".join(changes[:5]) + f"; and {len(changes) - 5} more" * (len(changes) > 5)
