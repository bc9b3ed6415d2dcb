"""What a changed version does to the record, and the way from each stage of an upgrade to the next."""

from dataclasses import replace
from itertools import pairwise

from keelwright.errors import RefusedError
from keelwright.model import services as named
from keelwright.model.catalog.version_rules import companions, etcd_path, kubernetes_path
from keelwright.model.catalog.versions import ETCD_SERIES, Version
from keelwright.model.spec.cluster import ClusterSpec
from keelwright.model.state.record import Record, Stage
from keelwright.model.state.upgrades import STAGES, Leg, Subject, Upgrade, UpgradeStage, version_in
from keelwright.model.steps import Step, Verify
from keelwright.model.steps.upgrade import CheckRemovedApis, CheckV2Store, TakeLead
from keelwright.plan.context import Situation
from keelwright.plan.phases import precautions
from keelwright.plan.recording import with_journal
from keelwright.plan.request import Request
from keelwright.plan.stage_transition import Halt, Passage, require_control_plane
from keelwright.render.context import Blueprint

_SUBJECTS: tuple[Subject, ...] = ("etcd", "kubernetes")
_MEANING = {
    UpgradeStage.ETCD_CANARY: "one member first",
    UpgradeStage.ETCD: "all members",
    UpgradeStage.API_CANARY: "one API server first",
    UpgradeStage.API_SERVERS: "all API servers",
    UpgradeStage.CONTROLLER_CANARY: "one controller manager and one scheduler first",
    UpgradeStage.COMMIT: "no API server behaves as the old release any more",
    UpgradeStage.CONTROLLERS: "all controller managers and schedulers",
    UpgradeStage.NODES: "the nodes",
}


def with_upgrade(current: Record, changed: Record, *, etcd_follows: bool = False) -> Record:
    """`changed` has another file than `current`. This adds what that means for the versions.

    An etcd that the file names goes first. One that comes with Kubernetes follows it, since a minor of etcd is never
    undone, and every gate of Kubernetes must still lead back to the cluster as it was.
    """
    under_way, spec = current.journal.upgrade, changed.spec
    if current.stage == Stage.FOUNDING:
        return changed
    if under_way is None:
        subjects = reversed(_SUBJECTS) if etcd_follows else _SUBJECTS
        legs = tuple(leg for subject in subjects for leg in _legs(current, spec, subject))
        return with_journal(changed, upgrade=Upgrade(legs=legs, before=current.spec, after=spec) if legs else None)
    if all(version_in(spec, subject) == version_in(under_way.after, subject) for subject in _SUBJECTS):
        return with_journal(changed, upgrade=under_way.model_copy(update={"after": spec, "going_back": False}))
    if shortened := _without_pending_etcd(under_way, spec):
        return with_journal(changed, upgrade=shortened)
    first, resting = under_way.legs[0], current.model_copy(update={"spec": at_rest(current.spec, under_way)})
    if under_way.is_committed:
        return with_journal(changed, upgrade=_back_after_etcd(resting, under_way, spec))
    if version_in(spec, first.subject) not in (first.old, version_in(under_way.before, first.subject)) or any(
        leg.is_minor for subject in _SUBJECTS for leg in _legs(resting, spec, subject)
    ):
        raise RefusedError(
            f"The upgrade of {under_way.legs[0]} is unfinished, and the file names other versions.",
            "Finish it with the file that began it, or run `keelwright rollback`.",
            code="unfinished",
        )
    if under_way.going_back:
        return changed
    # At once, since the present stage may be one that can never be reached.
    stages = _stages(current, under_way)
    earlier = stages[max(0, stages.index(under_way.stage) - 1)]
    return with_journal(changed, upgrade=under_way.model_copy(update={"going_back": True, "stage": earlier}))


def _without_pending_etcd(upgrade: Upgrade, spec: ClusterSpec) -> Upgrade | None:
    """For a file that has come to name the etcd that still runs, while Kubernetes is under way."""
    legs = tuple(leg for leg in upgrade.legs if leg.subject == "kubernetes")
    if not (upgrade.etcd_follows and legs):
        return None
    if (spec.kubernetes.version, spec.etcd.version) != (legs[-1].new, upgrade.legs[len(legs)].old):
        return None
    return upgrade.model_copy(update={"legs": legs, "after": spec, "going_back": False})


def _back_after_etcd(resting: Record, upgrade: Upgrade, spec: ClusterSpec) -> Upgrade:
    """A patch of Kubernetes can always go back. The minor of etcd that followed it is finished first, and stays."""
    first = upgrade.legs[0]
    if first.subject == "etcd" and not resting.journal.past_return and spec.etcd.version == first.new:
        legs = _legs(resting, spec, "kubernetes")
        if not any(leg.is_minor for leg in legs):
            return upgrade.model_copy(update={"legs": (first, *legs), "before": resting.spec, "after": spec})
    raise no_way_back(resting, f"The upgrade of {first} is past its point of no return")


def no_way_back(record: Record, cause: str) -> RefusedError:
    backup = record.journal.backup or "BACKUP"
    return RefusedError(
        f"{cause}: the data may have a form that the older release does not know.",
        f"Go forward. Or put the old version into the file and run `keelwright backup restore {backup}`, "
        "which loses what was written since.",
        code="past-return",
    )


def at_rest(spec: ClusterSpec, upgrade: Upgrade) -> ClusterSpec:
    """`spec` with the versions and the settings that all components have between two legs."""
    sections: dict[str, object] = {}
    for subject in _SUBJECTS:
        if leg := next((leg for leg in upgrade.legs if leg.subject == subject), None):
            sections[subject] = getattr(upgrade.before, subject).model_copy(update={"version": leg.old})
    return spec.model_copy(update=sections)


def onward(record: Record, situation: Situation, request: Request) -> Passage | Halt | None:
    """`situation` is that of `record`, and nothing in it is left to do."""
    upgrade = record.journal.upgrade
    if upgrade is None:
        return None
    leg, stage = upgrade.legs[0], upgrade.stage
    if request.command not in ("apply", "rollback"):
        cause = f"The upgrade of {leg} is unfinished, and `{request.title}` has left it as it was."
        return Halt(
            cause, "`keelwright apply` goes on with it.", (Verify(reason="every change is proved by behaviour"),)
        )
    stages = _stages(record, upgrade)
    position = stages.index(stage)
    if upgrade.going_back:
        earlier = upgrade.model_copy(update={"stage": stages[position - 1]}) if position else None
        return Passage(with_journal(record, upgrade=earlier), f"back from {stage}", f"{leg} goes back")

    gates = _gates(situation, upgrade, request)
    if halt := _halt(request, upgrade, gates):
        return halt
    if position + 1 == len(stages):
        return _next_leg(record, upgrade)
    require_control_plane(record, situation.snapshot, "A master or a member that is left behind would break the skew.")
    later = upgrade.model_copy(update={"stage": stages[position + 1], "is_prepared": True})
    if stage == UpgradeStage.STAGING and record.journal.past_return:
        # What came before cannot be undone. This leg can.
        record = with_journal(record, previous=at_rest(record.spec, upgrade), past_return=False)
    commits = later.is_committed and not upgrade.is_committed
    record, reason = with_journal(record, upgrade=later), f"{leg}: {_MEANING[later.stage]}"
    if commits and (previous := _previous_with_new_etcd(record, later)):
        record = with_journal(record, previous=previous)
        reason += f"; from here on only Kubernetes can go back, to {previous.kubernetes.version}"
    elif commits:
        record = with_journal(record, past_return=True)
    return Passage(record, f"{later.stage} {leg.new}", reason, gates, is_past_return=commits)


def _previous_with_new_etcd(record: Record, upgrade: Upgrade) -> ClusterSpec | None:
    """What `rollback` leads to once a minor of etcd has followed a patch of Kubernetes."""
    previous, leg = record.journal.previous, upgrade.legs[0]
    if not (upgrade.etcd_follows and leg.subject == "etcd" and previous):
        return None
    if previous.kubernetes.version == record.spec.kubernetes.version:
        return None
    settings = (upgrade.after if len(upgrade.legs) == 1 else upgrade.before).etcd
    return previous.model_copy(update={"etcd": settings.model_copy(update={"version": leg.new})})


def first_checks(situation: Situation, request: Request) -> list[Step]:
    """Before the file is recorded, so that a refusal leaves nothing behind. They are made again after the staging."""
    upgrade, sealed = situation.record.journal.upgrade, situation.snapshot.record
    if upgrade is None or sealed is None or sealed.record.journal.upgrade:
        return []
    masters = tuple(name for name in situation.hosts if situation.runs(name, named.API_SERVER))
    steps = _preparation(situation, upgrade, request)
    return [replace(step, masters=masters) for step in steps if isinstance(step, CheckRemovedApis)]


def _stages(record: Record, upgrade: Upgrade) -> list[UpgradeStage]:
    """A lone member is no canary: there is nobody to keep the cluster at the old minor."""
    has_canary = len(Blueprint(record).seats) > 1 or upgrade.stage == UpgradeStage.ETCD_CANARY
    return [each for each in STAGES[upgrade.legs[0].subject] if has_canary or each != UpgradeStage.ETCD_CANARY]


def _legs(current: Record, spec: ClusterSpec, subject: Subject) -> list[Leg]:
    old, new = version_in(current.spec, subject), version_in(spec, subject)
    if old == new or (subject == "etcd" and spec.etcd.external):
        return []
    if Version.parse(new).series < Version.parse(old).series:
        raise no_way_back(current, f"{subject}.version cannot go back from {old} to {new}")
    if subject == "etcd":
        return [Leg(subject=subject, old=first, new=second) for first, second in pairwise((old, *etcd_path(old, new)))]
    source = spec.artifacts.source
    return [
        Leg(subject=subject, old=first, new=second, companions=companions(second, source))
        for first, second in pairwise((old, *kubernetes_path(old, new, source)))
    ]


def _next_leg(record: Record, upgrade: Upgrade) -> Passage:
    rest = upgrade.model_copy(update={"legs": upgrade.legs[1:], "stage": UpgradeStage.STAGING})
    record = record.model_copy(update={"companions": {**record.companions, **upgrade.legs[0].companions}})
    record, gates = with_journal(record, upgrade=rest if rest.legs else None), list[Step]()
    old, new = (Version.parse(version_in(each, "kubernetes")) for each in (upgrade.before, upgrade.after))
    if upgrade.etcd_follows and not rest.legs and old.series != new.series and (previous := record.journal.previous):
        # The change was a minor of Kubernetes. A `rollback` that took only etcd back would not be its undoing.
        if not record.journal.past_return:
            gates.append(Verify(reason="etcd can still go back"))
        previous = previous.model_copy(update={"kubernetes": upgrade.before.kubernetes})
        record = with_journal(record, previous=previous, past_return=True)
    return Passage(record, f"after {upgrade.legs[0].new}", f"{upgrade.legs[0]} is done", tuple(gates))


def _gates(situation: Situation, upgrade: Upgrade, request: Request) -> tuple[Step, ...]:
    masters, canary = situation.keepers_of(named.API_SERVER), situation.blueprint.canary(named.API_SERVER)
    if upgrade.stage == UpgradeStage.STAGING:
        checks = _v2_checks(situation, upgrade)
        if upgrade.etcd_follows and upgrade.legs[0].subject == "etcd":
            checks.insert(0, Verify(reason="what came before is proved before etcd changes"))
        return (*checks, *_preparation(situation, upgrade, request))
    proof = Verify(reason="the canary is judged by behaviour before any other host follows")
    if upgrade.stage == UpgradeStage.CONTROLLER_CANARY:
        rivals = tuple(name for name in masters if name != canary)
        leads = (
            TakeLead(host=canary, component=component, reason="one that stands by proves nothing", rivals=rivals)
            for component in (named.CONTROLLER_MANAGER, named.SCHEDULER)
        )
        return (*(leads if rivals else ()), proof)
    return (proof,) if upgrade.stage in (UpgradeStage.ETCD_CANARY, UpgradeStage.API_CANARY) else ()


def _preparation(situation: Situation, upgrade: Upgrade, request: Request) -> list[Step]:
    if upgrade.is_prepared:
        return []
    steps = precautions.backup(situation, "every upgrade takes one first")
    if any(leg.subject == "kubernetes" and leg.is_minor for leg in upgrade.legs) and not request.allow_removed_apis:
        masters, target = situation.keepers_of(named.API_SERVER), upgrade.after.kubernetes.version
        steps.insert(0, CheckRemovedApis(reason="their clients would break", masters=masters, target=target))
    return steps


def _v2_checks(situation: Situation, upgrade: Upgrade) -> list[Step]:
    """Just before etcd's leg. If that is the next of etcd's, also at the very start, while nothing has changed."""
    legs = upgrade.legs[:1] if upgrade.is_prepared else upgrade.legs
    leg = next((leg for leg in legs if leg.subject == "etcd"), None)
    if not (leg and leg.is_minor and ETCD_SERIES[Version.parse(leg.new).series].drops_v2_store):
        return []
    reason = f"etcd {leg.new} does not start on data of the v2 API"
    return [CheckV2Store(host=name, reason=reason) for name in situation.keepers_of(named.ETCD)]


def _halt(request: Request, upgrade: Upgrade, gates: tuple[Step, ...]) -> Halt | None:
    remedy = "`keelwright apply` without that option goes on, and `keelwright rollback` goes back."
    if request.pause_after_canary and upgrade.stage in (UpgradeStage.ETCD_CANARY, UpgradeStage.API_CANARY):
        return Halt(f"The canary has gone from {upgrade.legs[0]}, and has passed its gate.", remedy, gates)
    if request.pause_before_commit and upgrade.stage == UpgradeStage.CONTROLLER_CANARY:
        return Halt(f"All API servers and the leading controllers have gone from {upgrade.legs[0]}.", remedy, gates)
    return None
