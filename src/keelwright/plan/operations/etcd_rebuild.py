"""Replacing the etcd cluster with a new one, which is what `backup restore` and `recover` have in common.

One host holds a snapshot. Once the record names it, every control plane is stopped and all etcd data is set aside.
The snapshot is restored as a cluster of one member, which the others then join as usual. A migration starts the
members of its destination with the same steps.
"""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from datetime import UTC, datetime
from typing import Self

from keelwright.errors import Code, RefusedError
from keelwright.model import paths
from keelwright.model.catalog.version_rules import can_bump_revision, etcd_problems
from keelwright.model.catalog.versions import Version
from keelwright.model.services import API_SERVER, ETCD, KUBELET, PROXY, UNDER_PODS, Effect
from keelwright.model.spec.cluster import Host
from keelwright.model.state.member_names import component_of, host_of
from keelwright.model.state.record import EtcdRebuild, Journal, Record, Run, Stage
from keelwright.model.state.snapshot import Snapshot
from keelwright.model.steps import AddLearner, Enroll, LoadImages, Plan, Restart, Start, Step, Stop, WriteFiles
from keelwright.model.steps.etcd import AnnounceEtcd, RestoreEtcd
from keelwright.plan.checks.preflight import require_fit_hosts
from keelwright.plan.checks.refusals import require_applied_file, require_cluster, require_reachable
from keelwright.plan.context import PlanContext
from keelwright.plan.operations import maintenance
from keelwright.plan.operations.rotate import renewed
from keelwright.plan.phases import precautions, state_writes
from keelwright.plan.phases.quarantine import quarantine
from keelwright.plan.recording import identity_of, opened, state_replicas_for, with_journal, with_spec
from keelwright.plan.request import Goal, Request
from keelwright.plan.sequence import in_turn, one_at_a_time
from keelwright.render.context import RenderContext

# A new etcd cluster begins at a revision that follows the clock, faster than any etcd takes writes. So it is above
# that of every earlier one, even one of which nothing is left.
_EPOCH, _WRITES_A_SECOND = datetime(2025, 1, 1, tzinfo=UTC), 100_000
# For a clock that is behind.
_LEAST_BUMP = 1_000_000
# A returning host may hold generations of the record that the survivors never saw. Ours must be higher.
_GENERATIONS_AHEAD = 1_000_000
_KEPT_IN_JOURNAL = (
    *("history", "former_endpoints", "rotation", "backup", "network_move", "undeleted"),
    *("departed", "fenced", "keys_to_erase", "uncleared", "removed_nodes", "in_maintenance", "substitutions"),
)


class RebuildRequest(Request):
    implies_outage = True

    def overrides_maintenance(self, host: Host) -> bool:
        return host.is_control_plane or host.is_etcd

    def resolved(self, snapshot: Snapshot) -> Self:
        # A fenced host that answers after all is stopped like the others.
        fenced = self.fenced - snapshot.hosts.keys() if snapshot.record else self.fenced
        return replace(super().resolved(snapshot), fenced=fenced)


def goal(request: RebuildRequest, snapshot: Snapshot) -> Goal:
    """Once the first member runs, the rest is an ordinary repair."""
    return Goal(require_applied_file(request, require_cluster(snapshot)), is_planned=False)


def unfinished_run(record: Record) -> Run | None:
    return next((run for run in record.journal.unfinished_runs if run.command in ("restore", "recover")), None)


def successor(request: Request, snapshot: Snapshot, base: Record) -> Record:
    """`base` with a new etcd cluster, its unreachable control-plane hosts fenced, and no change in progress."""
    spec = base.spec
    if spec.etcd.external:
        raise RefusedError(
            "The file names an external etcd, which its owner must bring back.",
            "Or give hosts the etcd role, restore onto them, and then run `keelwright etcd migrate`.",
            code=Code.EXTERNAL_ETCD,
        )
    for written, name in sorted(snapshot.moves.recorded_names.items()):
        raise RefusedError(
            f"{written}: the machine at this address is {name}, and `{request.command}` renames no host.",
            f"Write {name} into the file, and rename it afterwards with `keelwright apply`.",
            code=Code.WRONG_HOST,
        )
    require_fit_etcd(RenderContext(base))
    require_fit_hosts(spec, snapshot, own_vips={endpoint.address for endpoint in RenderContext(base).vips})
    base = maintenance.after_rebuild(_without_unreachable(request, snapshot, base), snapshot)
    # A host that has moved may still use its old address, whichever data etcd has.
    moves = base.journal.moves.model_copy(update={"pending": {}})
    journal = Journal(moves=moves, **{name: getattr(base.journal, name) for name in _KEPT_IN_JOURNAL})
    changes = {"etcd_token": request.uid("store"), "generation": base.generation + _GENERATIONS_AHEAD}
    record = base.model_copy(update={"journal": journal, "stage": Stage.CHANGING, **changes})
    return opened(renewed(with_spec(record, spec, request), request, snapshot.taken), request, snapshot)


def require_fenced(snapshot: Snapshot, names: Iterable[str], fenced: Collection[str]) -> None:
    """Each of these hosts answers, or is fenced."""
    unfenced = [name for name in names if snapshot.is_unreachable(name) and name not in fenced]
    why = "The old cluster may still be running, and then there would be two."
    if_down = f"Bring these hosts back. Or keep them off, and pass --fenced {' --fenced '.join(unfenced)}."
    require_reachable(snapshot, unfenced, why, if_down, Code.NOT_FENCED)


def seeded(record: Record, snapshot: Snapshot, member: str, revision: int) -> Record:
    """`record`, with the decision to restore etcd from the snapshot on `member`, which is at `revision`."""
    seen = max([revision, record.least_revision, *(status.revision for status in snapshot.etcd.statuses.values())])
    first = max(seen + _LEAST_BUMP, int((snapshot.taken - _EPOCH).total_seconds()) * _WRITES_A_SECOND)
    rebuild = EtcdRebuild(origin=host_of(member), seed=component_of(member), bump=first - revision)
    return with_journal(record.model_copy(update={"least_revision": first}), rebuild=rebuild)


def decision(context: PlanContext, preparation: list[Step], reason: str) -> list[list[Step]]:
    """The rounds from the write of that decision onwards."""
    snapshot, record = context.snapshot, context.record
    decide = precautions.point_of_no_return(state_writes.write(snapshot, record, reason, "decided"))
    first = one_at_a_time([*state_writes.copies(snapshot, record), *preparation, decide])
    return [in_turn(first, _replacement(context)), *_forecast(context)]


def can_go_on(snapshot: Snapshot, record: Record) -> bool:
    """Whether the etcd cluster that an unfinished restore or recovery decided on exists, or can still be restored."""
    members = PlanContext(record, snapshot).members
    if rebuild := record.journal.rebuild:
        state = snapshot.hosts.get(rebuild.origin)
        has_seed = state is not None and paths.seed(record.etcd_token, rebuild.seed) in state.seeds
        return has_seed or members.has_data(rebuild.origin)
    try:
        return members.has_quorum or bool(members.revivable)
    except RefusedError:
        return False


def plan_in_progress(request: Request, snapshot: Snapshot, current: Record) -> Plan:
    rebuild = current.journal.rebuild
    assert rebuild
    if not can_go_on(snapshot, current):
        raise RefusedError(
            f"A restore or a recovery is unfinished, and {rebuild.origin} does not answer or has lost its snapshot.",
            "Bring that host back. Or run `keelwright recover` or `keelwright backup restore` again, "
            "with --fenced if it is off for good.",
            code=Code.UNFINISHED,
        )
    record = _without_unreachable(request, snapshot, current)
    context = PlanContext(record, snapshot)
    first = [*state_writes.copies(snapshot, record), *etcd_upload(context, rebuild.origin)]
    if record != current:
        fencing = state_writes.write(snapshot, record, "more hosts are fenced", "fenced")
        first = in_turn(first, [fencing])
    steps = in_turn(first, _replacement(context))
    return Plan.of(precautions.machines(context), steps, *_forecast(context))


def _without_unreachable(request: Request, snapshot: Snapshot, record: Record) -> Record:
    hosts = [each.host for each in record.hosts.values() if each.host.name not in record.fenced]
    critical = [
        host.name for host in hosts if host.is_control_plane or host.is_etcd or host.name in record.state_replicas
    ]
    unreachable = list(filter(snapshot.is_unreachable, critical))
    require_fenced(snapshot, unreachable, request.fenced)
    record = with_journal(record, fenced=(*record.journal.fenced, *(record.hosts[name] for name in unreachable)))
    return record.model_copy(update={"state_replicas": state_replicas_for(record, record.state_replicas)})


def _replacement(context: PlanContext) -> list[Step]:
    record, origin = context.record, context.record.journal.rebuild
    assert origin
    is_restored = context.members.has_data(origin.origin) and context.hosts[origin.origin].etcd_store is not None
    stops: list[Step] = [
        quarantine(name, state, "nothing of the old etcd cluster may run", outage=True)
        for name, state in context.hosts.items()
        if (state.etcd_data or state.unit(API_SERVER).manifest or state.unit(ETCD).manifest)
        and not (is_restored and name == origin.origin)
    ]
    # The file may go back to an older release, and no node may be ahead of its API servers.
    series = Version.parse(record.spec.kubernetes.version).series
    stops += [
        Stop(host=name, component=component, reason="it is newer than the file's release", for_good=True)
        for name, state in context.hosts.items()
        for component in (KUBELET, PROXY)
        if (running := state.version_of(component)) and Version.parse(running).series > series
    ]
    own = member_preparation(context, origin.origin)
    if not is_restored:
        own.append(restore_step(context, origin.origin, [origin.origin], origin.bump, origin.seed))
    done = state_writes.write(
        context.snapshot, with_journal(record, rebuild=None), "the new etcd cluster runs", "refounded"
    )
    announce = AnnounceEtcd(host=origin.origin, reason="members of the old etcd cluster that come back must stay down")
    own = one_at_a_time([*own, first_start(origin.origin), announce, done])
    return in_turn(stops, own)


def _forecast(context: PlanContext) -> list[list[Step]]:
    render_context, origin = context.render_context, context.record.journal.rebuild
    assert origin
    joins: list[Step] = [
        AddLearner(
            host=host_of(member),
            component=component_of(member),
            reason="it joins the new etcd cluster",
            address=render_context.address_of(member),
            voters=(origin.origin,),
        )
        for member in render_context.member_names
        if member != origin.origin
    ]
    starts = [
        Start(host=name, component=API_SERVER, reason="it was stopped") for name in context.hosts_running(API_SERVER)
    ]
    return [in_turn(one_at_a_time(joins), starts), [precautions.VERIFY]]


def require_fit_etcd(render_context: RenderContext) -> None:
    version = render_context.etcd_binary.version
    for problem in (each for each in etcd_problems(version) if each.severity == "refuse"):
        raise RefusedError(problem.message, problem.remedy, code=Code.OLD_ETCD)
    if not can_bump_revision(version):
        raise RefusedError(
            f"etcd {version} cannot raise the revision of restored data, so clients would keep stale caches.",
            "Set etcd.version to 3.5.10 or later in the file.",
            code=Code.OLD_ETCD,
        )


def etcd_upload(context: PlanContext, name: str) -> list[Step]:
    return precautions.uploads(context, name, [context.render_context.etcd_binary], "the host lacks it")


def member_preparation(context: PlanContext, name: str) -> list[Step]:
    """In order. No etcd runs on the host by then."""
    steps: list[Step] = []
    if context.hosts[name].identity is None:
        steps.append(Enroll(host=name, reason="its state disk is blank", identity=identity_of(context.record, name)))
    if context.render_context.runs_pods(name):
        steps += _pod_runtime_steps(context, name)
    rewrites = (context.drift(name, ETCD).rewrite,)
    return [*steps, WriteFiles(host=name, reason="its member needs them", rewrites=rewrites)]


def _pod_runtime_steps(context: PlanContext, name: str) -> Iterator[Step]:
    state, images = context.hosts[name], context.images(name)
    reason = "the member is a pod"
    components = [each for each in UNDER_PODS if context.keeps(name, each)]
    needed = [artifact for component in components for artifact in context.drift(name, component).artifacts]
    yield from precautions.uploads(context, name, [*needed, *images], reason)
    for component in components:
        drift = context.drift(name, component)
        if component == KUBELET:
            yield LoadImages(host=name, reason=reason, artifacts=images)
        if not state.unit(component).ready or drift.effect == Effect.RESTART:
            yield Restart(host=name, component=component, reason=reason, rewrite=drift.rewrite)


def restore_step(context: PlanContext, name: str, members: list[str], bump: int, seed: str | None) -> RestoreEtcd:
    return RestoreEtcd(
        host=name,
        reason=f"the new etcd cluster begins at revision {context.record.least_revision}, and old watches relist",
        token=context.record.etcd_token,
        members=tuple((member, context.render_context.peer_url(member)) for member in members),
        bump=bump,
        seed=seed,
    )


def first_start(name: str) -> Start:
    return Start(host=name, component=ETCD, reason="it is a member of the new etcd cluster")
