"""The handlers of the steps that change objects through the Kubernetes API."""

from collections.abc import Awaitable, Callable
from typing import Any

from keelwright.execute.addons import handlers
from keelwright.execute.context import Context
from keelwright.execute.kubernetes import drain, objects
from keelwright.model import steps
from keelwright.model.steps import addons as addon_steps

WORKLOAD_HANDLERS: dict[type[steps.Step], Callable[[Context, Any], Awaitable[None]]] = {
    steps.ApplyObjects: objects.apply_objects,
    steps.ConfigureNode: objects.configure_node,
    steps.Cordon: objects.cordon,
    steps.DeleteNode: objects.delete_node,
    steps.Drain: drain.drain,
    addon_steps.ApplyAddon: handlers.apply_addon,
    addon_steps.RecordAddon: handlers.record_addon,
    addon_steps.RemoveAddon: handlers.remove_addon,
    addon_steps.PrunePackages: handlers.prune_packages,
}
