"""A member whose data is restored from a snapshot: the first of a rebuilt etcd, or one of a migration's destination."""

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
    for problem in (each for each in etcd_problems(version) if each.severity == "refuse"):
        raise RefusedError(problem.message, problem.remedy, code=Code.OLD_ETCD)
    # 3.4 has no etcdutl.
    if Version.parse(version).series < (3, 5) or not can_bump_revision(version):
        raise RefusedError(
            f"etcd {version} cannot raise the revision of restored data, so clients would keep stale caches.",
            "Set etcd.version to 3.5.10 or later in the file.",
            code=Code.OLD_ETCD,
        )


def etcd_upload(context: PlanContext, name: str) -> list[Step]:
    return uploads(context, name, [context.render_context.etcd_binary], "the host lacks it")


def preparation(context: PlanContext, name: str) -> list[Step]:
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
    needed = [artifact for component in UNDER_PODS for artifact in context.drift(name, component).artifacts]
    yield from uploads(context, name, [*needed, *images], reason)
    for component in UNDER_PODS:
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
