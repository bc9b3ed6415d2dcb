"""Telling a planned change, which the gate may refuse, from a repair, which it may not."""

from itertools import takewhile
from typing import Any

from keelwright.model.spec.cluster import ClusterSpec
from keelwright.model.state.record import Record, Stage
from keelwright.model.state.snapshot import Snapshot
from keelwright.plan.recording import is_by, takes_away
from keelwright.plan.request import Request


def is_at_rest(record: Record, request: Request) -> bool:
    """Whether no change is half made. A repair that could not be proved leaves the record open, and is none."""
    if record.stage != Stage.CHANGING or is_by(record, request):
        return record.stage == Stage.SETTLED
    journal = record.journal
    unended = list(takewhile(lambda run: not run.ended, reversed(journal.history)))
    under_way = journal.changing_file, journal.maintenance, journal.upgrade, journal.migration, journal.rotation
    has_worked = len(unended) < len(journal.history)
    return has_worked and not any(under_way) and all(run.command == "apply" for run in unended)


def ailing_hosts(record: Record, snapshot: Snapshot) -> set[str]:
    def is_well(name: str) -> bool:
        state = snapshot.hosts.get(name)
        if not (state and state.identity and state.files):
            return False
        return all(unit.ready for unit in state.units.values() if unit.manifest)

    return {name for name in record.hosts if not is_well(name)}


def is_planned(request: Request, snapshot: Snapshot, current: Record, desired: Record) -> bool:
    if request.command != "apply":
        return request.command not in ("rollback", "restore", "recover") and request.rotation != "certs"
    is_full = any("NOSPACE" in alarm for status in snapshot.etcd.statuses.values() for alarm in status.alarms)
    if is_full and _quota(current.spec) != _quota(desired.spec):
        return False
    # A new default must not turn a repair into a planned change, and neither must the consent to one.
    ignored: dict[str, Any] = dict.fromkeys(("backup", "verify", "upgrade"), True)
    ignored |= {"network": {"policy"}} if current.spec.network.policy is None else {}
    return current.spec.model_dump(exclude=ignored) != desired.spec.model_dump(exclude=ignored)


def may_repair(request: Request, current: Record, desired: Record, ailing: set[str]) -> bool:
    """Whether the change is aimed at what ails."""
    before, after = current.spec, desired.spec
    if request.rotation or ailing & {*request.hosts, *takes_away(before, after)}:
        return True
    if desired.journal.upgrade or not ailing & {host.name for host in (*before.control_planes, *before.etcd_hosts)}:
        return False
    return _under_the_api(before) != _under_the_api(after)


def _quota(spec: ClusterSpec) -> object:
    return spec.etcd.extra_args.get("quota-backend-bytes")


def _under_the_api(spec: ClusterSpec) -> object:
    return spec.hosts, spec.ssh, spec.provider, spec.etcd, spec.endpoint, spec.kubernetes.api_server
