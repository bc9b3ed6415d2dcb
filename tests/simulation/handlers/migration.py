"""The steps of a migration that read and write keys."""

from keelwright.clients.etcd.mirror import MOST_REVISIONS_TO_RAISE
from keelwright.errors import RefusedError
from keelwright.model.steps import etcd as steps
from tests.simulation.etcd import EtcdCluster
from tests.simulation.failures import StepError
from tests.simulation.handlers.context import Context, handles


@handles(steps.CheckDestination)
def _check_destination(context, step):
    _require_room(context, *_ends(context, step))


@handles(steps.CopyKeys)
def _copy_keys(context, step):
    source, destination = context.mirror = _ends(context, step)
    _require_room(context, source, destination)
    destination.owner = context.record.cluster_uid
    _carry_over(source, destination)


@handles(steps.CompareKeys)
def _compare_keys(context, step):
    """It does not notice a writer that is left: the real one may miss a writer that seldom writes."""
    source, destination = context.mirror
    if _ends(context, step) != (source, destination):
        raise StepError("another store answers than the one that was copied")
    _carry_over(source, destination)
    if step.source is None:
        source.owner = context.record.cluster_uid


def _ends(context: Context, step: steps.MirrorStep) -> tuple[EtcdCluster, EtcdCluster]:
    source = context.member(step.source) if step.source else context.store(context.record)
    if source is None:
        raise StepError(f"{step.source} cannot be read", "unreachable")
    return source, context.store(step.destination)


def _require_room(context: Context, source: EtcdCluster, destination: EtcdCluster) -> None:
    if source is destination:
        raise RefusedError("the destination is the source", code="same-etcd")
    if destination.contents.writes and destination.owner != context.record.cluster_uid:
        raise RefusedError("the destination has another cluster's keys", code="not-empty")
    if (gap := source.contents.revision - destination.contents.revision) > MOST_REVISIONS_TO_RAISE:
        raise RefusedError(f"the destination's revision is {gap} below the source's", code="revision-gap")


def _carry_over(source: EtcdCluster, destination: EtcdCluster) -> None:
    revision = max(source.contents.revision, destination.contents.revision) + 1
    destination.contents = source.contents._replace(revision=revision)
    destination.source, destination.is_verified = source.token, False
