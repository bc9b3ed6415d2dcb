"""Giving nodes another kubelet: masters one at a time, then workers in batches."""

from collections.abc import Iterator

from keelwright.model import services as named
from keelwright.model.services import Effect
from keelwright.model.steps import ConfigureNode, Cordon, Drain, Restart, Step
from keelwright.model.upgrade_steps import AwaitNode, RunHooks
from keelwright.model.upgrades import UpgradeStage
from keelwright.model.versions import Version
from keelwright.plan.sequence import one_at_a_time
from keelwright.plan.situation import Situation
from keelwright.render.node_object import is_cordoned_by_us, node_wish

NODE_PROGRAMS = (named.CONTAINERD, named.KUBELET, named.PROXY)


def due_nodes(situation: Situation) -> list[str]:
    """Also a node that an upgrade has left behind, and one whose upgrade was cut short before its uncordoning."""
    upgrade, kube = situation.record.journal.upgrade, situation.snapshot.kube
    is_their_turn = upgrade is not None and upgrade.stage == UpgradeStage.NODES and kube is not None

    def is_due(name: str) -> bool:
        node = kube.nodes.get(name) if kube and is_their_turn else None
        return _outdated_kubelet(situation, name) is not None or (node is not None and is_cordoned_by_us(node))

    return list(filter(is_due, situation.keepers_of(named.KUBELET)))


def node_steps(situation: Situation, names: list[str]) -> list[Step]:
    size = situation.record.spec.upgrade.batch_size
    workers = [name for name in names if not situation.in_file[name].is_master]
    batches = [[name] for name in names if situation.in_file[name].is_master]
    batches += [workers[start : start + size] for start in range(0, len(workers), size)]
    steps: list[Step] = []
    earlier: list[str] = []
    for batch in batches:
        chains = [one_at_a_time(_procedure(situation, name)) for name in batch]
        # No pod should move to a node that is drained next.
        cordons = [step.key for chain in chains for step in chain if isinstance(step, Cordon)]
        for chain in chains:
            steps.append(chain[0].waiting_for(earlier))
            steps += [step.waiting_for(cordons) if isinstance(step, Drain) else step for step in chain[1:]]
        earlier = [chain[-1].key for chain in chains]
    return steps


def _outdated_kubelet(situation: Situation, name: str) -> str | None:
    state = situation.hosts[name]
    running = state.version_of(named.KUBELET) if state.unit(named.KUBELET).ready else None
    return running if running != situation.blueprint.release(named.KUBELET, name).version else None


def _procedure(situation: Situation, name: str) -> Iterator[Step]:
    settings, old = situation.record.spec.upgrade, _outdated_kubelet(situation, name)
    new = situation.blueprint.release(named.KUBELET, name).version
    reason = f"its kubelet goes from {old} to {new}" if old else "its upgrade was cut short"
    is_minor = old is not None and Version.parse(old).series != Version.parse(new).series
    # The cordon is also how a later run knows that the commands for afterwards are still owed.
    is_cordoned = is_minor or old is None or bool(settings.after_ready)
    if old and settings.before_drain:
        yield RunHooks(host=name, reason="the file asks for them", moment="beforeDrain")
    if old and is_cordoned:
        yield Cordon(host=name, reason=reason)
    if is_minor:
        yield Drain(host=name, reason=reason, timeout=settings.drain_timeout_seconds)
    for drift in situation.drifts[name]:
        is_kept = drift.component in NODE_PROGRAMS and situation.keeps(name, drift.component)
        if is_kept and drift.effect == Effect.RESTART and drift.unit.ready:
            yield Restart(host=name, component=drift.component, reason=drift.reason, rewrite=drift.rewrite)
    yield AwaitNode(host=name, reason="the next node waits for it", version=new)
    if settings.after_ready:
        yield RunHooks(host=name, reason="the file asks for them", moment="afterReady")
    if is_cordoned:
        wish = node_wish(situation.blueprint, situation.in_file[name])
        yield ConfigureNode(host=name, reason="it may take pods again", wish=wish)
