"""The steps that interrupt something that works. They run one at a time, each behind a guard."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from keelwright.errors import RefusedError
from keelwright.model import services as named
from keelwright.model.services import Service
from keelwright.model.snapshot import HostState, Snapshot
from keelwright.model.steps import PeersReady, Restart, Retire, Step
from keelwright.plan.bring_up import is_disruptive
from keelwright.plan.drift import Drift, paths_of
from keelwright.plan.refusals import described, majority
from keelwright.render.blueprint import Blueprint


def rolling_steps(
    blueprint: Blueprint,
    snapshot: Snapshot,
    services: Mapping[str, tuple[Service, ...]],
    drifts: Mapping[str, list[Drift]],
) -> list[Step]:
    disruptive = [drift for each in drifts.values() for drift in each if is_disruptive(drift)]
    disruptive.sort(key=lambda drift: (named.COMPONENTS.index(drift.component), drift.host))
    steps: list[Step] = [_restart(blueprint, snapshot, drift) for drift in disruptive]
    for name, state in sorted(snapshot.hosts.items()):
        steps += _retirements(name, state, services[name])
    return one_at_a_time(steps)


def one_at_a_time(steps: list[Step]) -> list[Step]:
    return [replace(step, after=frozenset({steps[at - 1].key})) if at else step for at, step in enumerate(steps)]


def _restart(blueprint: Blueprint, snapshot: Snapshot, drift: Drift) -> Restart:
    step = Restart(host=drift.host, component=drift.component, reason=drift.reason, rewrite=drift.rewrite)
    if drift.component == named.ETCD:
        shared, group, needed = named.ETCD, blueprint.etcd_voters, majority(len(blueprint.etcd_voters))
    elif drift.component in (named.API_SERVER, named.ETCD_BALANCER):
        shared, group, needed = named.API_SERVER, blueprint.masters, 1
    else:
        return step
    peers = tuple(host.name for host in group if host.name != drift.host)
    if len(peers) < needed:
        return replace(step, outage=True)
    silent = [name for name in peers if name in snapshot.unseen and not snapshot.unseen[name].absent]
    if len(peers) - len(silent) < needed:
        raise RefusedError(
            f"{drift.host}: restarting {drift.component} would take {shared} down. {described(snapshot, silent)}.",
            "Bring these hosts back first.",
            code="quorum",
        )
    return replace(step, guard=PeersReady(shared, peers, needed))


def _retirements(name: str, state: HostState, services: tuple[Service, ...]) -> Iterator[Retire]:
    wanted = {service.name for service in services}
    for component in reversed(named.COMPONENTS):
        manifest = state.unit(component).manifest
        if manifest and component not in wanted:
            delete = tuple(sorted(manifest - paths_of(services)))
            yield Retire(host=name, component=component, reason="the file does not ask for it", delete=delete)
