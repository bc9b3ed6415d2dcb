"""Steps that go through the Kubernetes API."""

from collections.abc import Generator

from keelwright.model import services as named
from keelwright.model import steps
from keelwright.render.objects import cloud_node, dns, dns_canary
from keelwright.render.objects import node as node_object
from tests.simulation.etcd import EtcdCluster
from tests.simulation.failures import StepError
from tests.simulation.handlers.context import Context, handles
from tests.simulation.settings import BAD_FLAG


def any_api_server(context: Context) -> Generator[StepError | None, None, EtcdCluster]:
    """The etcd cluster behind the first control-plane node that is ready, of those that stay if possible."""
    world, record = context.world, context.record

    def ready() -> list[str]:
        control_planes = (*(control_plane.name for control_plane in record.spec.control_planes), *record.state_replicas)
        return [name for name in control_planes if name in world.backends and world.answers(name)]

    yield from context.until(ready, "no API server answers", "unreachable")
    return world.stores[min(world.backends[ready()[0]])]


@handles(steps.Cordon)
def _cordon(context, step):
    store = yield from any_api_server(context)
    if live := store.contents.nodes.get(step.host):
        store.put_node(step.host, node_object.cordoned(live, step.shim_minor, is_for_change=step.is_for_change))


@handles(steps.MoveDns)
def _move_dns(context, step):
    store = yield from any_api_server(context)
    for name in store.contents.nodes.keys() & step.away_from:
        store.put_node(name, node_object.cordoned(store.contents.nodes[name]))


@handles(steps.Drain)
def _drain(context, step):
    yield from any_api_server(context)
    # Only its kubelet can end a pod.
    if step.host in context.world.busy and named.CONTAINERD not in context.machine(step).processes:
        raise StepError(f"{step.host}: no pod ends without containerd", "drain")
    context.world.busy -= {step.host}
    if step.host in context.world.loads:
        context.world.loads = {**context.world.loads, step.host: context.world.load_of(step.host).after_a_drain()}


@handles(steps.DeleteNode)
def _delete_node(context, step):
    store = yield from any_api_server(context)
    nodes = {name: node for name, node in store.contents.nodes.items() if name != step.host}
    store.contents = store.contents._replace(nodes=nodes)
    context.world.busy -= {step.host}


@handles(steps.ConfigureNode)
def _configure_node(context, step):
    store = yield from any_api_server(context)
    live = store.contents.nodes.get(step.host)
    if live and cloud_node.names_other_machine(live, step.desired):
        live = cloud_node.successor(live, step.desired)
        store.put_node(step.host, live)
        yield
        store = yield from any_api_server(context)
    store.put_node(
        step.host, node_object.reconciled(live, step.desired) if live else node_object.new_node(step.desired)
    )


@handles(steps.RollOutDns)
def _roll_out_dns(context, step):
    def put(objects):
        store.contents = store.contents._replace(objects=objects)

    store = yield from any_api_server(context)
    corefile = dict(step.apply).get(dns.CONFIG, store.contents.objects[dns.CONFIG])["data"]["Corefile"]
    put({**store.contents.objects, dns.CANARY_CONFIG: dns_canary.config_map({"Corefile": corefile})})
    yield
    if BAD_FLAG not in corefile:
        for path, body in step.apply:
            store = yield from any_api_server(context)
            put({**store.contents.objects, path: body})
            yield
    store = yield from any_api_server(context)
    put({path: body for path, body in store.contents.objects.items() if path != dns.CANARY_CONFIG})
    if BAD_FLAG in corefile:
        raise StepError("CoreDNS rejects the Corefile", "not-ready")


@handles(steps.ApplyObjects)
def _apply_objects(context, step):
    store = yield from any_api_server(context)
    applied = {**store.contents.objects, **dict(step.apply)}
    store.contents = store.contents._replace(objects={path: applied[path] for path in applied.keys() - {*step.delete}})
