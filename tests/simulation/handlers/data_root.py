"""The step that gives containerd another data root."""

from keelwright.model import services as named
from keelwright.model import steps
from keelwright.model.state.member_names import SLOTS
from keelwright.model.steps.data_root import ChangeDataRoot
from tests.simulation.failures import StepError, require
from tests.simulation.handlers import units
from tests.simulation.handlers.context import handles


@handles(ChangeDataRoot)
def _change_data_root(context, step):
    world, host = context.world, step.host

    def start(*components):
        waits = [units.start(context, steps.Start(host=host, component=each, reason="")) for each in components]
        for wait in waits:
            yield from wait

    def stop(components):
        for component in reversed(components):
            units.pause(world, context.machine(step), component)
            yield

    def require_quorum(stopped):
        if step.quorum and sum(world.is_ready(peer, named.ETCD) for peer in step.quorum.peers) < step.quorum.needed:
            yield from start(*stopped)
            raise StepError(f"{step.title} would cost etcd its quorum", "quorum")

    members, others = [each for each in step.pods if each in SLOTS], [each for each in step.pods if each not in SLOTS]
    yield from require_quorum(())
    yield from stop(others)
    yield from require_quorum(others)
    yield from stop(members)
    machine = context.machine(step)
    require(host not in world.busy, f"pods of {host} are ended that a drain would have moved")
    machine.stop(named.KUBELET)
    machine.shims, machine.containerd = {}, None
    yield from units.restart(context, step)
    yield
    units.load_images(context, steps.LoadImages(host=host, reason="", artifacts=step.images))
    yield
    yield from start(named.KUBELET)
    yield from start(*members)
    for component in others:
        yield from start(component)
