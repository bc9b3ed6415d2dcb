"""Steps that check an external etcd, and that copy keys from one etcd cluster to another."""

from keelwright.clients.etcd import EtcdClient
from keelwright.clients.etcd.mirror import Mirror, mark_as_ours, require_room
from keelwright.errors import Code, KeelwrightError, RefusedError
from keelwright.execute.context import Context, handler
from keelwright.model import steps
from keelwright.model.reports.events import Note
from keelwright.render.context import RenderContext


@handler
async def check_external_etcd(context: Context, step: steps.CheckExternalEtcd) -> None:
    try:
        clients = [await context.fleet.any_external_etcd(step.etcd, name) for name in step.control_planes]
        found = {(await client.status()).cluster_id for client in clients}
        is_empty = await clients[0].value(f"{step.prefix}namespaces/kube-system") is None
    except KeelwrightError as error:
        remedy = "Check its endpoints and credentials in the file, and the routes from the control-plane nodes."
        raise RefusedError(f"etcd.external: {error.message}", remedy, code=Code.EXTERNAL_ETCD) from error
    if step.is_new and not is_empty:
        raise RefusedError(
            f"etcd.external: it already holds a Kubernetes cluster under {step.prefix}.",
            "Use another etcd, or another `etcd-prefix` in the API server's extraArgs.",
            code=Code.EXTERNAL_ETCD,
        )
    if step.is_new is False and (is_empty or (step.cluster_id and found != {step.cluster_id})):
        raise RefusedError(
            "etcd.external: these endpoints lead to another etcd than the API servers use now.",
            "To move the data there, run `keelwright etcd migrate` with this file.",
            code=Code.NEEDS_MIGRATION,
        )


@handler
async def check_destination(context: Context, step: steps.CheckDestination) -> None:
    await require_room(*await _source_and_destination(context, step), *_ownership(context))


@handler
async def copy_keys(context: Context, step: steps.CopyKeys) -> None:
    context.mirror = Mirror(*await _source_and_destination(context, step), *_ownership(context), context.emit)
    await context.mirror.copy()


@handler
async def compare_keys(context: Context, step: steps.CompareKeys) -> None:
    assert context.mirror, "the copy comes first, in the same round"
    tally = await context.mirror.finish()
    context.emit(Note(f"Both etcd clusters hold the same {tally.keys} keys and {tally.leases} leases."))
    await context.mirror.require_source_unchanged()
    if step.source is None:
        await mark_as_ours(await context.fleet.etcd_cluster(context.record), *_ownership(context))


async def _source_and_destination(context: Context, step: steps.MirrorStep) -> tuple[EtcdClient, EtcdClient]:
    fleet = context.fleet
    source = await (fleet.etcd(step.source) if step.source else fleet.etcd_cluster(context.record))
    return source, await fleet.etcd_cluster(step.destination)


def _ownership(context: Context) -> tuple[bytes, str]:
    """The key prefix, and the UID of the cluster that owns it."""
    return RenderContext(context.record).etcd_prefix.encode(), context.record.cluster_uid
