"""One handler for each kind of step."""

from collections.abc import Awaitable, Callable
from typing import Any

from keelwright.execute import delivery, dismantle, membership, objects, state, units
from keelwright.execute.context import Context
from keelwright.execute.delivery import fetch_artifacts
from keelwright.execute.guards import objection
from keelwright.model import steps

__all__ = ["HANDLERS", "Context", "execute", "fetch_artifacts", "objection"]

HANDLERS: dict[type[steps.Step], Callable[[Context, Any], Awaitable[None]]] = {
    steps.CreateMachine: state.create_machine,
    steps.WriteRecord: state.write_record,
    steps.CopyRecord: state.copy_record,
    steps.Enroll: state.enroll,
    steps.Deliver: delivery.deliver,
    steps.LoadImages: delivery.load_images,
    steps.WriteFiles: units.write_files,
    steps.Start: units.start,
    steps.Restart: units.restart,
    steps.Reload: units.restart,
    steps.Retire: units.retire,
    steps.AllowEmptyStart: membership.allow_empty_start,
    steps.ForbidEmptyStart: membership.forbid_empty_start,
    steps.ApplyObjects: objects.apply_objects,
    steps.ConfigureNode: objects.configure_node,
    steps.Dismantle: dismantle.dismantle,
}


async def execute(context: Context, step: steps.Step) -> None:
    await HANDLERS[type(step)](context, step)
