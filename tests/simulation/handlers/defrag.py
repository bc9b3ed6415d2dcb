"""The steps of `etcd defrag`, and others that tend the etcd cluster."""

from keelwright.model import paths
from keelwright.model.steps import etcd as steps
from tests.simulation.etcd import EtcdCluster
from tests.simulation.failures import StepError
from tests.simulation.handlers.context import Context, handles


def _store(context: Context, member: str) -> EtcdCluster:
    if store := context.member(member):
        return store
    raise StepError(f"{member} does not answer", "unreachable")


@handles(steps.Compact)
def _compact(context, step):
    _store(context, step.member_name).is_compacted = True


@handles(steps.Defragment)
def _defragment(context, step):
    yield from context.until(lambda: all(map(context.member, step.members)), "a member lags", "catching-up")
    store = _store(context, step.member_name)
    store.move_leader_off(step.member_name)
    # With the alarm raised, the API servers cannot compact.
    if store.is_compacted or not store.alarms:
        store.bloated -= {step.member_name}


@handles(steps.ClearAlarm)
def _clear_alarm(context, step):
    store, *_ = (_store(context, member) for member in (step.member_name, *step.members))
    if store.bloated:
        raise StepError(f"{min(store.bloated)} is still over the quota", "no-space")
    store.alarms = ()


@handles(steps.ClearCorruptAlarm)
def _clear_corrupt_alarm(context, step):
    store, *_ = (_store(context, member) for member in step.voters)
    store.alarms = tuple(alarm for alarm in store.alarms if alarm != "CORRUPT")


@handles(steps.ReleaseReserve)
def _release_reserve(context, step):
    machine = context.machine(step)
    machine.has_reserve, machine.free_bytes = False, machine.free_bytes + paths.RESERVE_BYTES


@handles(steps.PruneStateDisk)
def _tidy_state_disk(context, step):
    if context.world.answers(step.host):
        machine = context.machine(step)
        machine.has_reserve |= step.reserve
        machine.seeds = {} if paths.SEEDS in step.delete else machine.seeds
