"""Upgrades, which `apply` begins when a version changes: their hops, their stages and the gates between those."""

from dataclasses import replace
from itertools import pairwise

from keelwright.errors import Code, RefusedError
from keelwright.model import services as named
from keelwright.model.catalog.version_rules import dependencies, etcd_path, kubernetes_path
from keelwright.model.catalog.versions import ETCD_SERIES, Version
from keelwright.model.spec.cluster import ClusterSpec
from keelwright.model.state.record import Record, Stage
from keelwright.model.state.upgrades import STAGES, Hop, Subject, Upgrade, UpgradeStage, version_in
from keelwright.model.steps import Step, Verify
from keelwright.model.steps.upgrade import CheckRemovedApis, CheckV2Store, TakeLead
from keelwright.plan.checks.refusals import require_control_plane
from keelwright.plan.context import PlanContext
from keelwright.plan.phases import precautions
from keelwright.plan.recording import with_journal
from keelwright.plan.request import UpgradeOptions
from keelwright.plan.stage_transition import Pause, StageTransition
from keelwright.render.context import RenderContext

_SUBJECTS: tuple[Subject, ...] = ("etcd", "kubernetes")
_MEANING = {
    UpgradeStage.ETCD_CANARY: "one member first",
    UpgradeStage.ETCD: "all members",
    UpgradeStage.API_CANARY: "one API server first",
    UpgradeStage.API_SERVERS: "all API servers",
    UpgradeStage.CONTROLLER_CANARY: "one controller manager and one scheduler first",
    UpgradeStage.COMMIT: "API servers stop emulating the old one",
    UpgradeStage.CONTROLLERS: "all controller managers and schedulers",
    UpgradeStage.NODES: "the nodes",
}


def with_upgrade(current: Record, changed: Record, *, etcd_follows: bool = False) -> Record:
    """`changed` has another file than `current`. This adds what that means for the versions.

    An etcd that the file names goes first. One that comes with Kubernetes follows it, since a minor of etcd is never
    undone, and every gate of Kubernetes must still lead back to the cluster as it was.
    """
    under_way, spec = current.journal.upgrade, changed.spec
    if current.stage == Stage.BOOTSTRAP:
        return changed
    if under_way is None:
        subjects = reversed(_SUBJECTS) if etcd_follows else _SUBJECTS
        hops = tuple(hop for subject in subjects for hop in _hops(current, spec, subject))
        return with_journal(changed, upgrade=Upgrade(hops=hops, before=current.spec, after=spec) if hops else None)
    if all(version_in(spec, subject) == version_in(under_way.after, subject) for subject in _SUBJECTS):
        return with_journal(changed, upgrade=under_way.model_copy(update={"after": spec, "going_back": False}))
    if shortened := _without_pending_etcd(under_way, spec):
        return with_journal(changed, upgrade=shortened)
    first, resting = under_way.hops[0], current.model_copy(update={"spec": between_hops(current.spec, under_way)})
    if under_way.is_committed:
        return with_journal(changed, upgrade=_back_after_etcd(resting, under_way, spec))
    if version_in(spec, first.subject) not in (first.old, version_in(under_way.before, first.subject)) or any(
        hop.is_minor for subject in _SUBJECTS for hop in _hops(resting, spec, subject)
    ):
        raise RefusedError(
            f"The upgrade of {under_way.hops[0]} is unfinished, and the file names other versions.",
            "Finish it with the file that began it, or run `keelwright rollback`.",
            code=Code.UNFINISHED,
        )
    if under_way.going_back:
        return changed
    # At once, since the present stage may be one that can never be reached.
    stages = _stages(current, under_way)
    earlier = stages[max(0, stages.index(under_way.stage) - 1)]
    return with_journal(changed, upgrade=under_way.model_copy(update={"going_back": True, "stage": earlier}))


def _without_pending_etcd(upgrade: Upgrade, spec: ClusterSpec) -> Upgrade | None:
    """For a file that is edited during the Kubernetes upgrade to pin the etcd version that still runs."""
    hops = tuple(hop for hop in upgrade.hops if hop.subject == "kubernetes")
    if not (upgrade.etcd_follows and hops):
        return None
    if (spec.kubernetes.version, spec.etcd.version) != (hops[-1].new, upgrade.hops[len(hops)].old):
        return None
    return upgrade.model_copy(update={"hops": hops, "after": spec, "going_back": False})


def _back_after_etcd(resting: Record, upgrade: Upgrade, spec: ClusterSpec) -> Upgrade:
    """A patch of Kubernetes can always go back. The minor of etcd that followed it is finished first, and stays."""
    first = upgrade.hops[0]
    if first.subject == "etcd" and not resting.journal.past_return and spec.etcd.version == first.new:
        hops = _hops(resting, spec, "kubernetes")
        if not any(hop.is_minor for hop in hops):
            return upgrade.model_copy(update={"hops": (first, *hops), "before": resting.spec, "after": spec})
    raise no_way_back(resting, f"The upgrade of {first} is past its point of no return")


def no_way_back(record: Record, cause: str) -> RefusedError:
    backup = record.journal.backup or "BACKUP"
    return RefusedError(
        f"{cause}: the data may have a format that the older release does not know.",
        f"Go forward. Or put the old version into the file and run `keelwright backup restore {backup}`, "
        "which loses what was written since.",
        code=Code.PAST_RETURN,
    )


def between_hops(spec: ClusterSpec, upgrade: Upgrade) -> ClusterSpec:
    """`spec` with the versions and the settings that all components have between two upgrade hops."""
    sections: dict[str, object] = {}
    for subject in _SUBJECTS:
        if hop := next((hop for hop in upgrade.hops if hop.subject == subject), None):
            sections[subject] = getattr(upgrade.before, subject).model_copy(update={"version": hop.old})
    for field in ("pools", "hosts") if "kubernetes" in sections else ():
        before = {each.name: each.kubelet for each in getattr(upgrade.before, field)}
        owners = getattr(spec, field)
        sections[field] = tuple(
            each.model_copy(update={"kubelet": before.get(each.name, each.kubelet)}) for each in owners
        )
    return spec.model_copy(update=sections)


def next_stage(
    record: Record, context: PlanContext, options: UpgradeOptions | None, title: str
) -> StageTransition | Pause | None:
    upgrade = record.journal.upgrade
    if upgrade is None:
        return None
    hop, stage = upgrade.hops[0], upgrade.stage
    if options is None:
        cause = f"The upgrade of {hop} is unfinished, and `{title}` has left it as it was."
        return Pause(cause, "`keelwright apply` resumes it.", (precautions.VERIFY,))
    stages = _stages(record, upgrade)
    position = stages.index(stage)
    if upgrade.going_back:
        earlier = upgrade.model_copy(update={"stage": stages[position - 1]}) if position else None
        return StageTransition(with_journal(record, upgrade=earlier), f"back from {stage}", f"{hop} goes back")

    gates = _gates(context, upgrade, options)
    if pause := _pause(options, record, upgrade, gates):
        return pause
    if position + 1 == len(stages):
        return _next_hop(record, upgrade)
    require_control_plane(
        record,
        context.snapshot,
        "A control-plane node or an etcd member that misses the upgrade would break the version skew policy.",
    )
    later = upgrade.model_copy(update={"stage": stages[position + 1], "is_prepared": True})
    if stage == UpgradeStage.STAGING and record.journal.past_return:
        # What came before cannot be undone. This hop can.
        record = with_journal(record, previous=between_hops(record.spec, upgrade), past_return=False)
    commits = later.is_committed and not upgrade.is_committed
    record, reason = with_journal(record, upgrade=later), f"{hop}: {_MEANING[later.stage]}"
    if commits and (previous := _previous_with_new_etcd(record, later)):
        record = with_journal(record, previous=previous)
        reason += f"; from here on only Kubernetes can go back, to {previous.kubernetes.version}"
    elif commits:
        record = with_journal(record, past_return=True)
    return StageTransition(record, f"{later.stage} {hop.new}", reason, gates, is_past_return=commits)


def _previous_with_new_etcd(record: Record, upgrade: Upgrade) -> ClusterSpec | None:
    """What `rollback` leads to once a minor of etcd has followed a patch of Kubernetes."""
    previous, hop = record.journal.previous, upgrade.hops[0]
    if not (upgrade.etcd_follows and hop.subject == "etcd" and previous):
        return None
    if previous.kubernetes.version == record.spec.kubernetes.version:
        return None
    settings = (upgrade.after if len(upgrade.hops) == 1 else upgrade.before).etcd
    return previous.model_copy(update={"etcd": settings.model_copy(update={"version": hop.new})})


def first_checks(context: PlanContext, options: UpgradeOptions) -> list[Step]:
    """Before the file is recorded, so that a refusal leaves nothing behind. They are made again after the staging."""
    upgrade, sealed = context.record.journal.upgrade, context.snapshot.record
    if upgrade is None or sealed is None or sealed.record.journal.upgrade:
        return []
    control_planes = tuple(name for name in context.hosts if context.runs(name, named.API_SERVER))
    steps = _preparation(context, upgrade, options)
    return [replace(step, control_planes=control_planes) for step in steps if isinstance(step, CheckRemovedApis)]


def _stages(record: Record, upgrade: Upgrade) -> list[UpgradeStage]:
    """A single member cannot be a canary, since no other would keep the cluster at the old minor."""
    has_canary = len(RenderContext(record).member_names) > 1 or upgrade.stage == UpgradeStage.ETCD_CANARY
    return [each for each in STAGES[upgrade.hops[0].subject] if has_canary or each != UpgradeStage.ETCD_CANARY]


def _hops(current: Record, spec: ClusterSpec, subject: Subject) -> list[Hop]:
    old, new = version_in(current.spec, subject), version_in(spec, subject)
    if old == new or (subject == "etcd" and spec.etcd.external):
        return []
    if Version.parse(new).series < Version.parse(old).series:
        raise no_way_back(current, f"{subject}.version cannot go back from {old} to {new}")
    if subject == "etcd":
        return [Hop(subject=subject, old=first, new=second) for first, second in pairwise((old, *etcd_path(old, new)))]
    source = spec.artifacts.source
    return [
        Hop(subject=subject, old=first, new=second, dependencies=dependencies(second, source))
        for first, second in pairwise((old, *kubernetes_path(old, new, source)))
    ]


def _next_hop(record: Record, upgrade: Upgrade) -> StageTransition:
    rest = upgrade.model_copy(update={"hops": upgrade.hops[1:], "stage": UpgradeStage.STAGING})
    record = record.model_copy(update={"dependencies": {**record.dependencies, **upgrade.hops[0].dependencies}})
    record, gates = with_journal(record, upgrade=rest if rest.hops else None), list[Step]()
    old, new = (Version.parse(version_in(each, "kubernetes")) for each in (upgrade.before, upgrade.after))
    if upgrade.etcd_follows and not rest.hops and old.series != new.series and (previous := record.journal.previous):
        # The change was a minor of Kubernetes. A `rollback` that took only etcd back would not be its undoing.
        if not record.journal.past_return:
            gates.append(Verify(reason="etcd can still go back"))
        previous = previous.model_copy(update={"kubernetes": upgrade.before.kubernetes})
        record = with_journal(record, previous=previous, past_return=True)
    return StageTransition(record, f"after {upgrade.hops[0].new}", f"{upgrade.hops[0]} is done", tuple(gates))


def _gates(context: PlanContext, upgrade: Upgrade, options: UpgradeOptions) -> tuple[Step, ...]:
    control_planes, canary = context.hosts_running(named.API_SERVER), context.render_context.canary(named.API_SERVER)
    if upgrade.stage == UpgradeStage.STAGING:
        checks = _v2_checks(context, upgrade)
        if upgrade.etcd_follows and upgrade.hops[0].subject == "etcd":
            checks.insert(0, Verify(reason="the Kubernetes upgrade is verified before etcd changes"))
        return (*checks, *_preparation(context, upgrade, options))
    verify = Verify(reason="the canary is verified before any other host follows")
    if upgrade.stage == UpgradeStage.CONTROLLER_CANARY:
        rivals = tuple(name for name in control_planes if name != canary)
        leads = (
            TakeLead(host=canary, component=component, reason="a standby cannot be verified", rivals=rivals)
            for component in (named.CONTROLLER_MANAGER, named.SCHEDULER)
        )
        return (*(leads if rivals else ()), verify)
    return (verify,) if upgrade.stage in (UpgradeStage.ETCD_CANARY, UpgradeStage.API_CANARY) else ()


def _preparation(context: PlanContext, upgrade: Upgrade, options: UpgradeOptions) -> list[Step]:
    if upgrade.is_prepared:
        return []
    steps = precautions.backup(context, "every upgrade takes one first")
    if any(hop.subject == "kubernetes" and hop.is_minor for hop in upgrade.hops) and not options.allow_removed_apis:
        control_planes, target = context.hosts_running(named.API_SERVER), upgrade.after.kubernetes.version
        steps.insert(
            0, CheckRemovedApis(reason="their clients would break", control_planes=control_planes, target=target)
        )
    return steps


def _v2_checks(context: PlanContext, upgrade: Upgrade) -> list[Step]:
    """Just before the etcd hop, and for the first etcd hop also at the very start, while nothing has changed."""
    hops = upgrade.hops[:1] if upgrade.is_prepared else upgrade.hops
    hop = next((hop for hop in hops if hop.subject == "etcd"), None)
    if not (hop and hop.is_minor and ETCD_SERIES[Version.parse(hop.new).series].drops_v2_store):
        return []
    reason = f"etcd {hop.new} does not start on data of the v2 API"
    return [CheckV2Store(host=name, reason=reason) for name in context.hosts_running(named.ETCD)]


def _pause(options: UpgradeOptions, record: Record, upgrade: Upgrade, gates: tuple[Step, ...]) -> Pause | None:
    hop, way_back = upgrade.hops[0], "" if record.journal.past_return else ", and `keelwright rollback` goes back"
    remedy = f"`keelwright apply` without that option goes on{way_back}."
    if options.pause_after_canary and upgrade.stage in (UpgradeStage.ETCD_CANARY, UpgradeStage.API_CANARY):
        return Pause(f"The canary has gone from {hop}, and has passed its gate.", remedy, gates)
    if not options.pause_before_commit:
        return None
    if upgrade.stage == UpgradeStage.CONTROLLER_CANARY:
        return Pause(f"All API servers and the leading controllers have gone from {hop}.", remedy, gates)
    if hop.subject == "etcd" and hop.is_minor and upgrade.stage == _stages(record, upgrade)[-2]:
        return Pause(f"The next stage of the upgrade of {hop} is its point of no return.", remedy, gates)
    return None
