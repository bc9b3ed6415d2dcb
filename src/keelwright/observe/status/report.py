"""Turns what was observed into the report of `status`. It does no I/O."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import PurePath

from keelwright.errors import KeelwrightError, RefusedError
from keelwright.model.reports.status import (
    BackupStatus,
    EndpointStatus,
    EtcdStatus,
    HostStatus,
    Leaders,
    MemberReport,
    Status,
)
from keelwright.model.services import COMPONENTS, CONTROLLER_MANAGER, ETCD, KUBERNETES_BINARIES, SCHEDULER
from keelwright.model.spec.cluster import ClusterSpec, Host
from keelwright.model.state.snapshot import Snapshot
from keelwright.model.steps import Plan
from keelwright.observe.status import findings, runs
from keelwright.observe.status.advice import Adviser
from keelwright.observe.status.case import Case
from keelwright.observe.status.causes import grouped
from keelwright.observe.status.etcd import etcd_problems
from keelwright.observe.status.hosts import host_problems, pending_reboot, unreachable_problems
from keelwright.observe.status.kubernetes import is_cordoned, kubernetes_problems, leader_of
from keelwright.observe.status.moves import address_findings
from keelwright.observe.status.out_of_service import maintenance_problems, maintenance_status
from keelwright.observe.status.problems import APPLY, STATUS, Problem, Remedy
from keelwright.observe.status.signs import Signs
from keelwright.observe.status.spares import spare_problems, spare_statuses
from keelwright.observe.status.tolerance import tolerance_of
from keelwright.observe.status.vetting import Vetter
from keelwright.plan.in_maintenance import for_checks
from keelwright.plan.operations.apply import ApplyRequest
from keelwright.plan.recording import recorded
from keelwright.plan.substitutions import substituted, with_substitutions
from keelwright.render.objects.node import not_ready_because


def status_of(
    spec: ClusterSpec,
    snapshot: Snapshot,
    plan: Plan | RefusedError,
    *,
    signs: Signs | None = None,
    request: ApplyRequest | None = None,
    files: Sequence[PurePath] = (),
) -> Status:
    """`plan` is what the planner has made of `request`, which is a plain `apply` of `spec`."""
    signs, request, record = signs or Signs(), request or ApplyRequest(spec, "status"), recorded(snapshot)
    written, spec, request = spec, substituted(spec, record), with_substitutions(request, snapshot)
    vetter, checked = Vetter(request, plan, snapshot, signs), for_checks(snapshot)
    problems = [*unreachable_problems(spec, checked, record, signs), *runs.lock_problems(signs.lock_holder)]
    problems += (Problem("warning", "unchecked", host, message, Remedy(STATUS)) for host, message in signs.gaps)
    case = Case(spec, record, checked, signs, vetter.planned(APPLY)) if record else None
    drift = runs.drift_of(request, snapshot, record) if record else ()
    if case:
        problems += (*_problems(case), *spare_problems(written, case))
        problems += list(runs.drift_problems(case, drift, problems))
    else:
        problems += _without_a_record(snapshot, plan)
    adviser = Adviser(vetter, spec, checked, files, drift)
    address, port = (record.spec if record else spec).main_endpoint
    return Status(
        name=spec.name,
        healthy=all(problem.severity != "error" for problem in problems),
        hosts=tuple(
            replace(_host(host, snapshot, signs), maintenance=maintenance_status(record, host.name))
            for host in spec.sorted_hosts
        ),
        endpoint=EndpointStatus(address, port, tuple(snapshot.holders_of(address))),
        etcd=etcd_status(snapshot),
        leaders=Leaders(leader_of(snapshot, CONTROLLER_MANAGER), leader_of(snapshot, SCHEDULER)),
        certificates=findings.certificate_status(record) if record else None,
        last_backup=_last_backup(snapshot),
        findings=tuple(each for group in grouped(problems) for each in adviser.findings(*group)),
        tolerance=tolerance_of(case) if case else None,
        lock_holder=signs.lock_holder,
        operation=runs.operation_status(record, signs),
        drift=drift,
        spares=tuple(spare_statuses(written, snapshot, record)),
    )


def _without_a_record(snapshot: Snapshot, plan: Plan | KeelwrightError) -> Iterator[Problem]:
    if any(map(snapshot.is_unreachable, snapshot.unobserved)):
        # Nothing can be said of a cluster, not even that there is none.
        return
    yield from runs.refusal_problems(plan)
    advice = "If there was a cluster, check the addresses, or bring it back with `keelwright backup restore`."
    creation = Remedy(APPLY, advice, "You want a new, empty cluster on these hosts.")
    yield Problem("error", "no-cluster", None, "no host that answers holds a cluster", creation)


def _problems(case: Case) -> Iterator[Problem]:
    snapshot, record = case.snapshot, case.record
    yield from address_findings(case.file, snapshot, record)
    yield from runs.refusal_problems(case.plan)
    yield from runs.run_problems(case)
    yield from maintenance_problems(snapshot, record)
    yield from host_problems(case)
    yield from etcd_problems(case)
    yield from kubernetes_problems(case)
    yield from findings.credential_findings(record, snapshot.taken)
    yield from findings.backup_findings(snapshot, record)
    yield from findings.key_findings(record)
    yield from findings.end_of_life_findings(snapshot, record)


def _host(host: Host, snapshot: Snapshot, signs: Signs) -> HostStatus:
    host = host.model_copy(update={"name": snapshot.moves.recorded_names.get(host.name, host.name)})
    state = snapshot.hosts.get(host.name)
    node = snapshot.kube.nodes.get(host.name) if snapshot.kube else None
    cordoned = is_cordoned(node) if node else None
    if state is None:
        return HostStatus(host.name, str(host.address), host.roles, reachable=False, cordoned=cordoned)
    versions = {name: state.version_of(name) for name in KUBERNETES_BINARIES if state.unit(name).running}
    if member := snapshot.etcd.statuses.get(host.name):
        versions[ETCD] = member.version
    return HostStatus(
        host.name,
        str(host.address),
        host.roles,
        reachable=True,
        components={
            name: "ready" if unit.ready else "not ready" if unit.running else "stopped"
            for name in COMPONENTS
            if (unit := state.unit(name)).manifest
        },
        versions={name: version for name, version in versions.items() if version},
        node_ready=not_ready_because(node) is None if node else None,
        kubelet_version=(node or {}).get("status", {}).get("nodeInfo", {}).get("kubeletVersion") or None,
        free_state_bytes=state.facts.free_state_bytes,
        clock_offset_seconds=round(state.facts.clock_offset),
        pending_reboot=pending_reboot(state, signs.of(host.name)),
        restarts=signs.of(host.name).restarts,
        cordoned=cordoned,
    )


def _last_backup(snapshot: Snapshot) -> BackupStatus | None:
    good = (last.good for state in snapshot.hosts.values() if (last := state.last_backup) and last.good)
    if (newest := max(good, key=lambda backup: backup.time, default=None)) is None:
        return None
    age = max(0, int((snapshot.taken - newest.time).total_seconds()))
    return BackupStatus(newest.time, age, newest.location)


def etcd_status(snapshot: Snapshot) -> EtcdStatus:
    statuses = {status.member_id: status for status in snapshot.etcd.statuses.values()}
    record = snapshot.record.record if snapshot.record else None
    ours = record.hosts.values() if record and not record.spec.etcd.external else ()
    host_at = {str(each.host.address): each.host.name for each in ours}
    suspects = {*snapshot.etcd.damaged, *snapshot.etcd.undecided}
    unsound = {status.member_id for member_name, status in snapshot.etcd.statuses.items() if member_name in suspects}
    members = []
    for member in snapshot.etcd.members or ():
        own = statuses.get(member.id)
        members.append(
            MemberReport(
                id=member.id,
                name=member.name,
                host=host_at.get(member.address),
                leader=any(status.leader_id == member.id for status in ([own] if own else statuses.values())),
                learner=member.learner,
                healthy=own is not None and own.leader_id is not None and member.id not in unsound,
                version=own.version if own else None,
                database_bytes=own.database_bytes if own else None,
            )
        )
    alarms = tuple(snapshot.etcd.alarms)
    return EtcdStatus(
        cluster_id=min((each.cluster_id for each in statuses.values()), default=None),
        members=tuple(members),
        healthy=bool(members) and not alarms and all(member.healthy and not member.learner for member in members),
        alarms=alarms,
        errors=tuple(sorted(snapshot.etcd.errors.values())),
    )
