"""The operator's file, read in the light of the spares that stand in for dead hosts.

The record's own file has such a spare as a host like any other, and lacks the dead one. A file that still marks it as a
spare was written before the swap, and means the same. Once a file is applied that no longer does, the note is dropped.
"""

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import TypeVar

from keelwright.model.spec.cluster import ClusterSpec, Host, Role
from keelwright.model.state.dead_hosts import Substitution
from keelwright.model.state.record import Record
from keelwright.model.state.snapshot import Snapshot, Unobserved
from keelwright.plan.request import Request
from keelwright.render.objects.node import is_out_of_service

R = TypeVar("R", bound=Request)


def with_substitute(spec: ClusterSpec, dead: Host, spare: str) -> ClusterSpec:
    """The spare takes the dead host's roles, and keeps all its other settings. Only a spare is promoted."""
    if not (promoted := [each for each in spec.spares if each.name == spare]):
        return spec
    hosts = [host for host in spec.hosts if host.name != dead.name]
    hosts.append(promoted[0].model_copy(update={"spare": False, "roles": dead.roles}))
    spares = (each for each in spec.spares if each.name != spare)
    return spec.with_all_hosts(sorted((*hosts, *spares), key=lambda host: host.name))


def in_force(file: ClusterSpec, record: Record | None) -> tuple[Substitution, ...]:
    """Those that `file` does not have yet."""
    spares = {each.name for each in file.spares}
    return tuple(each for each in record.journal.substitutions if each.spare in spares) if record else ()


def substituted(file: ClusterSpec, record: Record | None) -> ClusterSpec:
    """In their order, since a spare that stood in may have died too."""
    for each in in_force(file, record):
        file = with_substitute(file, each.host, each.spare)
    return file


def with_substitutions(request: R, snapshot: Snapshot) -> R:
    record = snapshot.record.record if snapshot.record else None
    if not (spares := {each.spare for each in in_force(request.spec, record)}):
        return request
    return replace(request, spec=substituted(request.spec, record), substitutes=request.substitutes | spares)


def ignored_entries(request: Request, record: Record) -> tuple[str, ...]:
    """Warnings, since whoever has reinstalled a dead host or edited its entry expects `apply` to set it up."""
    return tuple(
        f"{each.spare} stands in for {each.host.name}, so an entry of {each.host.name} in the file has no effect. "
        "`keelwright status` prints the edit that makes the swap final."
        for each in standing(record)
        if request.applies_file and each.spare in request.substitutes
    )


def without_final(record: Record, still_spares: Collection[str], snapshot: Snapshot) -> Record:
    """For an `apply` of a file that marks only `still_spares` of the substitutes as spares."""
    held = held_nodes(record, snapshot)
    kept = tuple(each for each in record.journal.substitutions if each.spare in still_spares or each.host.name in held)
    if kept == record.journal.substitutions:
        return record
    return record.model_copy(update={"journal": record.journal.model_copy(update={"substitutions": kept})})


def standing(record: Record) -> list[Substitution]:
    """Those whose dead host's name has not gone to a host of the cluster since."""
    return [each for each in record.journal.substitutions if not record.spec.host_named(each.host.name)]


def joining_spares(record: Record) -> dict[str, str]:
    """By the spare of each swap that is unfinished, the name of its dead host."""
    leaving = {*record.hosts, *(host.name for host in record.journal.departed)}
    return {each.spare: each.host.name for each in standing(record) if each.host.name in leaving}


def holds_pods(host: Host, snapshot: Snapshot) -> bool:
    """Whether Kubernetes still waits for this worker's kubelet to confirm the end of its pods."""
    node = snapshot.kube.nodes.get(host.name) if snapshot.kube else None
    return Role.WORKER in host.roles and node is not None and not is_out_of_service(node)


def held_nodes(record: Record, snapshot: Snapshot) -> set[str]:
    """The Nodes that outlast their hosts' place in the cluster. To delete one would release pods that may still run."""
    workers = (each.host for each in standing(record) if Role.WORKER in each.host.roles)
    unobserved = (host for host in workers if host.name not in snapshot.hosts)
    return {host.name for host in unobserved if snapshot.kube is None or holds_pods(host, snapshot)}


def replaced_hosts(record: Record | None) -> dict[str, str]:
    """By each dead host's name, that of its spare."""
    return {each.host.name: each.spare for each in standing(record)} if record else {}


def idle_spares(spec: ClusterSpec, members: Iterable[str]) -> list[Host]:
    """A host that the file has turned into a spare is none until it has left the cluster."""
    taken = set(members) if spec.spares else set()
    return [spare for spare in spec.spares if spare.name not in taken]


def obstacle_of(name: str, snapshot: Snapshot) -> str | None:
    """Why the spare cannot be prepared or stand in now."""
    state = snapshot.spares.get(name)
    if state is None:
        return "it has not left the cluster yet" if name in snapshot.hosts else "it was not observed"
    if isinstance(state, Unobserved):
        return state.reason
    if state.identity:
        return f"it is the host {state.identity.host_name} of the cluster {state.identity.cluster_name}"
    if state.record or state.record_damaged or state.etcd_data or state.facts.remains:
        return "it holds the remains of a cluster"
    if state.facts.interface is None:
        return "none of its interfaces has the address in the file"
    return None
