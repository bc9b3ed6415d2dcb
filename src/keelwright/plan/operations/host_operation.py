"""What `reboot`, `patch` and `replace` share: the record holds at most one of them, until it ends or is cancelled."""

from collections.abc import Callable, Iterable, Sequence

from keelwright.errors import Code, InputError, RefusedError
from keelwright.model.listing import abridged
from keelwright.model.state.host_operations import HostOperation
from keelwright.model.state.record import Record
from keelwright.model.state.snapshot import Snapshot
from keelwright.plan.checks.refusals import require_applied_file, require_cluster
from keelwright.plan.phases.baseline import unhealthy_hosts
from keelwright.plan.recording import is_by, with_journal
from keelwright.plan.request import Goal, Request
from keelwright.plan.substitutions import replaced_hosts

_MOST_NAMED = 10


def goal(
    request: Request, hosts: Iterable[str], snapshot: Snapshot, requested: Callable[[Record], HostOperation]
) -> Goal:
    """`requested` is asked until this run has written the operation into the record."""
    record = require_applied_file(request, require_cluster(snapshot))
    if not is_by(record, request):
        record = with_journal(record, host_operation=requested(record))
    return Goal(record, is_planned=unhealthy_hosts(record, snapshot).isdisjoint(hosts))


def listed(names: Iterable[str]) -> str:
    return abridged(list(names), _MOST_NAMED)


def require_known(record: Record, names: Iterable[str]) -> None:
    known = [host.name for host in record.spec.hosts]
    if unknown := sorted(set(names).difference(known)):
        if unknown[0] in {spare.name for spare in record.spec.spares}:
            raise InputError(f"{unknown[0]} is a spare, and runs nothing.", "You can work on it at any time.")
        if spare := replaced_hosts(record).get(unknown[0]):
            raise InputError(f"{unknown[0]} has left the cluster.", f"The spare {spare} stands in for it.")
        raise InputError(f"The cluster has no host {unknown[0]}.", f"It has {listed(known)}.")


def require_in_service(snapshot: Snapshot, names: Iterable[str], advice: str = "") -> None:
    for name in (name for name in names if name in snapshot.in_maintenance):
        why = snapshot.unobserved[name]
        raise RefusedError(f"{name}: {why.reason}.", f"{why.remedy} {advice}".strip(), code=Code.MAINTENANCE)


def failed_hosts(operation: HostOperation, snapshot: Snapshot) -> list[str]:
    """Those on which its patch has failed, or was cut short."""
    runs = ((name, snapshot.hosts[name].patch) for name in operation.batch if name in snapshot.hosts)
    patch = operation.patch
    return [name for name, run in runs if patch and run and run.status == "failed" and run.belongs_to(patch)]


def require_none_under_way(record: Record, snapshot: Snapshot) -> None:
    """One that has failed or was cancelled is in nobody's way, since another command may be what its host needs."""
    operation = record.journal.host_operation
    if operation is None or not operation.hosts:
        return
    runs = [snapshot.hosts[name].patch for name in operation.batch if name in snapshot.hosts]
    is_over = operation.is_cancelled or failed_hosts(operation, snapshot)
    if not is_over or any(run and run.status == "running" for run in runs):
        raise RefusedError(
            f"A `{operation.kind}` of {listed(operation.hosts)} is unfinished.",
            "Finish it with the same command or with `keelwright apply`, or cancel it with `keelwright rollback`.",
            code=Code.UNFINISHED,
        )


def cancelled(record: Record) -> Record:
    """The hosts that have been begun still have to be put back into service."""
    operation = record.journal.host_operation
    if operation is None or not operation.batch:
        return with_journal(record, host_operation=None)
    rest = operation.without(*(operation.hosts.keys() - set(operation.batch)))
    return with_journal(record, host_operation=rest.model_copy(update={"is_cancelled": True}))


def holder_last(names: Sequence[str], snapshot: Snapshot) -> list[str]:
    """So that the VIP moves once."""
    vip = snapshot.record.record.spec.vip if snapshot.record else None
    holders = snapshot.holders_of(vip) if vip else []
    return sorted(names, key=lambda name: name in holders)
