"""The steps of a migration that read and write keys."""

from keelwright.clients.etcd import EtcdClient
from keelwright.clients.etcd.mirror import Mirror, mark_as_ours, require_room
from keelwright.execute.context import Context
from keelwright.model.reports.events import Note
from keelwright.model.steps import etcd as steps
from keelwright.render.context import RenderContext


async def check_destination(context: Context, step: steps.CheckDestination) -> None:
    await require_room(*await _ends(context, step), *_claim(context))


async def copy_keys(context: Context, step: steps.CopyKeys) -> None:
    context.mirror = Mirror(*await _ends(context, step), *_claim(context), context.emit)
    await context.mirror.copy()


async def compare_keys(context: Context, step: steps.CompareKeys) -> None:
    assert context.mirror, "the copy comes first, in the same round"
    tally = await context.mirror.finish()
    context.emit(Note(f"Both stores hold the same {tally.keys} keys and {tally.leases} leases."))
    await context.mirror.require_source_unchanged()
    if step.source is None:
        await mark_as_ours(await context.fleet.store(context.record), *_claim(context))


async def _ends(context: Context, step: steps.MirrorStep) -> tuple[EtcdClient, EtcdClient]:
    fleet = context.fleet
    source = await (fleet.etcd(step.source) if step.source else fleet.store(context.record))
    return source, await fleet.store(step.destination)


def _claim(context: Context) -> tuple[bytes, str]:
    """The prefix, and whose it is."""
    return RenderContext(context.record).etcd_prefix.encode(), context.record.cluster_uid
