"""Steps that bring a component's binaries and files, and run it."""

from keelwright.model import services as named
from keelwright.model import steps
from keelwright.model.catalog.artifacts import images_in
from keelwright.model.state.member_names import SLOTS, member_name_of
from keelwright.render.context import RenderContext
from tests.simulation.failures import StepError, require
from tests.simulation.handlers.context import Progress, handles
from tests.simulation.machine import Machine
from tests.simulation.settings import BAD_FLAG
from tests.simulation.world import World


@handles(steps.Upload)
def _upload(context, step):
    context.machine(step).artifacts |= {step.artifact}


@handles(steps.LoadImages)
def load_images(context, step):
    machine = context.machine(step)
    if named.CONTAINERD not in machine.processes or not machine.artifacts.issuperset(step.artifacts):
        raise StepError(f"{step.host}: containerd does not run, or the archives are missing")
    machine.images |= {image for artifact in step.artifacts for image in images_in(artifact)}


@handles(steps.WriteFiles)
def _write_files(context, step):
    for rewrite in step.rewrites:
        _rewrite(context.world, context.machine(step), rewrite)


@handles(steps.Start)
def start(context, step):
    machine = context.machine(step)
    _require_pod_sandbox(context, step)
    machine.change(step.component, starts_at_boot=True)
    if step.component not in machine.processes:
        machine.load(step.component)
    return _ready(context.world, step.host, step.component)


@handles(steps.Restart)
def restart(context, step):
    machine = context.machine(step)
    _require_pod_sandbox(context, step)
    _rewrite(context.world, machine, step.rewrite)
    machine.change(step.component, starts_at_boot=True)
    return bounce(context.world, machine, step.component)


@handles(steps.Reload)
def _reload(context, step):
    machine = context.machine(step)
    _rewrite(context.world, machine, step.rewrite)
    machine.change(step.component, starts_at_boot=True)
    if step.component not in machine.processes:
        raise StepError(f"{step.title}: it does not run")
    machine.reload(step.component)
    return _ready(context.world, step.host, step.component)


@handles(steps.Stop)
def _stop(context, step):
    machine = context.machine(step)
    if step.for_good:
        machine.change(step.component, starts_at_boot=False)
    pause(context.world, machine, step.component)


@handles(steps.RemoveComponent)
def _remove_component(context, step):
    machine = context.machine(step)
    machine.stop(step.component)
    machine.units.pop(step.component, None)
    for path in step.delete:
        machine.files.pop(path, None)


def bounce(world: World, machine: Machine, component: str) -> Progress:
    pause(world, machine, component)
    yield
    world.reach(machine.name).load(component)
    yield from _ready(world, machine.name, component)


def _require_pod_sandbox(context, step) -> None:
    """The kubelet starts no pod while the resolv.conf that pod-resolver writes is missing."""
    if step.component in named.POD_COMPONENTS and RenderContext(context.record).runs_pods(step.host):
        machine = context.machine(step)
        has_file = named.POD_RESOLVER in machine.processes or not context.record.spec.network.dns.enabled
        require(has_file, f"{step.title} waits for a pod that cannot start without {named.POD_RESOLVER}")


def _rewrite(world: World, machine: Machine, rewrite: steps.Rewrite) -> None:
    machine.rewrite(rewrite)
    if any(BAD_FLAG in file.content for file in rewrite.write):
        world.poisoned |= {machine.name}


def _ready(world: World, name: str, component: str) -> Progress:
    # systemd tries a unit that fails again, but not one that it has skipped.
    is_retried = not (component == named.API_SERVER and world[name].is_api_blocked)
    world.settle()
    while not world.is_ready(world.reach(name).name, component):
        yield StepError(f"{name}: {component} is not ready", "not-ready")
        if is_retried and world.answers(name) and component not in world[name].processes:
            world[name].load(component)
            world.settle()


def pause(world: World, machine: Machine, component: str) -> None:
    if component in SLOTS and (store := world.store_at(member := member_name_of(machine.name, component))):
        store.move_leader_off(member)
    machine.stop(component)
