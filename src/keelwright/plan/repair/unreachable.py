"""How long each unreachable host has looked down, and what `reconcile` does about it."""

import hashlib
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

from keelwright.model.reports.repairs import Hold
from keelwright.model.state.repair_notes import DOWN, REFUSED, Mark
from keelwright.plan.repair import dead_hosts
from keelwright.plan.repair.actions import Action, View, key_of
from keelwright.plan.repair.escalations import request_for
from keelwright.plan.substitutions import standing

# After this long without a pass, nobody knows whether a host was up in between.
_LONGEST_GAP = 2 * 3600
# A Node may be given up only after a short threshold has passed. For so long, it is looked at this often.
_SECONDS_TO_GIVE_UP_A_NODE, _SHORTEST_PAUSE = 60, 3


def clocks(view: View) -> dict[str, Mark]:
    """For each host that looks down. One that shows a sign of life starts from zero when that ends."""
    known, found = view.notes.of(DOWN), {}
    for name, verdict in dead_hosts.verdicts(view.snapshot).items():
        if not verdict.looks_down:
            continue
        earlier = known.get(name)
        episode = _last_report(view, name) or (earlier.episode if earlier else "-")
        goes_on = earlier and earlier.episode == episode and earlier.idle < max(_LONGEST_GAP, 2 * view.every)
        found[name] = earlier if earlier and goes_on else Mark(episode=episode)
    return found


def longest_pause(view: View, down: Mapping[str, Mark]) -> float:
    """Until the next pass, so that a long interval is not added to a host's threshold."""
    left = (view.record.spec.repair.unhealthy_after_seconds - mark.age for mark in down.values())
    return min((max(each, _SHORTEST_PAUSE) for each in left if each > -_SECONDS_TO_GIVE_UP_A_NODE), default=math.inf)


def _last_report(view: View, name: str) -> str | None:
    """It changes if the host's kubelet has run between two passes. Kubernetes keeps it when it gives the Node up."""
    node = view.snapshot.kube.nodes.get(name, {}) if view.snapshot.kube else {}
    conditions = node.get("status", {}).get("conditions", ())
    time = next((each.get("lastHeartbeatTime") for each in conditions if each["type"] == "Ready"), None)
    return hashlib.sha256(str(time).encode()).hexdigest()[:12] if time else None


def work(view: View) -> Iterator[Action | Hold]:
    snapshot, down, can_fence = view.snapshot, clocks(view), bool(view.spec.repair.fence)
    for name, verdict in dead_hosts.verdicts(snapshot).items():
        seconds = down[name].age if name in down else 0
        escalation = dead_hosts.next_escalation(
            verdict, snapshot, down_seconds=seconds, tried=_tried(view, name), can_fence=can_fence
        )
        yield _as_work(view, escalation)
    for host in (each.host for each in standing(view.record) if each.host.name not in view.record.hosts):
        if left := dead_hosts.follow_up(host, snapshot, tried=_tried(view, host.name), can_fence=can_fence):
            yield _as_work(view, left)


def _tried(view: View, name: str) -> dict[dead_hosts.Action, float]:
    keys, tries = {action: key_of(action, name) for action in dead_hosts.Action}, view.tries
    tried = {action: tries.marks[key].idle for action, key in keys.items() if tries.made(key)}
    key = keys[dead_hosts.Action.POWER_CYCLE]
    if tries.made(key) and tries.marks[key].episode == REFUSED and not tries.are_spent(key):
        # The machine would be replaced without ever having been restarted.
        del tried[dead_hosts.Action.POWER_CYCLE]
    return tried


def _as_work(view: View, escalation: dead_hosts.Escalation) -> Action | Hold:
    name = escalation.host
    if not escalation.is_work:
        is_waiting = escalation.action == dead_hosts.Action.WAIT
        return Hold("unreachable" if is_waiting else "dead", f"{name}: {escalation.reason}.", name)
    request, consent = request_for(escalation, view.spec, view.run_id, view.operator)
    request = replace(request, unattended=True)
    return Action(str(escalation.action), name, request, consent, is_disruptive=True, is_escalation=True)
