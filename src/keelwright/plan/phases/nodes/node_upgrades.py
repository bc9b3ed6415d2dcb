"""New versions of the kubelet and of containerd, and settings that need a drain.

Control-plane nodes go one by one, and then workers in batches.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from keelwright.model import paths
from keelwright.model import services as named
from keelwright.model.catalog.versions import Version
from keelwright.model.services import CONTAINERD, Effect, link_fingerprint
from keelwright.model.state.kube import KubeObject
from keelwright.model.state.upgrades import UpgradeStage, minor_of_containerd
from keelwright.model.steps import ConfigureNode, Cordon, Drain, Restart, Step, StillDown
from keelwright.model.steps.upgrade import AwaitNode, RestartPods, RunHooks
from keelwright.plan import kubelet_changes
from keelwright.plan.context import PlanContext
from keelwright.plan.drift import Drift
from keelwright.plan.phases.handover import guarded_restart
from keelwright.plan.phases.nodes import data_root
from keelwright.plan.sequence import one_at_a_time
from keelwright.render.objects.node import desired_node, is_changing, is_cordoned_by_us, shim_minors

_NODE_BINARIES = (named.CONTAINERD, named.KUBELET, named.PROXY)
_LINK = paths.current(CONTAINERD)

# For each component: the restart that it needs, if that may only happen on a drained node, or else None. The step's
# reason is a clause such as "its data root changes". Its handler writes the files: until then they stay as they are,
# so the function can compare them with the desired ones, and it must return None once the step has run.
_DRAINING_RESTARTS: Mapping[str, Callable[[PlanContext, Drift], Restart | None]] = {
    CONTAINERD: data_root.draining_restart,
    named.KUBELET: kubelet_changes.draining_restart,
}


def draining_restart(context: PlanContext, drift: Drift) -> Restart | None:
    find = _DRAINING_RESTARTS.get(drift.component)
    return find(context, drift) if find and context.keeps(drift.host, drift.component) else None


def step_before_drain(context: PlanContext, drift: Drift) -> Restart | None:
    """What the first round does for a component that has a draining restart. One that works waits for the drain.

    So does a kubelet that is down, since its pods still run and a drain does not need it. It cannot wait if it has
    failed on a node that was cordoned for it, or if the control plane may depend on it.
    """
    name, step = drift.host, draining_restart(context, drift)
    is_needed = context.snapshot.kube is None or context.render_context.runs_pods(name)
    if step is None or drift.unit.ready or not (is_needed or _is_changing(context, name)):
        return None
    return replace(step, guard=StillDown(drift.component))


def _draining_restarts(context: PlanContext, name: str) -> dict[str, Restart]:
    return {each.component: step for each in context.drifts[name] if (step := draining_restart(context, each))}


def _is_changing(context: PlanContext, name: str) -> bool:
    kube = context.snapshot.kube
    return kube is not None and name in kube.nodes and is_changing(kube.nodes[name])


def due_nodes(context: PlanContext) -> list[str]:
    """Also a node that an upgrade has left behind, and one whose upgrade was interrupted before its uncordoning."""
    upgrade, kube = context.record.journal.upgrade, context.snapshot.kube
    is_their_turn = upgrade is not None and upgrade.stage == UpgradeStage.NODES and kube is not None

    def is_due(name: str) -> bool:
        if _minor_change(context, name) or _noted_minors(context, name):
            return True
        if _draining_restarts(context, name) or _is_changing(context, name):
            return True
        is_in_service = name not in context.record.journal.in_maintenance
        node = kube.nodes.get(name) if kube and is_their_turn and is_in_service else None
        return _outdated_kubelet(context, name) is not None or (node is not None and is_cordoned_by_us(node))

    return list(filter(is_due, context.hosts_running(named.KUBELET)))


def restarted_with_node(context: PlanContext, name: str) -> tuple[str, ...]:
    """The components that a due node's own steps restart."""
    return (*_NODE_BINARIES, *_pods_on_old_shims(context, name))


def node_steps(context: PlanContext, names: list[str]) -> list[Step]:
    size = context.record.spec.upgrade.batch_size
    alone = [name for name in names if context.in_file[name].is_control_plane or context.render_context.runs_pods(name)]
    workers = [name for name in names if name not in alone]
    batches = [[name] for name in alone]
    batches += [workers[start : start + size] for start in range(0, len(workers), size)]
    steps: list[Step] = []
    earlier: list[str] = []
    for batch in batches:
        procedures = [list(_procedure(context, name)) for name in batch]
        chains = [one_at_a_time(_proxy_first(each) if len(batch) > 1 else each) for each in procedures]
        # No pod should move to a node that is drained next.
        cordons = [step.key for chain in chains for step in chain if isinstance(step, Cordon)]
        for chain in chains:
            steps.append(chain[0].waiting_for(earlier))
            steps += [step.waiting_for(cordons) if isinstance(step, Drain) else step for step in chain[1:]]
        earlier = [chain[-1].key for chain in chains]
    return steps


def _proxy_first(steps: list[Step]) -> list[Step]:
    """A kube-proxy that restarts during another node's drain would go on sending connections to the evicted pods.

    It cannot wait for the batch's drains instead: those may need the room that its own node has once it is back.
    """
    proxy = [step for step in steps if isinstance(step, Restart) and step.component == named.PROXY]
    rest = [step for step in steps if step not in proxy]
    cordon = next((index for index, step in enumerate(rest) if isinstance(step, Cordon)), None)
    return steps if cordon is None else [*rest[:cordon], *proxy, *rest[cordon:]]


def _outdated_kubelet(context: PlanContext, name: str) -> str | None:
    state = context.hosts[name]
    running = state.version_of(named.KUBELET) if state.unit(named.KUBELET).ready else None
    return running if running != context.render_context.release(named.KUBELET, name).version else None


def _pods_on_old_shims(context: PlanContext, name: str) -> list[str]:
    """The control-plane components, under `runtime: pods`."""
    if not (context.render_context.runs_pods(name) and _has_old_shims(context, name)):
        return []
    return [component for component in named.POD_COMPONENTS if context.keeps(name, component)]


def _procedure(context: PlanContext, name: str) -> Iterator[Step]:
    settings, old = context.record.spec.upgrade, _outdated_kubelet(context, name)
    new = context.render_context.release(named.KUBELET, name).version
    runtime = _minor_change(context, name)
    changes = [f"its kubelet goes from {old} to {new}"] if old else []
    changes += [f"its containerd goes from {runtime.old} to {runtime.new}"] if runtime else []
    draining = _draining_restarts(context, name)
    changes += [step.reason for step in draining.values()]
    is_changing = bool(draining) or _is_changing(context, name)
    reason = ", and ".join(changes) or f"its {'change' if is_changing else 'upgrade'} was interrupted"
    is_new_minor = old is not None and Version.parse(old).series != Version.parse(new).series
    is_drained = runtime is not None or is_new_minor or bool(draining)
    # The cordon is also how a later run knows that the commands for afterwards are still owed.
    is_cordoned = is_drained or not changes or bool(settings.after_ready)
    if changes and settings.before_drain:
        yield RunHooks(host=name, reason="the file asks for them", moment="beforeDrain")
    if changes and is_cordoned:
        yield Cordon(host=name, reason=reason, shim_minor=runtime.old if runtime else None, is_for_change=is_changing)
    if is_drained:
        ends_pods = bool(runtime or draining or settings.after_ready) or _has_old_shims(context, name)
        yield Drain(host=name, reason=reason, timeout=settings.drain_timeout_seconds, awaits_dns=ends_pods)
    # The step for a data root starts the kubelet as it is, which fails if that names an address that is gone.
    has_moved = name in context.record.journal.moves.unfinished and CONTAINERD in draining
    for drift in sorted(context.drifts[name], key=lambda each: has_moved and each.component != named.KUBELET):
        is_kept = drift.component in _NODE_BINARIES and context.keeps(name, drift.component)
        # The first round has brought any other up to date.
        is_left = drift.unit.ready or (runtime is not None and drift.component == named.CONTAINERD)
        # It is down, so nothing is outdated yet. By its turn the first round has started it as it was.
        is_foreseen = drift.component == CONTAINERD and not drift.unit.running and must_start_unchanged(context, name)
        if drift.component in draining:
            yield draining[drift.component]
        elif is_kept and (drift.effect == Effect.RESTART or is_foreseen) and is_left:
            cause = reason if is_foreseen else drift.reason
            restart = Restart(host=name, component=drift.component, reason=cause, rewrite=drift.rewrite)
            yield restart if is_drained else kubelet_changes.guarded_for_pods(context, restart)
    reported = runtime.new if runtime and runtime.new[0].isdigit() else None
    at_most = kubelet_changes.awaited_allocatable(context, name)
    yield AwaitNode(host=name, reason="the next node waits for it", version=new, containerd=reported, at_most=at_most)
    # First these, each behind its guard, so that the step for all other pods finds none of them.
    for component in _pods_on_old_shims(context, name):
        yield guarded_restart(context, context.drift(name, component), "its pod has the old containerd's shim")
    if _has_old_shims(context, name):
        reason = "DaemonSets and static pods still have the old containerd's shim"
        yield RestartPods(host=name, reason=reason, timeout=settings.drain_timeout_seconds)
    if settings.after_ready:
        yield RunHooks(host=name, reason="the file asks for them", moment="afterReady")
    if is_cordoned or _noted_minors(context, name):
        desired = replace(desired_node(context.render_context, context.in_file[name]), has_new_shims=True)
        # The end of its maintenance has checks of its own, and lifts the cordon after those.
        is_held = name in context.record.journal.in_maintenance
        reason = "it is up to date" if is_held else "it may take pods again"
        yield ConfigureNode(host=name, reason=reason, desired=replace(desired, keeps_cordon=is_held))


class MinorChange(NamedTuple):
    """Of containerd. It needs a drain, because a pod keeps the shim that it was started with."""

    old: str
    new: str


def _minor_change(context: PlanContext, name: str) -> MinorChange | None:
    """Up or down. A build of an unknown minor counts as a minor of its own."""
    if (
        not context.keeps(name, CONTAINERD)
        or context.record.spec.settings_for(context.in_file[name]).containerd.is_system
    ):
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
    change, state = _minor_change(context, name), context.hosts[name]
    if change is None and CONTAINERD in _draining_restarts(context, name):
        return not (state.unit(CONTAINERD).ready or _is_changing(context, name))
    if change is None or state.unit(CONTAINERD).ready or _noted_minors(context, name) - {change.old}:
        return False
    linked = state.files.get(_LINK)
    return any(each.name == CONTAINERD and link_fingerprint(each.version) == linked for each in state.artifacts) and (
        linked != link_fingerprint(context.render_context.dependency(CONTAINERD).version)
    )


def _has_old_shims(context: PlanContext, name: str) -> bool:
    """Whether pods that a drain leaves have the shim of another minor, now or once containerd is restarted."""
    return bool(_minor_change(context, name) or _noted_minors(context, name) - {_started_minor(context, name)})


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
