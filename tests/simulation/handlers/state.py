"""Steps that write what a host knows of its place in the cluster."""

from keelwright.model import steps
from keelwright.model.state.record import Stage, seal
from keelwright.plan.recording import with_journal
from tests.simulation.failures import StepError
from tests.simulation.handlers.context import handles


@handles(steps.WriteRecord)
def _write_record(context, step):
    if step.record.stage == Stage.SETTLED:
        context.journal_updates.pop("failed_before", None)
    sealed = seal(with_journal(step.record, **context.journal_updates), context.sealed, context.lock_token)
    for index, name in enumerate(context.random.sample(step.holders, len(step.holders))):
        if index:
            yield
        if not context.world.reach(name).free_bytes:
            raise StepError(f"{name}: its state disk is full")
        context.world.reach(name).record = sealed
    context.sealed = sealed


@handles(steps.CopyRecord)
def _copy_record(context, step):
    context.machine(step).record = context.sealed


@handles(steps.DropRecord)
def _drop_record(context, step):
    context.machine(step).record = None


@handles(steps.ListStateReplicas)
def _list_state_replicas(context, step):
    context.machine(step).state_replicas = step.state_replicas


@handles(steps.Enroll)
def _enroll(context, step):
    context.machine(step).identity = step.identity
