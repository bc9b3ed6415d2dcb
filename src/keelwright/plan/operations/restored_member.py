"""A member whose data is made from a snapshot: the first of a restored store, or one of a migration's."""

from collections.abc import Iterator

from keelwright.errors import Code, RefusedError
from keelwright.model.catalog.version_rules import can_bump_revision, etcd_problems
from keelwright.model.catalog.versions import Version
from keelwright.model.services import ETCD, KUBELET, UNDER_PODS, Effect
from keelwright.model.steps import Enroll, LoadImages, Restart, Start, Step, WriteFiles
from keelwright.model.steps.etcd import RestoreEtcd
from keelwright.plan.context import PlanContext
from keelwright.plan.phases.precautions import uploads
from keelwright.plan.recording import identity_of
from keelwright.render.context import RenderContext


def require_fit_etcd(render_context: RenderContext) -> None:
    version = render_context.etcd_binary.version
    for failed_precondition in (each for each in etcd_problems(version) if each.severity == "refuse"):
        raise RefusedError(failed_precondition.message, failed_precondition.remedy, code=Code.OLD_ETCD)
    # 3.4 has no etcdutl.
    if Version.parse(version).series < (3, 5) or not can_bump_revision(version):
        raise RefusedError(
            f"etcd {version} cannot raise a new store's revision, so clients would keep what they saw in the old one.",
            "Set etcd.version to 3.5.10 or later in the file.",
            code=Code.OLD_ETCD,
        )


def etcd_upload(context: PlanContext, name: str) -> list[Step]:
    return uploads(context, name, [context.render_context.etcd_binary], "the host lacks it")


def preparation(context: PlanContext, name: str) -> list[Step]:
    """In their order. No etcd runs on the host by then."""
    steps: list[Step] = []
    if context.hosts[name].identity is None:
        steps.append(Enroll(host=name, reason="its state disk is blank", identity=identity_of(context.record, name)))
    if context.render_context.runs_pods(name):
        steps += _ground_for_pods(context, name)
    rewrites = (context.drift(name, ETCD).rewrite,)
    return [*steps, WriteFiles(host=name, reason="its member needs them", rewrites=rewrites)]


def _ground_for_pods(context: PlanContext, name: str) -> Iterator[Step]:
    """In their order."""
    state, images = context.hosts[name], context.images(name)
    reason = "the member is a pod"
    needed = [artifact for component in UNDER_PODS for artifact in context.drift(name, component).artifacts]
    yield from uploads(context, name, [*needed, *images], reason)
    for component in UNDER_PODS:
        drift = context.drift(name, component)
        if component == KUBELET:
            yield LoadImages(host=name, reason=reason, artifacts=images)
        if not state.unit(component).ready or drift.effect == Effect.RESTART:
            yield Restart(host=name, component=component, reason=reason, rewrite=drift.rewrite)


def birth(context: PlanContext, name: str, initial_members: list[str], bump: int, seed: str | None) -> RestoreEtcd:
    return RestoreEtcd(
        host=name,
        reason=f"the new store begins at revision {context.record.least_revision}, and old watches relist",
        token=context.record.etcd_token,
        members=tuple(
            (initial_member, context.render_context.peer_url(initial_member)) for initial_member in initial_members
        ),
        bump=bump,
        seed=seed,
    )


def first_start(name: str) -> Start:
    return Start(host=name, component=ETCD, reason="it is a member of the new store")
