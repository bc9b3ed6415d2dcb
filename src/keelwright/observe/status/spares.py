"""What `status` says about the spares, and about the dead hosts that they stand in for."""

from collections.abc import Iterator

from keelwright.model.reports.status import SpareStatus
from keelwright.model.spec.cluster import ClusterSpec, Host
from keelwright.model.state.record import Record
from keelwright.model.state.snapshot import HostState, Snapshot, Unobserved
from keelwright.observe.status.case import Case
from keelwright.observe.status.problems import APPLY, STATUS, Problem, Remedy, joined
from keelwright.plan.phases.nodes.spares import preparation
from keelwright.plan.substitutions import holds_pods, in_force, obstacle_of, standing, substituted
from keelwright.render.objects.node import OUT_OF_SERVICE


def spare_statuses(file: ClusterSpec, snapshot: Snapshot, record: Record | None) -> Iterator[SpareStatus]:
    """`file` is as the operator wrote it."""
    notes = {each.spare: each for each in in_force(file, record)}
    for spare in file.spares:
        known = spare.name, str(spare.address), spare.roles
        if note := notes.get(spare.name):
            yield SpareStatus(*known, "standing in", stands_in_for=note.host.name, since=note.since)
        elif obstacle := obstacle_of(spare.name, snapshot):
            is_unreachable = isinstance(snapshot.spares.get(spare.name), Unobserved)
            yield SpareStatus(*known, "unreachable" if is_unreachable else "unusable", obstacle)
        elif lack := _lack(spare, snapshot, record):
            yield SpareStatus(*known, "not prepared", lack)
        else:
            yield SpareStatus(*known, "ready")


def _lack(spare: Host, snapshot: Snapshot, record: Record | None) -> str | None:
    state = snapshot.spares[spare.name]
    applied = next((each for each in record.spec.spares if each.name == spare.name), None) if record else None
    if not (record and applied and isinstance(state, HostState)):
        return "the applied file does not have it"
    return step.reason if (step := preparation(record, applied, state)) else None


def spare_problems(file: ClusterSpec, case: Case) -> Iterator[Problem]:
    snapshot, record = case.snapshot, case.record
    for spare in spare_statuses(file, snapshot, record):
        state, message = snapshot.spares.get(spare.name), f"the spare is {spare.state}: {spare.detail}"
        if spare.state == "not prepared" or (isinstance(state, Unobserved) and state.absent):
            yield Problem("warning", "spare", spare.name, message, Remedy(APPLY, "This prepares it."))
        elif spare.detail and state:
            own = state.remedy if isinstance(state, Unobserved) else ""
            advice = joined("It cannot stand in for a dead host.", own or "Repair it, or take it out of the file.")
            yield Problem("warning", "spare", spare.name, message, Remedy(STATUS, advice))
    if notes := in_force(file, record):
        advice = f"Your file stays valid as it is. To make this final, edit `hosts`: {final_edit(file, record)}."
        remedy = Remedy(APPLY, f"{advice} Applying that restarts nothing.", "The file has that edit.")
        for each in notes:
            message = f"it stands in for {each.host.name} since {each.since:%Y-%m-%d %H:%M} UTC"
            yield Problem("warning", "spare-in-use", each.spare, message, remedy, fallbacks=(Remedy(STATUS, advice),))
    for host in (each.host for each in standing(record)):
        if holds_pods(host, snapshot) and host.name not in snapshot.hosts:
            taint = f"{OUT_OF_SERVICE.key}={OUT_OF_SERVICE.value}:{OUT_OF_SERVICE.effect}"
            advice = "This lets its pods start elsewhere, and `apply` or `reconcile` then deletes its Node."
            release = Remedy(case.kubectl("taint", "node", host.name, taint), advice, f"{host.name} is powered off.")
            message = "its Node and its pods are kept, since its machine is not known to be off"
            yield Problem("warning", "pods-held", host.name, message, release)


def final_edit(file: ClusterSpec, record: Record) -> str:
    final = substituted(file, record)
    staying = {host.name for host in final.all_hosts}
    edits = [f"remove the entry of {host.name}" for host in file.all_hosts if host.name not in staying]
    for spare in file.spares:
        if host := final.host_named(spare.name):
            roles = f" and set its roles to [{', '.join(host.roles)}]" * (host.roles != spare.roles)
            edits.append(f"remove `spare: true` from {spare.name}{roles}")
    return "; ".join(edits)
