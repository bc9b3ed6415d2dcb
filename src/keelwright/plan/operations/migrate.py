"""`etcd migrate`. Until the cut-over the source is only read, so to cancel is to unblock the API servers."""

from keelwright.errors import Code, RefusedError
from keelwright.model.services import API_SERVER, ETCD, ETCD_BALANCER
from keelwright.model.spec.cluster import ClusterSpec, Role
from keelwright.model.state.record import Migration, Record, Stage
from keelwright.model.state.snapshot import Snapshot, with_causes
from keelwright.model.steps import Plan, Restart, SetAsideEtcd, Start, Step, Verify, WriteFiles
from keelwright.model.steps.etcd import BlockApiServer, CheckDestination, CompareKeys, CopyKeys, UnblockApiServer
from keelwright.plan import etcd_version
from keelwright.plan.checks.preflight import require_fit_hosts
from keelwright.plan.checks.refusals import (
    described,
    remedy_for,
    require_cluster,
    require_reachable,
    require_same_ca,
    unfinished_migration,
)
from keelwright.plan.context import PlanContext
from keelwright.plan.operations import etcd_rebuild
from keelwright.plan.phases import precautions, state_writes
from keelwright.plan.phases.baseline import baseline
from keelwright.plan.recording import opened, with_journal, with_spec
from keelwright.plan.request import Goal, Request, Undo
from keelwright.plan.sequence import in_turn, one_at_a_time

# The source goes on taking writes during the copy. What it gains beyond this is made up for by writes.
# It is small, because going back to an external source takes as many writes to it.
REVISION_HEADROOM = 10_000
# Any other error before the cut-over cancels the migration.
_UNRELATED_ERRORS = {
    *(Code.BAD_INPUT, Code.DECLINED, Code.EVICTION, Code.LOCKED),
    *(Code.NO_MAJORITY, Code.OVERWRITE, Code.REMOVAL, Code.UNFINISHED),
}
VERIFY_FIRST = Verify(reason="the old members are removed only after the new etcd cluster is verified")


class MigrateRequest(Request):
    command = "migrate"
    implies_outage = True


def goal(request: MigrateRequest, snapshot: Snapshot) -> Goal:
    current = require_cluster(snapshot)
    spec = etcd_version.to_apply(request.spec, current)
    if current.is_migrating:
        return Goal(resumed(current, spec))
    if spec != current.spec:
        require_same_ca(current.spec, spec)
        return Goal(begun(request, current, spec))
    if not current.journal.migrated:
        raise RefusedError(
            "The file names the etcd that the API servers use now.",
            "Name the destination in it: give the etcd role to other hosts, or set etcd.external.",
            code=Code.SAME_STORE,
        )
    return Goal(current)


def begun(request: Request, current: Record, destination: ClusterSpec) -> Record:
    """The destination's hosts are enrolled, so that they are reset if the migration is cancelled."""
    if current.stage != Stage.SETTLED:
        raise RefusedError("The last run is unfinished.", "Finish it with `keelwright apply`.", code=Code.UNFINISHED)
    if _without_etcd(current.spec) != _without_etcd(destination):
        raise RefusedError(
            "The file changes more than where etcd runs, and a migration changes nothing else.",
            "Apply the other changes before or after it.",
            code=Code.FILE_DIFFERS,
        )
    sources = {host.name for host in current.spec.etcd_hosts}
    if shared := [host.name for host in destination.etcd_hosts if host.name in sources]:
        raise RefusedError(
            f"{', '.join(shared)} would be in both the old etcd and the new one.",
            "Name other hosts for the destination. To move members one by one, use `keelwright apply`.",
            code=Code.SAME_STORE,
        )
    hosts = {**with_spec(current, destination, request).hosts, **current.hosts}
    return with_journal(current.model_copy(update={"hosts": hosts}), migration=Migration(destination=destination))


def resumed(current: Record, spec: ClusterSpec) -> Record:
    if not (current.journal.migration and spec == current.journal.migration.destination):
        raise unfinished_migration()
    return current


def require_source_kept(current: Record, spec: ClusterSpec, snapshot: Snapshot) -> None:
    """After the cut-over, a host of the old etcd would set its data aside to join the new one, which may yet fail."""

    def may_have_source(name: str) -> bool:
        state = snapshot.hosts.get(name)
        return not state.is_of_etcd_cluster(current.etcd_token) if state else name in current.hosts

    joining = {host.name for host in spec.etcd_hosts} - {host.name for host in current.spec.etcd_hosts}
    if current.journal.migration and (taken := sorted(filter(may_have_source, joining))):
        raise RefusedError(
            f"A migration of etcd is past its cut-over, and {', '.join(taken)} must keep the old data until it ends.",
            "Finish it first, with the command and the file that began it.",
            code=Code.UNFINISHED,
        )


def cancelled(record: Record) -> Record:
    return with_journal(record, migration=None)


def undo(record: Record, error_code: Code) -> Undo | None:
    def report(after: Record | None) -> str:
        if after is None or after.etcd_token == record.etcd_token:
            return "The change was undone."
        return "The cut-over had been recorded, so the migration was finished instead."

    # An earlier run may have left the API servers blocked.
    return Undo(report, even_if_unchanged=True) if record.is_migrating and error_code not in _UNRELATED_ERRORS else None


def plan_in_progress(request: Request, snapshot: Snapshot, goal: Goal) -> Plan:
    record = opened(goal.record, request, snapshot)
    source = PlanContext(record, snapshot)
    reader = _reader(source)
    destination = PlanContext(_cut_over(request, record, snapshot), snapshot)
    _require_all_reachable(destination)
    after, control_planes = destination.record, list(record.state_replicas)

    if after.spec.etcd.external:
        is_empty = CheckDestination(reason="it must be empty", destination=after, source=reader)
        checks = [precautions.external_check(destination, is_new=None), is_empty]
    else:
        checks = precautions.route_checks(destination, [host.name for host in after.spec.etcd_hosts], [])
    opening = [*state_writes.copies(snapshot, record), *checks]
    opening = one_at_a_time([*opening, *precautions.backup(source, "every migration takes one first")])
    opening += baseline(request, snapshot, goal)
    begin = state_writes.write(snapshot, record, record.journal.history[-1].summary, "begun")
    steps = in_turn(opening, [begin])
    steps += _bootstrap(destination, after_key=begin.key)

    cut_over = state_writes.write(snapshot, after, "from here on the migration can only be finished", "cut-over")
    steps = in_turn(
        steps,
        [CopyKeys(reason="the bulk is copied while clients still write", destination=after, source=reader)],
        [
            BlockApiServer(host=name, reason="nobody may write to the source any more", outage=True)
            for name in control_planes
        ],
        [CompareKeys(reason="every key, value and lease must be the same", destination=after, source=reader)],
        [precautions.point_of_no_return(cut_over)],
    )
    for name in control_planes:
        # One at a time: the first API server ends the outage, and starts sooner without the others.
        switch = _switch(destination, name)
        steps += [step.waiting_for({steps[-1].key}) for step in switch[:1]] + one_at_a_time(switch)[1:]
    rounds = (_unblocking(source), precautions.machines(destination), steps, [VERIFY_FIRST])
    warning = f"Only the keys under {source.render_context.etcd_prefix} are copied. Any others stay with the old etcd."
    return Plan.of(*rounds, warnings=(warning,))


def _unblocking(source: PlanContext) -> list[Step]:
    """For API servers that a killed run left blocked. The copy starts again, and clients need not wait for it."""
    copies, steps = state_writes.copies(source.snapshot, source.record), list[Step]()
    for name in (name for name, state in source.hosts.items() if state.is_api_blocked):
        lift = UnblockApiServer(host=name, reason="the copy starts again")
        steps += one_at_a_time([lift, Start(host=name, component=API_SERVER, reason="it was blocked")])
    return in_turn(copies, steps) if steps else []


def _without_etcd(spec: ClusterSpec) -> object:
    roles = {host.name: tuple(role for role in host.roles if role != Role.ETCD) for host in spec.nodes}
    nodes = [host.model_copy(update={"roles": roles[host.name]}) for host in spec.nodes]
    return nodes, spec.model_dump(exclude={"hosts", "etcd", "backup", "verify", "repair"})


def _reader(source: PlanContext) -> str | None:
    members = source.members
    if not any(status.leader_id for status in source.snapshot.etcd.statuses.values()):
        message = "The etcd that the API servers use now has no leader, or does not answer"
        raise RefusedError(
            f"{with_causes(message, source.snapshot.etcd.errors)}.",
            "Repair it first: `keelwright apply` with the file as it was.",
            code=Code.QUORUM,
        )
    # A follower that reads all the data does not hold up the leader's heartbeats.
    return min(
        filter(members.is_up, members.voters), key=lambda member: (member == members.leader, member), default=None
    )


def _cut_over(request: Request, record: Record, snapshot: Snapshot) -> Record:
    migration = record.journal.migration
    assert migration
    revision = max(status.revision for status in snapshot.etcd.statuses.values()) + REVISION_HEADROOM
    after = with_spec(record, migration.destination, request)
    return with_journal(
        after.model_copy(update={"etcd_token": request.uid("store"), "least_revision": revision}),
        migration=migration.model_copy(update={"is_cut_over": True}),
        previous=None if request.goes_back else record.spec,
        changing_file=True,
        past_return=True,
        migrated=True,
    )


def _require_all_reachable(destination: PlanContext) -> None:
    snapshot, spec = destination.snapshot, destination.record.spec
    if unreachable := [host.name for host in spec.control_planes if host.name not in snapshot.hosts]:
        raise RefusedError(
            f"An API server that is not blocked could go on writing to the old etcd. "
            f"{described(snapshot, unreachable)}.",
            remedy_for(
                snapshot, unreachable, "Bring these hosts back, or take them out of the file and apply that first."
            ),
            code=Code.UNREACHABLE,
        )
    members = (host.name for host in spec.etcd_hosts)
    require_reachable(snapshot, members, "Every host of the new etcd must answer.", "Bring it up, or correct the file.")
    require_fit_hosts(spec, snapshot)
    if not spec.etcd.external:
        etcd_rebuild.require_fit_etcd(destination.render_context)


def _bootstrap(destination: PlanContext, after_key: str) -> list[Step]:
    """Every run creates the destination again, since it holds nothing of value before the cut-over."""
    initial_members = [host.name for host in destination.record.spec.etcd_hosts]
    steps: list[Step] = []
    for name in initial_members:
        state, uid = destination.hosts[name], destination.record.hosts[name].uid
        own = etcd_rebuild.etcd_upload(destination, name)
        if state.identity and (state.etcd_data or state.unit(ETCD).manifest):
            own.append(SetAsideEtcd(host=name, reason="it is left from an earlier attempt", host_uid=uid))
        own += etcd_rebuild.member_preparation(destination, name)
        own.append(
            etcd_rebuild.restore_step(destination, name, initial_members, destination.record.least_revision, None)
        )
        steps += [step.waiting_for({after_key}) for step in one_at_a_time(own)]
    return in_turn(steps, map(etcd_rebuild.first_start, initial_members))


def _switch(destination: PlanContext, name: str) -> list[Step]:
    def restart(component: str) -> Restart:
        rewrite = destination.drift(name, component).rewrite
        return Restart(host=name, component=component, reason="it must use the new etcd", rewrite=rewrite)

    balancer = [restart(ETCD_BALANCER)] if destination.keeps(name, ETCD_BALANCER) else []
    # The files are written before the block is lifted, so that not even a reboot starts it on the old etcd.
    rewrites = (destination.drift(name, API_SERVER).rewrite,)
    files = WriteFiles(host=name, reason="they name the new etcd", rewrites=rewrites, label=API_SERVER)
    return [*balancer, files, UnblockApiServer(host=name, reason="the cut-over is recorded"), restart(API_SERVER)]
