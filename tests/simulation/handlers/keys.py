"""The steps that see to it that old keys are of no more use. Neither pods nor set-aside keys are modelled."""

from keelwright.model.steps import keys as steps
from tests.simulation.failures import require
from tests.simulation.handlers.context import handles
from tests.simulation.handlers.objects import any_api_server


@handles(steps.EraseKeys)
def _erase_keys(context, step):
    require(
        step.host not in context.record.state_replicas, f"the keys are erased from the control-plane node {step.host}"
    )
    if not step.has_left:
        context.machine(step)


@handles(steps.CheckPodTrust)
def _check_pod_trust(context, step):
    yield from any_api_server(context)
