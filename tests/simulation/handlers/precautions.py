"""Steps that come before a change: checks that can refuse it, and the backup."""

from collections.abc import Iterable

from keelwright.errors import RefusedError
from keelwright.model.state.backups import OpenBackup
from keelwright.model.state.record import Record
from keelwright.model.steps import etcd as steps
from keelwright.render.context import RenderContext
from tests.simulation.etcd import Contents
from tests.simulation.failures import StepError
from tests.simulation.handlers.context import handles
from tests.simulation.world import World


def is_cut_off(world: World, host: str, peers: Iterable[str]) -> bool:
    ends = {world.reach(name).name for name in (host, *peers)}
    return len(ends) > 1 and bool(ends & world.firewalled)


def keep_backup(world: World, location: str, record: Record, contents: Contents) -> None:
    version = RenderContext(record).etcd_binary.version
    world.backups[location] = OpenBackup(location, record, world.now, contents.revision, version, 0, "", None), contents


@handles(steps.CheckRoutes)
def _check_routes(context, step):
    if is_cut_off(context.world, step.host, (*step.peers, *step.control_planes)):
        raise RefusedError(f"{step.host} cannot join etcd", code="join")


@handles(steps.CheckExternalEtcd)
def _check_external_etcd(context, step):
    store = context.world.external(step.etcd)
    if store is None or not all(map(context.world.answers, step.control_planes)):
        raise RefusedError("etcd.external cannot be reached", code="external-etcd")
    is_empty = not store.contents.writes
    if step.is_new and not is_empty:
        raise RefusedError("etcd.external already holds a cluster", code="external-etcd")
    if step.is_new is False and (is_empty or step.cluster_id not in (None, store.token)):
        raise RefusedError("etcd.external leads to another etcd", code="needs-migration")


@handles(steps.TakeBackup)
def _take_backup(context, step):
    if RenderContext(context.record).etcd_binary not in context.machine(step).artifacts:
        raise StepError(f"{step.host} has no etcdctl")
    location = context.journal_updates["backup"] = f"host://{step.host}/{context.lock_token}"
    keep_backup(context.world, location, context.record, context.store(context.record).contents)


@handles(steps.BackUpBeforeRestore)
def _back_up_before_restore(context, step):
    location = f"host://{context.machine(step).name}/before-restore/{context.lock_token}"
    keep_backup(context.world, location, context.record, context.store(context.record).contents)
