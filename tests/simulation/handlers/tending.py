"""The steps of `etcd defrag`, and others that tend the store."""

from keelwright.model import paths
from keelwright.model.steps import etcd as steps
from tests.simulation.failures import StepError
from tests.simulation.handlers.context import Context, handles
from tests.simulation.store import Store


def _store(context: Context, seat: str) -> Store:
    if store := context.member(seat):
        return store
    raise StepError(f"{seat} does not answer", "unreachable")


@handles(steps.Compact)
def _compact(context, step):
    _store(context, step.seat).is_compacted = True


@handles(steps.Defragment)
def _defragment(context, step):
    yield from context.until(lambda: all(map(context.member, step.members)), "a member lags", "catching-up")
    store = _store(context, step.seat)
    store.move_leader_off(step.seat)
    # With the alarm raised, the API servers cannot compact.
    if store.is_compacted or not store.alarms:
        store.bloated -= {step.seat}


@handles(steps.ClearAlarm)
def _clear_alarm(context, step):
    store, *_ = (_store(context, seat) for seat in (step.seat, *step.members))
    if store.bloated:
        raise StepError(f"{min(store.bloated)} is still over the quota", "no-space")
    store.alarms = ()


@handles(steps.ClearCorruptAlarm)
def _clear_corrupt_alarm(context, step):
    store, *_ = (_store(context, seat) for seat in step.voters)
    store.alarms = tuple(alarm for alarm in store.alarms if alarm != "CORRUPT")


@handles(steps.ReleaseReserve)
def _release_reserve(context, step):
    machine = context.machine(step)
    machine.has_reserve, machine.free_bytes = False, machine.free_bytes + paths.RESERVE_BYTES


@handles(steps.TidyStateDisk)
def _tidy_state_disk(context, step):
    if context.world.answers(step.host):
        machine = context.machine(step)
        machine.has_reserve |= step.reserve
        machine.seeds = {} if paths.SEEDS in step.delete else machine.seeds
