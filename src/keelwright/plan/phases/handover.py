"""How a host gives up a part of the control plane without a client noticing."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import TypeVar

from keelwright.errors import RefusedError
from keelwright.model import services as named
from keelwright.model.steps import EndHandover, HandOverVip, HostStep, NotHolding, PeersReady, Recycle, Step, Stop
from keelwright.plan.checks.refusals import described, majority
from keelwright.plan.context import Situation

S = TypeVar("S", bound=HostStep)


def spared_by_api_servers(situation: Situation, step: S) -> S:
    """`step` takes its host's API server away for a while. Another must be ready, or else it is an outage."""
    others = [name for name in situation.record.keepers if name != step.host]
    if peers := tuple(name for name in api_servers(situation) if name != step.host):
        return replace(step, guard=PeersReady(named.API_SERVER, peers, 1))
    if silent := [name for name in others if situation.snapshot.is_silent(name) and name in situation.in_file]:
        raise RefusedError(
            f"{step.title} would leave no API server. {described(situation.snapshot, silent)}.",
            "Bring these hosts back first.",
            code="quorum",
        )
    return replace(step, outage=True)


def spared_by_etcd(situation: Situation, step: S, away: Collection[str]) -> S:
    """`step` takes the seats `away` for a while. The others must be a majority, or else it is an outage."""
    members = situation.members
    # Those that are to join will have done so by then.
    voters = sorted({*members.wanted, *(seat for seat in members.voters if members.unit(seat).running)})
    others = [seat for seat in voters if seat not in away]
    if len(others) < majority(len(voters)):
        return replace(step, outage=True)
    peers = tuple(filter(members.is_seen, others))
    if len(peers) < majority(len(voters)):
        raise RefusedError(
            f"{step.title} would cost etcd its quorum. {members.ailments(set(others) - set(peers))}",
            "Bring these members back first.",
            code="quorum",
        )
    return replace(step, guard=PeersReady(named.ETCD, peers, majority(len(voters))))


def holds_vip(situation: Situation, name: str) -> bool:
    addresses = situation.hosts[name].facts.addresses
    return situation.runs(name, named.KEEPALIVED) and any(
        door.address in addresses for door in situation.blueprint.vips
    )


def leave_vip(situation: Situation, name: str, reason: str, *, for_good: bool) -> Iterator[Step]:
    """Afterwards the host runs no keepalived, and what still flows through it goes to its own API server."""
    successors, vips = situation.keepers_of(named.KEEPALIVED, other_than=name), situation.blueprint.vips
    recycled = situation.hosts[name].handover
    if successors and holds_vip(situation, name):
        guard = PeersReady(named.KEEPALIVED, successors, 1)
        yield HandOverVip(host=name, reason=reason, successors=successors, doors=vips, guard=guard)
        recycled = frozenset()
    elif situation.runs(name, named.KEEPALIVED):
        stop = Stop(host=name, component=named.KEEPALIVED, reason=reason, for_good=for_good)
        if successors:
            yield replace(stop, guard=NotHolding(vips[0].address))
        else:
            yield replace(stop, outage=situation.keeps(name, named.KEEPALIVED))
    if recycled is not None:
        yield from recycle(situation, name, [each for each in api_servers(situation) if each not in {name, *recycled}])


def api_servers(situation: Situation) -> list[str]:
    keepers = situation.keepers_of(named.API_SERVER)
    return [name for name in situation.hosts if name in keepers or situation.runs(name, named.API_SERVER)]


def recycle(situation: Situation, old_holder: str, servers: list[str]) -> Iterator[Step]:
    for server in servers:
        if api_servers(situation) == [server]:
            # To restart the only one would fail every client, for the sake of a few connections.
            continue
        step = Recycle(host=server, old_holder=old_holder, reason="if connections still reach it by the old way")
        yield spared_by_api_servers(situation, step)


def end_handover(situation: Situation, name: str) -> EndHandover:
    successors = tuple(each for each in situation.record.keepers if each in situation.hosts and each != name)
    return EndHandover(host=name, reason="nothing flows through it any more", successors=successors)


def leave_control_plane(situation: Situation, name: str, reason: str, *, for_good: bool) -> Iterator[Step]:
    """The VIP, then the controllers, then the API server."""
    vip_steps = list(leave_vip(situation, name, reason, for_good=for_good))
    yield from vip_steps
    for component in (named.SCHEDULER, named.CONTROLLER_MANAGER, named.API_SERVER):
        unit = situation.hosts[name].unit(component)
        if unit.running or unit.starts_at_boot:
            stop = Stop(host=name, component=component, reason=reason, for_good=for_good)
            yield spared_by_api_servers(situation, stop) if component == named.API_SERVER else stop
    if situation.hosts[name].handover is not None or any(isinstance(step, HandOverVip) for step in vip_steps):
        yield end_handover(situation, name)
