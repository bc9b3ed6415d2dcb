"""How long each unreachable host has looked down, and what `reconcile` does about it."""

import hashlib
from collections.abc import Iterator

from keelwright.model.reports.repairs import Hold
from keelwright.model.state.repair_notes import DOWN, Mark
from keelwright.plan.repair.actions import Action, View
from keelwright.plan.repair.brakes import unreachable_hosts

# After this long without a pass, nobody knows whether a host was up in between.
_LONGEST_GAP = 2 * 3600


def clocks(view: View) -> dict[str, Mark]:
    """For each host that looks down. One that shows a sign of life starts from zero when that ends."""
    known, found = view.notes.of(DOWN), {}
    for name in unreachable_hosts(view.record, view.snapshot):
        why, earlier = view.snapshot.unobserved.get(name), known.get(name)
        if why is None or why.alive or why.remedy:
            continue
        episode = _last_report(view, name) or (earlier.episode if earlier else "-")
        goes_on = earlier and earlier.episode == episode and earlier.idle < max(_LONGEST_GAP, 2 * view.every)
        found[name] = earlier if earlier and goes_on else Mark(episode=episode)
    return found


def _last_report(view: View, name: str) -> str | None:
    """It changes if the host's kubelet has run between two passes. Kubernetes keeps it when it gives the Node up."""
    node = view.snapshot.kube.nodes.get(name, {}) if view.snapshot.kube else {}
    conditions = node.get("status", {}).get("conditions", ())
    time = next((each.get("lastHeartbeatTime") for each in conditions if each["type"] == "Ready"), None)
    return hashlib.sha256(str(time).encode()).hexdigest()[:12] if time else None


def work(view: View) -> Iterator[Action | Hold]:
    down = clocks(view)
    for name in unreachable_hosts(view.record, view.snapshot):
        since = f" It has looked down for {down[name].age:.0f} s." if name in down else ""
        yield Hold("unreachable", f"{name}: {view.snapshot.unobserved[name].reason}.{since}", name)
