"""Whether a node is to get another minor of containerd. A pod keeps the shim that it was started with."""

from typing import NamedTuple

from keelwright.model import paths
from keelwright.model.services import CONTAINERD, link_fingerprint
from keelwright.model.state.kube import KubeObject
from keelwright.model.state.upgrades import minor_of_containerd
from keelwright.plan.context import PlanContext
from keelwright.render.objects.node import shim_minors

_LINK = paths.current(CONTAINERD)


class MinorChange(NamedTuple):
    old: str
    new: str


def minor_change(context: PlanContext, name: str) -> MinorChange | None:
    """Up or down. A build of an unknown minor counts as a minor of its own."""
    if not context.keeps(name, CONTAINERD) or context.in_file[name].containerd == "system":
        return None
    state, wanted = context.hosts[name], context.render_context.dependency(CONTAINERD).version
    unit = state.unit(CONTAINERD)
    linked = unit.loaded.get(_LINK) if unit.running else state.files.get(_LINK)
    old, new = _started_minor(context, name), minor_of_containerd(wanted)
    return MinorChange(old, new) if old and old != new and linked not in (None, link_fingerprint(wanted)) else None


def must_start_unchanged(context: PlanContext, name: str) -> bool:
    """A containerd that is down still has its pods, and only the old one may end them in a drain.

    One that has failed on a node that was drained for it is replaced at once.
    """
    change, state = minor_change(context, name), context.hosts[name]
    if change is None or state.unit(CONTAINERD).ready or _noted_minors(context, name) - {change.old}:
        return False
    linked = state.files.get(_LINK)
    return any(each.name == CONTAINERD and link_fingerprint(each.version) == linked for each in state.artifacts) and (
        linked != link_fingerprint(context.render_context.dependency(CONTAINERD).version)
    )


def has_old_shims(context: PlanContext, name: str) -> bool:
    """Whether pods that a drain leaves have the shim of another minor, now or once containerd is restarted."""
    return bool(minor_change(context, name) or _noted_minors(context, name) - {_started_minor(context, name)})


def is_unfinished(context: PlanContext, name: str) -> bool:
    return bool(_noted_minors(context, name))


def _started_minor(context: PlanContext, name: str) -> str | None:
    """Of the containerd that last started. None: none has since the boot, so there are no pods."""
    state = context.hosts[name]
    unit = state.unit(CONTAINERD)
    linked = unit.loaded.get(_LINK, "").removeprefix(link_fingerprint("")) if unit.running else ""
    version = state.facts.containerd or linked
    return minor_of_containerd(version) if version else None


def _noted_minors(context: PlanContext, name: str) -> set[str]:
    kube = context.snapshot.kube
    node: KubeObject | None = kube.nodes.get(name) if kube else None
    return shim_minors(node) if node else set()
