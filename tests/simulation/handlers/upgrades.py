"""The steps that only upgrades and rotations take."""

from keelwright.errors import RefusedError
from keelwright.model import services as named
from keelwright.model.steps import upgrade as steps
from tests.simulation.failures import StepError, require
from tests.simulation.handlers.context import handles
from tests.simulation.handlers.objects import any_api_server
from tests.simulation.machine import DAEMONS


@handles(steps.CheckRemovedApis)
def _check_removed_apis(context, step):
    for name in step.control_planes:
        if not context.world.runs_on(context.world.reach(name).name, named.API_SERVER):
            raise StepError(f"{name}: its API server does not answer", "unreachable")
    if context.world.uses_removed_apis:
        raise RefusedError(f"clients use APIs that {step.target} no longer serves", code="removed-apis")


@handles(steps.CheckV2Store)
def _check_v2_store(context, step):
    """No modelled member has ever served the v2 API."""
    context.machine(step)


@handles(steps.TakeLead)
def _take_lead(context, step):
    world = context.world
    if world.leases.get(step.component) == step.host:
        return
    rivals = [name for name in step.rivals if world.answers(name)]
    for name in rivals:
        world[name].stop(step.component)
    yield
    has_the_lease = world.leases.get(step.component) == step.host
    for name in filter(world.answers, rivals):
        world[name].load(step.component)
    for name in rivals:
        world.reach(name)
    if not has_the_lease:
        raise StepError(f"{step.host}: {step.component} does not take its lease", "verify")


@handles(steps.RunHooks)
def _run_hooks(context, step):
    context.world.hooks += ((step.moment, step.host),)


@handles(steps.AwaitNode)
def _await_node(context, step):
    world = context.world

    def is_ready() -> bool:
        info = world.nodes.get(step.host, {}).get("status", {}).get("nodeInfo", {})
        return world.runs_on(step.host, named.KUBELET) and info.get("kubeletVersion") == f"v{step.version}"

    yield from any_api_server(context)
    yield from context.until(is_ready, f"{step.host}: its Node is not ready", "not-ready")


@handles(steps.RestartPods)
def _restart_pods(context, step):
    """It ends whatever has another shim, a pod of the control plane too."""
    yield from any_api_server(context)
    machine = context.machine(step)
    require(step.host not in context.world.busy, f"pods of {step.host} are ended that a drain would have moved")
    old = {pod for pod, shim in machine.shims.items() if shim != machine.containerd}
    require(old <= {DAEMONS}, f"{step.host}: {sorted(old)} are ended without a guard")
    machine.shims[DAEMONS] = machine.containerd


@handles(steps.PruneBinaries)
def _prune_binaries(context, step):
    context.machine(step).artifacts -= set(step.artifacts)


@handles(steps.RewriteSecrets)
def _rewrite_secrets(context, step):
    world = context.world
    yield from any_api_server(context)
    writers = (world[name].processes[named.API_SERVER].credentials for name in world.api_servers)
    if {each.encryption_keys[0] for each in writers} != {step.key_name}:
        raise StepError("Secrets stay under the old key")
    store = context.store(context.record)
    store.contents = store.contents._replace(secret_keys=frozenset({step.key_name}))
