"""What each kind of step does to a modelled world. The modules follow those of `keelwright.execute`.

A handler that takes time is a generator. It yields nothing where it can be cut short or overtaken,
and a `StepError` while it waits: the error with which it gives up if nothing else can move.
"""

from keelwright.model.steps import Step
from tests.simulation.failures import StepError
from tests.simulation.handlers import (
    addons,
    data_root,
    dead_hosts,
    defrag,
    gate,
    isolation,
    kernel,
    keys,
    kubelet,
    machines,
    membership,
    migration,
    moves,
    objects,
    patching,
    precautions,
    snapshots,
    state,
    takeover,
    tools,
    units,
    upgrades,
    vip,
)
from tests.simulation.handlers.context import Context, Progress

__all__ = ["HANDLERS", "Context", "Progress", "carry_out"]

_MODULES = (
    addons,
    isolation,
    gate,
    kernel,
    keys,
    kubelet,
    machines,
    membership,
    migration,
    moves,
    objects,
    patching,
    precautions,
    snapshots,
    state,
    takeover,
    data_root,
    dead_hosts,
    defrag,
    tools,
    units,
    upgrades,
    vip,
)
HANDLERS = {each.handled: each for module in _MODULES for each in vars(module).values() if hasattr(each, "handled")}


def carry_out(context: Context, step: Step) -> Progress:
    if code := context.world.doomed.get(step.key):
        raise StepError(f"{step.title} fails", code)
    yield from HANDLERS[type(step)](context, step) or ()
