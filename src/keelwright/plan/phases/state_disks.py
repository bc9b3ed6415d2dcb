"""Space on the state disks: a reserve for when one is full, and pruning of the copies that runs leave there."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from datetime import datetime, timedelta

from keelwright.model import paths
from keelwright.model.state.record import Record
from keelwright.model.state.snapshot import HostState, Snapshot, Unobserved
from keelwright.model.steps import Step
from keelwright.model.steps.etcd import PruneStateDisk, ReleaseReserve
from keelwright.plan.context import PlanContext
from keelwright.plan.phases.member_repair import Repair

# etcd cannot start with less, since it allocates its next 64 MB of log at once.
FULL_BYTES = 80 << 20
COPIES_LAST = timedelta(days=7)
_KINDS = (paths.SNAPSHOTS, paths.SET_ASIDE, paths.BEFORE_RESTORE)
_STAMP = re.compile(r"\d{8}T\d{6}")


def full(state: HostState) -> str | None:
    """A sentence that says so, if the state disk is full."""
    free = state.facts.free_state_bytes
    return f"its state disk is full: {free >> 20} MiB are free in {paths.STATE}" if free < FULL_BYTES else None


def release_reserves(snapshot: Snapshot) -> Repair | None:
    hosts, steps = dict(snapshot.hosts), []
    for name, state in snapshot.hosts.items():
        if state.has_reserve and (reason := full(state)):
            steps.append(ReleaseReserve(host=name, reason=reason))
            facts = replace(state.facts, free_state_bytes=state.facts.free_state_bytes + paths.RESERVE_BYTES)
            hosts[name] = replace(state, facts=facts, has_reserve=False)
    return Repair(tuple(steps), replace(snapshot, hosts=hosts)) if steps else None


def without_the_full(record: Record, snapshot: Snapshot, needed: Collection[str] = ()) -> Snapshot:
    """Nothing can be written there, so the run goes on as if they did not answer. Those that are `needed` stay."""
    names = [
        host.name for host in record.spec.hosts if (host.is_control_plane or host.is_etcd) and host.name not in needed
    ]
    left_out = {
        name: Unobserved(reason, alive=True, remedy=f"Free some room in {paths.STATE} on {name}.")
        for name in names
        if name in snapshot.hosts and (reason := full(snapshot.hosts[name]))
    }
    return snapshot.without(left_out)


def pruning_steps(context: PlanContext) -> Iterator[Step]:
    """For the end of a run, when the cluster is verified to work without what is deleted."""
    for name, state in context.staying.items():
        host, old = context.in_file[name], expired(state.copies, context.snapshot.taken)
        old += (paths.SEEDS,) if state.seeds else ()
        has_room = state.facts.free_state_bytes > 2 * paths.RESERVE_BYTES
        reserve = (host.is_control_plane or host.is_etcd) and has_room and not state.has_reserve
        reasons = [f"no longer needed: {', '.join(old)}"] if old else []
        reasons += [f"{paths.RESERVE_BYTES >> 20} MiB are held back for a repair"] if reserve else []
        if reasons:
            yield PruneStateDisk(host=name, reason="; ".join(reasons), delete=old, reserve=reserve)


def expired(copies: Collection[str], now: datetime) -> tuple[str, ...]:
    """The newest of each kind stays for good."""
    limit, found = f"{now - COPIES_LAST:%Y%m%dT%H%M%S}", list[str]()
    for folder in _KINDS:
        stamps = {path: stamp[0] for path in copies if path.startswith(f"{folder}/") and (stamp := _STAMP.search(path))}
        newest = max(stamps.values(), default="")
        found += (path for path, stamp in stamps.items() if stamp < min(limit, newest))
    return tuple(sorted(found))
