"""`reboot` and `replace`: one host at a time, and only while all the others are healthy."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Literal

from keelwright.errors import Code, InputError, RefusedError
from keelwright.model import paths
from keelwright.model import services as named
from keelwright.model.machines import wanted_build
from keelwright.model.state.member_names import SLOTS, host_of, member_name_of
from keelwright.model.state.record import Maintenance, Record
from keelwright.model.state.snapshot import Snapshot
from keelwright.model.steps import Cordon, DeleteMachine, Drain, Reboot, Step, Stop
from keelwright.plan.checks.refusals import described, require_applied_file, require_cluster, require_dead
from keelwright.plan.context import PlanContext
from keelwright.plan.phases import handover, state_writes
from keelwright.plan.phases.baseline import unhealthy_hosts
from keelwright.plan.phases.precautions import creation
from keelwright.plan.recording import is_by, with_journal
from keelwright.plan.request import Goal, Request
from keelwright.plan.sequence import one_at_a_time


@dataclass(frozen=True, kw_only=True)
class _MaintenanceRequest(Request):
    command: ClassVar[Literal["reboot", "replace"]]

    hosts: tuple[str, ...]
    discard_data: bool = False

    @property
    def summary(self) -> str:
        return f"{self.command} {', '.join(self.hosts)}"

    @property
    def named_hosts(self) -> tuple[str, ...]:
        return self.hosts


class RebootRequest(_MaintenanceRequest):
    command = "reboot"


class ReplaceRequest(_MaintenanceRequest):
    command = "replace"


def goal(request: _MaintenanceRequest, snapshot: Snapshot) -> Goal:
    record = require_applied_file(request, require_cluster(snapshot))
    if not is_by(record, request):
        record = with_journal(record, maintenance=_requested(record, request, snapshot))
    return Goal(record, is_planned=unhealthy_hosts(record, snapshot).isdisjoint(request.hosts))


def _requested(record: Record, request: _MaintenanceRequest, snapshot: Snapshot) -> Maintenance:
    known = [host.name for host in record.spec.hosts]
    if unknown := [name for name in request.hosts if name not in known]:
        raise InputError(f"The cluster has no host {unknown[0]}.", f"It has {', '.join(known[:20])}.")
    if under_way := record.journal.maintenance:
        is_same_kind = (under_way.kind, under_way.discard_data) == (request.command, request.discard_data)
        if is_same_kind and set(under_way.hosts) <= set(request.hosts):
            return under_way
        raise RefusedError(
            f"A `{under_way.kind}` of {', '.join(under_way.hosts)} is unfinished.",
            "Finish it with `keelwright apply`, or cancel it with `keelwright rollback`.",
            code=Code.UNFINISHED,
        )
    if request.discard_data and set(record.state_replicas) <= set(request.hosts):
        raise RefusedError(
            "That would discard the only copy of the cluster's keys.",
            "Add a control-plane node first.",
            code=Code.ONLY_COPY,
        )
    unreachable = [name for name in request.hosts if name not in snapshot.hosts]
    if isinstance(request, RebootRequest) and unreachable:
        raise RefusedError(
            f"{described(snapshot, unreachable)}.", "Only a host that answers can be rebooted.", code=Code.UNREACHABLE
        )
    require_dead(snapshot, list(filter(snapshot.is_unreachable, unreachable)), "replaced")
    hosts = {
        name: snapshot.hosts[name].facts.boot_id if name in snapshot.hosts else ""
        for name in _in_order(list(request.hosts), snapshot)
    }
    return Maintenance(kind=request.command, hosts=hosts, discard_data=request.discard_data)


def without_finished_hosts(record: Record, snapshot: Snapshot) -> Record:
    under_way = record.journal.maintenance
    if under_way is None:
        return record
    names = {host.name for host in record.spec.hosts}
    hosts = {
        name: boot_id
        for name, boot_id in under_way.hosts.items()
        if name in names and not _is_done(under_way, name, snapshot)
    }
    handed_back = under_way.handed_back and next(iter(under_way.hosts)) in hosts
    rest = under_way.model_copy(update={"hosts": hosts, "handed_back": handed_back})
    return with_journal(record, maintenance=rest if hosts else None)


def _due(context: PlanContext) -> Maintenance | None:
    """What was asked for, or else the machines that have another image or type than the file names."""
    if context.record.journal.maintenance:
        return context.record.journal.maintenance
    if context.record.journal.upgrade:
        # Control-plane nodes may get the image with their new versions. The other hosts get it afterwards.
        return None
    settings, images = context.record.spec.provider, context.snapshot.images
    builds = {name: wanted_build(settings, context.in_file[name]) for name in context.staying}
    outdated = [name for name, wanted in builds.items() if wanted and images.get(name, wanted) != wanted]
    hosts = dict.fromkeys(_in_order(outdated, context.snapshot), "")
    return Maintenance(kind="replace", hosts=hosts) if hosts else None


def rounds(context: PlanContext, record: Record) -> tuple[list[list[Step]], Record]:
    """One round for each host, and `record` as those rounds leave it."""
    work = _due(context)
    if work is None or work.handed_back:
        return [], record
    steps = [list(maintenance_steps(context, work, name)) for name in work.hosts]
    if work.kind == "replace" and record.spec.provider.type == "ssh":
        record = with_journal(record, maintenance=work.model_copy(update={"handed_back": True}))
        reason = f"{record.awaiting_reinstall} is ready to be reinstalled"
        return [one_at_a_time([*steps[0], state_writes.write(context.snapshot, record, reason, "handed-back")])], record
    return list(map(one_at_a_time, steps)), with_journal(record, maintenance=None)


def reinstall_advice(record: Record) -> tuple[str, str] | None:
    if not ((work := record.journal.maintenance) and work.handed_back):
        return None
    disk = f"and blank {paths.STATE}" if work.discard_data else f"but keep {paths.STATE} and mount it again"
    return (
        f"{record.awaiting_reinstall} is drained and stopped, and waits to be reinstalled.",
        f"Reinstall its system with the same address, {disk}. Forget its old key with `ssh-keygen -R`, "
        "then run `keelwright apply --trust-new-host-keys`. `keelwright rollback` cancels the replacement.",
    )


def maintenance_steps(context: PlanContext, work: Maintenance, name: str) -> Iterator[Step]:
    """With `provider: ssh` a replacement ends once the host is drained and stopped."""
    enrolled, provider = context.record.hosts[name], context.record.spec.provider
    reason = "it is to be rebooted" if work.kind == "reboot" else "it is to be replaced"
    if work.discard_data and enrolled.host.is_etcd:
        _require_other_copies(context, name)
    if name in context.hosts:
        yield from _evacuation(context, name, reason)
    if work.kind == "reboot":
        yield Reboot(host=name, reason="it was asked for", boot_id=work.hosts[name])
    elif provider.type != "ssh":
        uid = enrolled.uid if name in context.hosts else None
        keep_disk = not work.discard_data
        reason = "its state disk is kept" if keep_disk else "its data is discarded"
        yield DeleteMachine(host=name, reason=reason, machine=enrolled.host, keep_disk=keep_disk, host_uid=uid)
        yield creation(context.record.spec, enrolled.host, "it takes the old one's place")


def _evacuation(context: PlanContext, name: str, reason: str) -> Iterator[Step]:
    host = context.in_file[name]
    if host.is_node:
        yield Cordon(host=name, reason=reason)
        yield Drain(host=name, reason=reason)
    if host.is_control_plane:
        yield from handover.leave_control_plane(context, name, reason, for_good=False)
    if host.is_etcd:
        stop = Stop(host=name, component=named.ETCD, reason=reason, for_good=False)
        yield handover.spared_by_etcd(context, stop, [member_name_of(name, component) for component in SLOTS])


def _require_other_copies(context: PlanContext, name: str) -> None:
    members = context.members
    others = [member for member in members.wanted if host_of(member) != name and members.is_seen(member)]
    members.require_majority(others, members.wanted, f"Discarding the data of {name} would cost etcd its quorum")


def _in_order(names: list[str], snapshot: Snapshot) -> list[str]:
    """The VIP's holder goes last, so that the VIP moves once."""
    vip = snapshot.record.record.spec.vip if snapshot.record else None
    holders = snapshot.holders_of(vip) if vip else []
    return sorted(set(names), key=lambda name: (name in holders, name))


def _is_done(work: Maintenance, name: str, snapshot: Snapshot) -> bool:
    state = snapshot.hosts.get(name)
    if state is None:
        return False
    if work.kind == "reboot":
        return state.facts.boot_id != work.hosts[name]
    # A fresh root file system has no component on it. That is recorded before any is installed.
    is_fresh = not any(unit.manifest for unit in state.units.values())
    return is_fresh and not (work.discard_data and state.identity)
