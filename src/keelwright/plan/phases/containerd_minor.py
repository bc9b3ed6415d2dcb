"""Whether a node is to get another minor of containerd. A pod keeps the shim that it was started with."""

from typing import NamedTuple

from keelwright.model import paths
from keelwright.model.services import CONTAINERD, link_fingerprint
from keelwright.model.state.kube import KubeObject
from keelwright.model.state.upgrades import minor_of_containerd
from keelwright.plan.context import Situation
from keelwright.render.objects.node import shim_minors

_LINK = paths.current(CONTAINERD)


class MinorChange(NamedTuple):
    old: str
    new: str


def minor_change(situation: Situation, name: str) -> MinorChange | None:
    """Up or down. A build of an unknown minor counts as a minor of its own."""
    if not situation.keeps(name, CONTAINERD) or situation.in_file[name].containerd == "system":
        return None
    state, wanted = situation.hosts[name], situation.blueprint.companion(CONTAINERD).version
    unit = state.unit(CONTAINERD)
    linked = unit.loaded.get(_LINK) if unit.running else state.files.get(_LINK)
    old, new = _started_minor(situation, name), minor_of_containerd(wanted)
    return MinorChange(old, new) if old and old != new and linked not in (None, link_fingerprint(wanted)) else None


def must_start_unchanged(situation: Situation, name: str) -> bool:
    """A containerd that is down still has its pods, and only the old one may end them in a drain.

    One that has failed on a node that was drained for it is replaced at once.
    """
    change, state = minor_change(situation, name), situation.hosts[name]
    if change is None or state.unit(CONTAINERD).ready or _noted_minors(situation, name) - {change.old}:
        return False
    linked = state.files.get(_LINK)
    return any(each.name == CONTAINERD and link_fingerprint(each.version) == linked for each in state.artifacts) and (
        linked != link_fingerprint(situation.blueprint.companion(CONTAINERD).version)
    )


def has_old_shims(situation: Situation, name: str) -> bool:
    """Whether pods that a drain leaves have the shim of another minor, now or once containerd is restarted."""
    return bool(minor_change(situation, name) or _noted_minors(situation, name) - {_started_minor(situation, name)})


def is_unfinished(situation: Situation, name: str) -> bool:
    return bool(_noted_minors(situation, name))


def _started_minor(situation: Situation, name: str) -> str | None:
    """Of the containerd that last started. None: none has since the boot, so there are no pods."""
    state = situation.hosts[name]
    unit = state.unit(CONTAINERD)
    linked = unit.loaded.get(_LINK, "").removeprefix(link_fingerprint("")) if unit.running else ""
    version = state.facts.containerd or linked
    return minor_of_containerd(version) if version else None


def _noted_minors(situation: Situation, name: str) -> set[str]:
    kube = situation.snapshot.kube
    node: KubeObject | None = kube.nodes.get(name) if kube else None
    return shim_minors(node) if node else set()
