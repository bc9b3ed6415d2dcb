"""Steps that keep a host from serving an etcd cluster that it must not serve."""

from keelwright.model import services as named
from keelwright.model.state.member_names import SLOTS
from keelwright.model.steps import etcd as steps
from tests.simulation.failures import StepError
from tests.simulation.handlers.context import handles

_STOPPED = {
    *(named.KEEPALIVED, named.BACKUP, named.SCHEDULER, named.CONTROLLER_MANAGER),
    *(named.API_SERVER, named.ETCD_BALANCER, *SLOTS),
}


@handles(steps.BlockApiServer)
def _block_api_server(context, step):
    machine = context.machine(step)
    machine.is_api_blocked = True
    machine.stop(named.API_SERVER)


@handles(steps.UnblockApiServer)
def _unblock_api_server(context, step):
    context.machine(step).is_api_blocked = False


@handles(steps.Quarantine)
def _quarantine(context, step):
    machine = context.identified(step)
    machine.permits, machine.handover = {}, None
    for component in _STOPPED & machine.units.keys():
        machine.change(component, starts_at_boot=False)
        machine.stop(component)
    yield
    for component in SLOTS:
        context.machine(step).set_aside(component)
    context.world.written_off -= {step.host}


@handles(steps.AnnounceEtcd)
def _announce_etcd(context, step):
    if not context.member(step.host):
        raise StepError(f"{step.host} does not answer", "unreachable")
