"""What a run with nobody there leaves alone, although `apply` would change it.

A newer Keelwright may render the same record differently. That reaches a working component only through a plan that an
operator has seen, and it must not hold up a repair either. So the planner is shown such a component as up to date.
"""

from collections.abc import Iterator
from dataclasses import replace

from keelwright.model import paths
from keelwright.model.services import Effect
from keelwright.model.state.record import Record
from keelwright.model.state.snapshot import HostState, Snapshot
from keelwright.plan.context import PlanContext
from keelwright.plan.drift import Drift

_MOST_PEERS = 50


def restrained(record: Record, snapshot: Snapshot, *, restarts_nothing: bool) -> tuple[Snapshot, list[Drift]]:
    """Also returns the restarts that are left out. No machine is replaced for its image.

    A run about a dead host `restarts_nothing`: a restart may need a drain, and only a routine repair leaves those out.
    """
    context, hosts = PlanContext(record, snapshot), dict(snapshot.hosts)
    left = [
        drift
        for drift in _restarts(context)
        if restarts_nothing or not (_has_old_keys(drift) or _is_alone(context, drift))
    ]
    for drift in left:
        hosts[drift.host] = _up_to_date(hosts[drift.host], drift)
    return replace(snapshot, hosts=hosts, images={}), left


def without_machines(snapshot: Snapshot) -> Snapshot:
    """A routine repair asks nothing of the provider. A machine that is gone is a dead host, and has its own rules."""
    unobserved = {name: replace(each, absent=False, has_disk=False) for name, each in snapshot.unobserved.items()}
    return replace(snapshot, unobserved=unobserved, inventory=None)


def _restarts(context: PlanContext) -> Iterator[Drift]:
    for name, drifts in context.drifts.items():
        for drift in drifts:
            if drift.effect == Effect.RESTART and drift.unit.ready and context.keeps(name, drift.component):
                yield drift


def _has_old_keys(drift: Drift) -> bool:
    """A key follows from the record alone, so it differs only after a renewal or a rotation."""
    keys = (path for path in drift.outdated if path.startswith(f"{paths.PKI}/") and path.endswith(".key"))
    return any(path in drift.unit.loaded for path in keys)


def _is_alone(context: PlanContext, drift: Drift) -> bool:
    """Whether the hosts with the same settings all run this component as it is rendered now.

    Then the rendering is what was applied, and this host was edited by hand or has missed a change.
    """
    spec, host = context.record.spec, context.in_file[drift.host]

    def kind_of(name: str) -> object:
        settings = spec.settings_for(context.in_file[name])
        return context.in_file[name].roles, settings.kubelet, settings.containerd

    def is_current(name: str) -> bool:
        other = context.drift(name, drift.component)
        return other.unit.ready and not other.outdated

    peers = context.hosts_running(drift.component, other_than=host.name)
    # One that a repair has started runs the new rendering too, so one alone proves nothing.
    alike = [is_current(name) for name in peers[:_MOST_PEERS] if kind_of(name) == kind_of(host.name)]
    return len(alike) >= 2 and all(alike)


def _up_to_date(state: HostState, drift: Drift) -> HostState:
    service = drift.rewrite.service
    files = {file.path: file.fingerprint for file in service.files}
    names = {artifact.name for artifact in service.artifacts}
    return replace(
        state,
        units={**state.units, service.name: replace(drift.unit, manifest=service.manifest, loaded=files)},
        files={**state.files, **files},
        artifacts=state.artifacts | set(service.artifacts),
        binaries=frozenset(each for each in state.binaries if each.name not in names),
    )
