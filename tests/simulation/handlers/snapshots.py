"""Steps that make a member's data from a snapshot, and such a snapshot from a backup or from a survivor."""

from keelwright.model import paths
from keelwright.model.catalog.artifacts import Artifact
from keelwright.model.services import ETCD
from keelwright.model.steps import etcd as steps
from tests.simulation.consensus import enlist, mark_started
from tests.simulation.etcd import Contents, EtcdCluster
from tests.simulation.failures import StepError
from tests.simulation.handlers.context import Context, handles
from tests.simulation.handlers.membership import place_of
from tests.simulation.machine import Machine


def _ready_for_a_seed(context: Context, step: steps.UploadSnapshot | steps.SnapshotSurvivor) -> Machine:
    machine = context.machine(step)
    if Artifact("etcd", step.etcd_version) not in machine.artifacts:
        raise StepError(f"{step.host} lacks etcd's programs")
    machine.seeds = {path: each for path, each in machine.seeds.items() if path.startswith(paths.seed(step.token, ""))}
    return machine


@handles(steps.UploadSnapshot)
def _upload_seed(context, step):
    _ready_for_a_seed(context, step)
    yield
    context.machine(step).seeds[paths.seed(step.token, ETCD)] = context.restoring
    context.world.was_restored = True


@handles(steps.SnapshotSurvivor)
def _snapshot_survivor(context, step):
    if step.earlier_seed:
        seeds = context.machine(step).seeds
        seeds[paths.seed(step.token, step.component)] = seeds[step.earlier_seed]
        return
    _ready_for_a_seed(context, step).stop(step.component)
    yield
    machine = context.machine(step)
    data = machine.data[step.component]
    machine.seeds[paths.seed(step.token, step.component)] = None if data.is_damaged else data.contents


@handles(steps.RestoreEtcd)
def _restore_etcd(context, step):
    world, machine = context.world, context.machine(step)
    seed = machine.seeds.get(paths.seed(step.token, step.seed)) if step.seed else Contents()
    if ETCD in machine.data or seed is None or not machine.has_binary(ETCD):
        raise StepError(f"{step.host} has data already, or lacks the seed or etcd's programs")
    machine.marker = step.token
    yield
    machine = context.machine(step)
    if not any(data.store == step.token for each in world.machines.values() for data in each.data.values()):
        contents = seed._replace(revision=seed.revision + step.bump)
        store = world.stores[step.token] = EtcdCluster(step.token, contents=contents, is_from_seed=bool(step.seed))
        for member, url in step.members:
            enlist(store, member, place_of(url), learner=False)
    machine.data[ETCD], machine.seeds = mark_started(world.stores[step.token], step.host), {}
