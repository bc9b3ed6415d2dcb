"""A member whose data is made from a snapshot: the first of a restored store, or one of a migration's."""

from collections.abc import Iterator

from keelwright.errors import RefusedError
from keelwright.model.catalog.version_rules import can_bump_revision, etcd_objections
from keelwright.model.catalog.versions import Version
from keelwright.model.services import ETCD, KUBELET, UNDER_PODS, Effect
from keelwright.model.steps import Enroll, LoadImages, Restart, Start, Step, WriteFiles
from keelwright.model.steps.etcd import RestoreEtcd
from keelwright.plan.context import Situation
from keelwright.plan.phases.precautions import deliveries
from keelwright.plan.recording import identity_of
from keelwright.render.context import Blueprint


def require_fit_etcd(blueprint: Blueprint) -> None:
    version = blueprint.etcd_program.version
    for objection in (each for each in etcd_objections(version) if each.severity == "refuse"):
        raise RefusedError(objection.message, objection.remedy, code="old-etcd")
    # 3.4 has no etcdutl.
    if Version.parse(version).series < (3, 5) or not can_bump_revision(version):
        raise RefusedError(
            f"etcd {version} cannot raise a new store's revision, so clients would keep what they saw in the old one.",
            "Set etcd.version to 3.5.10 or later in the file.",
            code="old-etcd",
        )


def etcd_delivery(situation: Situation, name: str) -> list[Step]:
    return deliveries(situation, name, [situation.blueprint.etcd_program], "the host lacks it")


def preparation(situation: Situation, name: str) -> list[Step]:
    """In their order. No etcd runs on the host by then."""
    steps: list[Step] = []
    if situation.hosts[name].identity is None:
        steps.append(Enroll(host=name, reason="its state disk is blank", identity=identity_of(situation.record, name)))
    if situation.blueprint.runs_pods(name):
        steps += _ground_for_pods(situation, name)
    rewrites = (situation.drift(name, ETCD).rewrite,)
    return [*steps, WriteFiles(host=name, reason="its member needs them", rewrites=rewrites)]


def _ground_for_pods(situation: Situation, name: str) -> Iterator[Step]:
    """In their order."""
    state, images = situation.hosts[name], situation.images(name)
    reason = "the member is a pod"
    needed = [artifact for component in UNDER_PODS for artifact in situation.drift(name, component).artifacts]
    yield from deliveries(situation, name, [*needed, *images], reason)
    for component in UNDER_PODS:
        drift = situation.drift(name, component)
        if component == KUBELET:
            yield LoadImages(host=name, reason=reason, artifacts=images)
        if not state.unit(component).ready or drift.effect == Effect.RESTART:
            yield Restart(host=name, component=component, reason=reason, rewrite=drift.rewrite)


def birth(situation: Situation, name: str, founders: list[str], bump: int, seed: str | None) -> RestoreEtcd:
    return RestoreEtcd(
        host=name,
        reason=f"the new store begins at revision {situation.record.least_revision}, and old watches relist",
        token=situation.record.etcd_token,
        members=tuple((founder, situation.blueprint.peer_url(founder)) for founder in founders),
        bump=bump,
        seed=seed,
    )


def first_start(name: str) -> Start:
    return Start(host=name, component=ETCD, reason="it is a member of the new store")
