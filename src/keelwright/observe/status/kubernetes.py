"""What is wrong with the API, the Nodes and the pods."""

from collections.abc import Iterator

from keelwright.model.services import API_SERVER, CONTROLLER_MANAGER, KEEPALIVED, KUBELET, SCHEDULER
from keelwright.model.state.kube import KubeObject, KubeState
from keelwright.model.state.snapshot import Snapshot, with_causes
from keelwright.observe.status.addons import addon_findings
from keelwright.observe.status.case import Case
from keelwright.observe.status.findings import dns_findings
from keelwright.observe.status.problems import APPLY, STATUS, Problem, Remedy, logs
from keelwright.plan.checks.evictions import is_ending, name_of
from keelwright.plan.operations.host_operation import listed
from keelwright.plan.substitutions import held_nodes
from keelwright.render.objects.node import is_cordoned_by_us, not_ready_because

_LOOPING_RESTARTS = 3


def leader_of(snapshot: Snapshot, component: str) -> str | None:
    lease = snapshot.kube.leases.get(component) if snapshot.kube else None
    if lease is None:
        return None
    # A holder calls itself by its machine's host name and a random suffix.
    hostname = lease.holder.rpartition("_")[0]
    name = next((name for name, state in snapshot.hosts.items() if state.facts.hostname == hostname), hostname)
    offset = snapshot.hosts[name].facts.clock_offset if name in snapshot.hosts else 0
    age = (snapshot.taken - lease.renewed).total_seconds() + offset
    return name if age <= lease.seconds else None


def is_cordoned(node: KubeObject) -> bool:
    return bool(node.get("spec", {}).get("unschedulable"))


def kubernetes_problems(case: Case) -> Iterator[Problem]:
    snapshot, spec = case.snapshot, case.record.spec
    control_planes = frozenset(host.name for host in spec.control_planes)

    def of_control_plane(code: str, message: str, component: str, hosts: list[str] | None = None) -> Problem:
        first = min(hosts or control_planes & snapshot.hosts.keys(), default=None)
        remedy = Remedy(logs(first, component) if first else STATUS)
        return Problem("error", code, None, message, remedy, component=component, involves=control_planes)

    if spec.vip and len(holders := snapshot.holders_of(spec.vip)) != 1:
        message = f"{spec.vip} is held by {', '.join(holders) or 'no host that answers'}"
        yield of_control_plane("vip", message, KEEPALIVED, holders)
    errors = snapshot.api_errors
    if snapshot.kube is None:
        yield of_control_plane("api", with_causes("no API server answers", errors), API_SERVER, list(errors))
        return
    if errors:
        message, remedy = with_causes("not every API server answers", errors), Remedy(logs(min(errors), API_SERVER))
        yield Problem("warning", "api-server", None, message, remedy, component=API_SERVER, involves=frozenset(errors))
    for component in (CONTROLLER_MANAGER, SCHEDULER):
        if leader_of(snapshot, component) is None:
            yield of_control_plane("no-leader", f"{component} has no leader", component)
    yield from addon_findings(spec, snapshot.kube.addons)
    if spec.network.dns.enabled:
        yield from dns_findings(snapshot, snapshot.kube, case.kubectl)
    yield from _node_problems(case, snapshot.kube)
    yield from _unknown_nodes(case, snapshot.kube)
    yield from _crashing_pods(case, snapshot.kube)


def _node_problems(case: Case, kube: KubeState) -> Iterator[Problem]:
    for name in (host.name for host in case.record.spec.nodes if host.name not in case.snapshot.in_maintenance):
        node = kube.nodes.get(name)
        if cause := not_ready_because(node) if node else "it has no Node":
            remedy = Remedy(logs(name, KUBELET)) if node else Remedy(APPLY, "This registers it again.")
            yield Problem("error", "node", name, f"the node is not ready: {cause}", remedy)
        if node is None or not is_cordoned(node) or name in case.record.journal.in_maintenance:
            continue
        others: tuple[Remedy, ...] = ()
        if is_cordoned_by_us(node):
            message, remedy = "Keelwright has cordoned it", Remedy(APPLY, "This checks the node, and lifts the cordon.")
        else:
            # kubectl does not ask, and the cordon may be keeping pods off a faulty machine.
            message = "it is cordoned, and not by Keelwright"
            remedy = Remedy(case.kubectl("describe", "node", name), "Its annotations and events may say why.")
            is_done = f"Whoever cordoned {name} is done with it."
            others = (Remedy(case.kubectl("uncordon", name), "This lifts the cordon.", is_done),)
        yield Problem("warning", "cordoned", name, f"{message}, so it takes no new pods", remedy, alternatives=others)


def _unknown_nodes(case: Case, kube: KubeState) -> Iterator[Problem]:
    """A host that only the record still has is drift, or is being removed."""
    known = {*case.record.hosts, *(host.name for host in case.file.hosts), *case.record.journal.moves.former_names}
    for name in sorted(kube.nodes.keys() - known - held_nodes(case.record, case.snapshot)):
        is_dead = bool(not_ready_because(kube.nodes[name]))
        message = f"the file does not name this Node, which is {'not ' * is_dead}Ready"
        advice = "Keelwright neither upgrades nor repairs it. If it belongs here, add its host to the file."
        # No line to paste, since kubectl would not ask.
        advice += " If it is gone for good, `kubectl delete node` deletes it with its pods." * is_dead
        yield Problem("warning", "unknown-node", name, message, Remedy(case.kubectl("describe", "node", name), advice))


def _crashing_pods(case: Case, kube: KubeState) -> Iterator[Problem]:
    """One for each namespace. CoreDNS and the control plane's own pods have findings of their own."""
    dns = set(map(name_of, kube.dns_pods))
    by_namespace: dict[str, list[tuple[KubeObject, KubeObject]]] = {}
    for pod in sorted(case.signs.pods, key=name_of):
        metadata, status = pod["metadata"], pod.get("status", {})
        is_mirror = "kubernetes.io/config.mirror" in metadata.get("annotations", {})
        is_component = is_mirror and metadata["namespace"] == "kube-system"
        if name_of(pod) in dns or is_component or is_ending(pod) or status.get("phase") in ("Succeeded", "Failed"):
            continue
        containers = (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
        if container := next(filter(_is_looping, containers), None):
            by_namespace.setdefault(metadata["namespace"], []).append((pod, container))
    for namespace, found in by_namespace.items():
        names = listed(f"{pod['metadata']['name']} ({each.get('restartCount', 0)} restarts)" for pod, each in found)
        pod, container = found[0]
        command = case.kubectl("logs", "-n", namespace, pod["metadata"]["name"], "-c", container["name"], "--tail=50")
        nodes = frozenset(pod["spec"].get("nodeName", "") for pod, _ in found)
        message = f"pods in {namespace} keep crashing: {names}"
        yield Problem("warning", "pod-crash-loop", None, message, Remedy(command), involves=nodes)


def _is_looping(container: KubeObject) -> bool:
    """Between two back-offs, the container shows as terminated."""
    state = container.get("state", {})
    has_failed = state.get("terminated", {}).get("exitCode", 0) != 0
    is_backing_off = state.get("waiting", {}).get("reason") == "CrashLoopBackOff"
    return bool(is_backing_off or (has_failed and container.get("restartCount", 0) >= _LOOPING_RESTARTS))
