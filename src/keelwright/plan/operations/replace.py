"""`replace`: one host at a time, and only while all the others are healthy."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from keelwright.errors import Code, RefusedError
from keelwright.model import paths
from keelwright.model.machines import wanted_build
from keelwright.model.state.host_operations import HostOperation
from keelwright.model.state.member_names import host_of
from keelwright.model.state.record import Record
from keelwright.model.state.snapshot import HostState, Snapshot
from keelwright.model.steps import DeleteMachine, Step
from keelwright.plan.checks.refusals import require_dead
from keelwright.plan.context import PlanContext
from keelwright.plan.operations import host_operation
from keelwright.plan.phases import evacuation, state_writes
from keelwright.plan.phases.precautions import creation
from keelwright.plan.recording import with_journal
from keelwright.plan.request import Goal, Request
from keelwright.plan.sequence import one_at_a_time


@dataclass(frozen=True, kw_only=True)
class ReplaceRequest(Request):
    command = "replace"

    hosts: tuple[str, ...]
    discard_data: bool = False

    @property
    def summary(self) -> str:
        return f"{self.command} {', '.join(self.hosts)}"

    @property
    def named_hosts(self) -> tuple[str, ...]:
        return self.hosts


def goal(request: ReplaceRequest, snapshot: Snapshot) -> Goal:
    return host_operation.goal(request, request.hosts, snapshot, lambda record: _requested(record, request, snapshot))


def _requested(record: Record, request: ReplaceRequest, snapshot: Snapshot) -> HostOperation:
    host_operation.require_known(record, request.hosts)
    host_operation.require_in_service(snapshot, request.hosts, "That also sets up a host that you have reinstalled.")
    under_way = _under_way(record)
    if under_way and under_way.discard_data == request.discard_data and set(under_way.hosts) <= set(request.hosts):
        return under_way
    host_operation.require_none_under_way(record, snapshot)
    if request.discard_data and set(record.state_replicas) <= set(request.hosts):
        raise RefusedError(
            "That would discard the only copy of the cluster's keys.",
            "Add a control-plane node first.",
            code=Code.ONLY_COPY,
        )
    for name in filter(snapshot.is_in_unreachable_zone, request.hosts):
        raise RefusedError(
            f"{name}: the cloud cannot reach its zone, and its state disk cannot leave that zone.",
            f"Wait for the zone. Or put a host with a new name and address in its place in the file, and run "
            f"`keelwright apply --allow-remove {name}`.",
            code=Code.UNREACHABLE,
        )
    require_dead(snapshot, list(filter(snapshot.is_unreachable, request.hosts)), "replaced")
    hosts = {
        name: snapshot.hosts[name].facts.boot_id if name in snapshot.hosts else ""
        for name in host_operation.holder_last(sorted(request.hosts), snapshot)
    }
    return HostOperation(kind="replace", hosts=hosts, discard_data=request.discard_data)


def without_finished_hosts(record: Record, snapshot: Snapshot) -> Record:
    under_way = _under_way(record)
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
    return with_journal(record, host_operation=rest if hosts else None)


def is_replacing(record: Record, name: str) -> bool:
    """Whether a replacement of this host alone, with its state disk, is under way."""
    under_way = _under_way(record)
    return under_way is not None and list(under_way.hosts) == [name] and not under_way.discard_data


def with_replacement(record: Record, name: str) -> Record:
    """Of a host that does not answer."""
    return with_journal(record, host_operation=HostOperation(kind="replace", hosts={name: ""}))


def _under_way(record: Record) -> HostOperation | None:
    operation = record.journal.host_operation
    return operation if operation and operation.kind == "replace" else None


def _due(context: PlanContext) -> HostOperation | None:
    """What was asked for, or else the machines that have another image or type than the file names."""
    if (operation := context.record.journal.host_operation) and operation.hosts:
        return _under_way(context.record)
    if context.record.journal.upgrade:
        # Control-plane nodes may get the image with their new versions. The other hosts get it afterwards.
        return None
    hosts = dict.fromkeys(host_operation.holder_last(with_other_build(context), context.snapshot), "")
    return HostOperation(kind="replace", hosts=hosts) if hosts else None


def with_other_build(context: PlanContext) -> list[str]:
    settings, images = context.record.spec.provider, context.snapshot.images
    builds = {name: wanted_build(settings, context.in_file[name]) for name in context.staying}
    return sorted(name for name, wanted in builds.items() if wanted and images.get(name, wanted) != wanted)


def rounds(context: PlanContext, record: Record) -> tuple[list[list[Step]], Record]:
    """One round for each host, and `record` as those rounds leave it."""
    work = _due(context)
    if work is None or work.handed_back:
        return [], record
    steps = [list(replacement_steps(context, name, discard_data=work.discard_data)) for name in work.hosts]
    if record.spec.provider.type == "ssh":
        record = with_journal(record, host_operation=work.model_copy(update={"handed_back": True}))
        reason = f"{record.awaiting_reinstall} is ready to be reinstalled"
        return [one_at_a_time([*steps[0], state_writes.write(context.snapshot, record, reason, "handed-back")])], record
    return list(map(one_at_a_time, steps)), with_journal(record, host_operation=None)


def reinstall_advice(record: Record) -> tuple[str, str] | None:
    if not ((work := record.journal.host_operation) and work.handed_back):
        return None
    disk = f"and blank {paths.STATE}" if work.discard_data else f"but keep {paths.STATE} and mount it again"
    return (
        f"{record.awaiting_reinstall} is drained and stopped, and waits to be reinstalled.",
        f"Reinstall its system with the same address, {disk}. Forget its old key with `ssh-keygen -R`, "
        "then run `keelwright apply --trust-new-host-keys`. `keelwright rollback` cancels the replacement.",
    )


def replacement_steps(context: PlanContext, name: str, *, discard_data: bool = False) -> Iterator[Step]:
    """With `provider: ssh` a replacement ends once the host is drained and stopped."""
    enrolled, provider, reason = context.record.hosts[name], context.record.spec.provider, "it is to be replaced"
    if discard_data and enrolled.host.is_etcd:
        _require_other_copies(context, name)
    if name in context.hosts:
        yield from evacuation.drain(context, name, reason)
        yield from evacuation.stop_control_plane(context, name, reason)
    if provider.type != "ssh":
        uid = enrolled.uid if name in context.hosts else None
        reason = "its data is discarded" if discard_data else "its state disk is kept"
        step = DeleteMachine(host=name, reason=reason, machine=enrolled.host, keep_disk=not discard_data, host_uid=uid)
        yield replace(step, ends_member=discard_data and enrolled.host.is_etcd)
        yield creation(context.record.spec, enrolled.host, "it takes the old one's place")


def _require_other_copies(context: PlanContext, name: str) -> None:
    members = context.members
    others = [member for member in members.wanted if host_of(member) != name and members.is_seen(member)]
    members.require_majority(others, members.wanted, f"Discarding the data of {name} would cost etcd its quorum")


def _is_done(work: HostOperation, name: str, snapshot: Snapshot) -> bool:
    state = snapshot.hosts.get(name)
    # A replacement is recorded as done before any component is installed on its new system.
    return state is not None and is_fresh(state) and not (work.discard_data and state.identity)


def is_fresh(state: HostState) -> bool:
    """A new root file system has no component on it."""
    return not any(unit.manifest for unit in state.units.values())
