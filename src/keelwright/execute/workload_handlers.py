"""The handlers of the steps that change objects through the Kubernetes API."""

from collections.abc import Awaitable, Callable
from typing import Any

from keelwright.execute import addons, drain, objects
from keelwright.execute.context import Context
from keelwright.model import addon_steps, steps

WORKLOAD_HANDLERS: dict[type[steps.Step], Callable[[Context, Any], Awaitable[None]]] = {
    steps.ApplyObjects: objects.apply_objects,
    steps.ConfigureNode: objects.configure_node,
    steps.Cordon: objects.cordon,
    steps.DeleteNode: objects.delete_node,
    steps.Drain: drain.drain,
    addon_steps.ApplyAddon: addons.apply_addon,
    addon_steps.NoteAddon: addons.note_addon,
    addon_steps.RemoveAddon: addons.remove_addon,
    addon_steps.PrunePackages: addons.prune_packages,
}
