"""Keelwright's own objects in the cluster: role bindings, CoreDNS, and what goes with `network.policy`."""

import hashlib
import json
from collections.abc import Iterable

from keelwright.model import yaml_loader
from keelwright.model.catalog.artifacts import coredns_image
from keelwright.model.certificates import ADMIN_GROUP
from keelwright.model.spec.cluster import ClusterSpec
from keelwright.model.state.kube import KubeObject
from keelwright.model.state.record import Trust
from keelwright.model.state.snapshot import Facts
from keelwright.render.components import kube_router, resolver
from keelwright.render.components.apiserver import KUBELET_CLIENT
from keelwright.render.context import RenderContext
from keelwright.render.objects import removed_nodes
from keelwright.render.objects.node import desired_node

_RBAC = "rbac.authorization.k8s.io"
ADMINS = f"/apis/{_RBAC}/v1/clusterrolebindings/keelwright:admins"
KUBELET_ACCESS = f"/apis/{_RBAC}/v1/clusterrolebindings/keelwright:kubelet-api"
DNS_ROLE = f"/apis/{_RBAC}/v1/clusterroles/system:coredns"
DNS_BINDING = f"/apis/{_RBAC}/v1/clusterrolebindings/system:coredns"
DNS_ACCOUNT = "/api/v1/namespaces/kube-system/serviceaccounts/coredns"
DNS_CONFIG = "/api/v1/namespaces/kube-system/configmaps/coredns"
DNS_SERVICE = "/api/v1/namespaces/kube-system/services/kube-dns"
DNS_BUDGET = "/apis/policy/v1/namespaces/kube-system/poddisruptionbudgets/coredns"
DNS_DEPLOYMENT = "/apis/apps/v1/namespaces/kube-system/deployments/coredns"
POLICY_ROLE = f"/apis/{_RBAC}/v1/clusterroles/keelwright:kube-router"
POLICY_BINDING = f"/apis/{_RBAC}/v1/clusterrolebindings/keelwright:kube-router"
_ADMISSION = "admissionregistration.k8s.io/v1"
POLICY_GATE = "networkpolicy-is-not-enforced"
POLICY_REJECTION = f"/apis/{_ADMISSION}/validatingadmissionpolicies/{POLICY_GATE}.keelwright.local"
POLICY_REJECTION_BINDING = f"/apis/{_ADMISSION}/validatingadmissionpolicybindings/{POLICY_GATE}.keelwright.local"
_REJECTION_MESSAGE = (
    "Nothing in this cluster enforces NetworkPolicy, so this one would protect nothing. To have policies enforced, "
    "write `network.policy: enforce` in Keelwright's cluster file, which needs `artifacts.source: upstream`, or found "
    "the cluster with `network.cni: none` and a pod network that enforces them. To store them without effect, as a "
    "chart may need, write `network.policy: ignore`. Then run `keelwright apply`."
)
ALL_PATHS = (
    *(POLICY_ROLE, POLICY_BINDING, POLICY_REJECTION, POLICY_REJECTION_BINDING),
    *(ADMINS, KUBELET_ACCESS, DNS_ROLE, DNS_BINDING, DNS_ACCOUNT),
    *(DNS_CONFIG, DNS_SERVICE, DNS_BUDGET, DNS_DEPLOYMENT),
    *(removed_nodes.POLICY, removed_nodes.BINDING),
)
MANAGED_BY = "app.kubernetes.io/managed-by"
_DNS_PODS = {"k8s-app": "kube-dns"}
_NODE_DNS = "/etc/node-dns"


def cluster_objects(context: RenderContext, hosts: Iterable[Facts] = ()) -> dict[str, KubeObject]:
    """By API path, in an order in which they can be created."""
    objects = [
        _binding(ADMINS, "cluster-admin", {"kind": "Group", "name": ADMIN_GROUP}),
        _binding(KUBELET_ACCESS, "system:kubelet-api-admin", {"kind": "User", "name": KUBELET_CLIENT.user}),
    ]
    if context.spec.network.dns.enabled:
        objects += _dns(context, hosts)
    if context.spec.network.policy == "enforce":
        objects += _policy_controller_rights(context)
    elif context.spec.network.policy == "reject":
        objects += _policy_rejection()
    if context.record.journal.removed_nodes:
        objects += _denial(removed_nodes.POLICY, removed_nodes.BINDING, removed_nodes.policy_spec(context.record))
    return dict(objects)


def is_ours(live: KubeObject) -> bool:
    return bool(live["metadata"].get("labels", {}).get(MANAGED_BY) == "keelwright")


def holds(live: object, wanted: object) -> bool:
    """Whether `live` contains all of `wanted`. It may have more, since the API server adds defaults."""
    if isinstance(wanted, dict):
        return isinstance(live, dict) and all(holds(live.get(key), value) for key, value in wanted.items())
    # Equal lists skip this search, which is quadratic, and one list has an item for each node.
    if isinstance(wanted, list) and live != wanted:
        return isinstance(live, list) and all(any(holds(item, each) for item in live) for each in wanted)
    return live == wanted


def _object(path: str, version: str, kind: str, /, **body: object) -> tuple[str, KubeObject]:
    metadata = {
        "name": path.rsplit("/", 1)[1],
        "labels": {MANAGED_BY: "keelwright"},
        # `holds` cannot see that a field has been removed from the desired object, but it sees this change.
        "annotations": {"keelwright.local/digest": hashlib.sha256(json.dumps(body).encode()).hexdigest()[:16]},
    }
    return path, {"apiVersion": version, "kind": kind, "metadata": metadata, **body}


def _binding(path: str, role: str, *subjects: dict[str, str]) -> tuple[str, KubeObject]:
    reference = {"apiGroup": _RBAC, "kind": "ClusterRole", "name": role}
    return _object(path, f"{_RBAC}/v1", "ClusterRoleBinding", roleRef=reference, subjects=list(subjects))


def _watch_rules(by_group: dict[str, list[str]]) -> list[KubeObject]:
    return [{"apiGroups": [group], "resources": kinds, "verbs": ["list", "watch"]} for group, kinds in by_group.items()]


def _policy_controller_rights(context: RenderContext) -> list[tuple[str, KubeObject]]:
    """Each node is named, so that the certificate of a removed node gives no access."""
    watched = {
        "": ["namespaces", "nodes", "pods", "services"],
        "discovery.k8s.io": ["endpointslices"],
        "networking.k8s.io": ["networkpolicies"],
    }
    rules = [*_watch_rules(watched), {"apiGroups": [""], "resources": ["nodes"], "verbs": ["get"]}]
    # A departing node has pods until it is drained.
    nodes = (each.host for _, each in sorted(context.record.hosts.items()) if each.pod_range)
    users = ({"apiGroup": _RBAC, "kind": "User", "name": kube_router.user_of(node)} for node in nodes)
    return [
        _object(POLICY_ROLE, f"{_RBAC}/v1", "ClusterRole", rules=rules),
        _binding(POLICY_BINDING, "keelwright:kube-router", *users),
    ]


def _policy_rejection() -> list[tuple[str, KubeObject]]:
    """Rejects only new NetworkPolicies, so that a chart that already has some can be upgraded and removed."""
    rule = {
        "apiGroups": ["networking.k8s.io"],
        "apiVersions": ["*"],
        "operations": ["CREATE"],
        "resources": ["networkpolicies"],
    }
    validation = {"expression": "false", "message": _REJECTION_MESSAGE, "reason": "Forbidden"}
    policy = {"matchConstraints": {"resourceRules": [rule]}, "validations": [validation]}
    return _denial(POLICY_REJECTION, POLICY_REJECTION_BINDING, policy)


def _denial(path: str, binding_path: str, spec: KubeObject) -> list[tuple[str, KubeObject]]:
    """A ValidatingAdmissionPolicy, and the binding that enforces it."""
    binding = {"policyName": path.rpartition("/")[2], "validationActions": ["Deny"]}
    return [
        _object(path, _ADMISSION, "ValidatingAdmissionPolicy", spec=spec),
        _object(binding_path, _ADMISSION, "ValidatingAdmissionPolicyBinding", spec=binding),
    ]


def _has_host_path(spec: ClusterSpec) -> bool:
    """Whether CoreDNS mounts its node's upstreams. By default it does, unless the Pod Security default forbids that."""
    if spec.network.dns.host_path is not None:
        return spec.network.dns.host_path
    for file in spec.kubernetes.api_server.files:
        for configuration in _admission_configurations(file.content):
            # A namespace's own Pod Security label is not in the cluster file, and so is not considered.
            match configuration:
                case {"exemptions": {"namespaces": [*exempt]}} if "kube-system" in exempt:
                    pass
                case {"kind": "PodSecurityConfiguration", "defaults": {"enforce": "baseline" | "restricted"}}:
                    return False
    return True


def _admission_configurations(text: str) -> list[object]:
    """A plugin's configuration is a file of its own, or is embedded in the list of admission plugins."""
    if "PodSecurityConfiguration" not in text:
        return []
    try:
        document = yaml_loader.load(text)
    except yaml_loader.YamlError:
        return []
    match document:
        case {"plugins": [*plugins]}:
            return [plugin.get("configuration") for plugin in plugins if isinstance(plugin, dict)]
    return [document]


def _shared_upstreams(hosts: Iterable[Facts], has_host_path: bool) -> dict[str, str]:
    """For replicas that get no upstream servers from their node, so that every replica gives the same answers."""
    known = [facts.dns_upstreams for facts in hosts if facts.dns_upstreams is not None]
    servers = sorted({server for servers in known for server in servers})[:3]
    is_needed = servers and not (has_host_path and all(known))
    return {resolver.SHARED: f"forward . {' '.join(servers)}\n"} if is_needed else {}


def _dns(context: RenderContext, hosts: Iterable[Facts]) -> list[tuple[str, KubeObject]]:
    has_host_path = _has_host_path(context.spec)
    shared = _shared_upstreams(hosts, has_host_path)
    upstreams = f"{_NODE_DNS}/forward" if has_host_path else f"/etc/coredns/{resolver.SHARED}*"
    rules = _watch_rules({"": ["endpoints", "services", "pods", "namespaces"], "discovery.k8s.io": ["endpointslices"]})
    corefile = f"""\
.:53 {{
    errors
    health {{
        lameduck 5s
    }}
    ready
    kubernetes {context.spec.network.dns_domain} in-addr.arpa ip6.arpa {{
        pods insecure
        fallthrough in-addr.arpa ip6.arpa
    }}
    prometheus :9153
    import {upstreams}
    cache 30
    loop
    reload
    loadbalance
}}
"""
    ports = [
        {"name": "dns", "port": 53, "protocol": "UDP"},
        {"name": "dns-tcp", "port": 53, "protocol": "TCP"},
        {"name": "metrics", "port": 9153, "protocol": "TCP"},
    ]
    service = {"clusterIP": context.dns_service_address, "selector": _DNS_PODS, "ports": ports}
    selector = {"matchLabels": _DNS_PODS}
    budget = {"maxUnavailable": 1, "selector": selector, "unhealthyPodEvictionPolicy": "AlwaysAllow"}
    deployment = {
        "replicas": min(2, len(context.spec.nodes)),
        "selector": selector,
        "strategy": {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}},
        "template": {
            "metadata": {"labels": _DNS_PODS, "annotations": _oldest_trust(context)},
            "spec": _dns_pod(context, has_host_path),
        },
    }
    account = {"kind": "ServiceAccount", "name": "coredns", "namespace": "kube-system"}
    return [
        _object(DNS_ROLE, f"{_RBAC}/v1", "ClusterRole", rules=rules),
        _binding(DNS_BINDING, "system:coredns", account),
        _object(DNS_ACCOUNT, "v1", "ServiceAccount"),
        _object(DNS_CONFIG, "v1", "ConfigMap", data={"Corefile": corefile, **shared}),
        _object(DNS_SERVICE, "v1", "Service", spec=service),
        _object(DNS_BUDGET, "policy/v1", "PodDisruptionBudget", spec=budget),
        _object(DNS_DEPLOYMENT, "apps/v1", "Deployment", spec=deployment),
    ]


def _oldest_trust(context: RenderContext) -> dict[str, str]:
    """A pod reads its CA once. This annotation replaces the pods when an old CA or service-account key is removed."""
    keys = context.record.keys
    oldest = keys.trusted(Trust.KUBERNETES)[0].public + keys.token_keys[0].public
    return {"keelwright.local/trust": hashlib.sha256(oldest.encode()).hexdigest()[:16]}


def _dns_pod(context: RenderContext, has_host_path: bool) -> KubeObject:
    # CoreDNS can always run on the control-plane nodes, whatever taints the cluster file gives them.
    keys = {taint.key for host in context.spec.control_planes for taint in desired_node(context, host).taints}
    tolerations: list[KubeObject] = [{"key": key, "operator": "Exists"} for key in sorted(keys)]
    briefly = {"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 30}
    tolerations += [{"key": f"node.kubernetes.io/{state}", **briefly} for state in ("not-ready", "unreachable")]
    apart = {"labelSelector": {"matchLabels": _DNS_PODS}, "topologyKey": "kubernetes.io/hostname"}
    # The official binary has this file capability, and the kernel does not run it in a container that lacks it.
    claimed = {"add": ["NET_BIND_SERVICE"]} if context.spec.artifacts.source == "upstream" else {}
    container = {
        "name": "coredns",
        "image": coredns_image(context.coredns.version),
        "args": ["-conf", "/etc/coredns/Corefile"],
        "resources": {"requests": {"cpu": "100m", "memory": "70Mi"}, "limits": {"cpu": "2", "memory": "170Mi"}},
        "volumeMounts": [
            {"name": "config", "mountPath": "/etc/coredns", "readOnly": True},
            *[{"name": "node-dns", "mountPath": _NODE_DNS, "readOnly": True}] * has_host_path,
        ],
        # So that `status` can say why it exited.
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "livenessProbe": {"httpGet": {"path": "/health", "port": 8080}, "timeoutSeconds": 5, "failureThreshold": 5},
        "readinessProbe": {"httpGet": {"path": "/ready", "port": 8181}, "periodSeconds": 1, "timeoutSeconds": 3},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"], **claimed},
        },
    }
    return {
        "serviceAccountName": "coredns",
        "priorityClassName": "system-cluster-critical",
        "dnsPolicy": "Default",
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": 65532,
            "seccompProfile": {"type": "RuntimeDefault"},
            "sysctls": [{"name": "net.ipv4.ip_unprivileged_port_start", "value": "53"}],
        },
        "tolerations": tolerations,
        "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}},
        "containers": [container],
        "volumes": [
            {"name": "config", "configMap": {"name": "coredns"}},
            *[{"name": "node-dns", "hostPath": {"path": resolver.FOLDER, "type": "Directory"}}] * has_host_path,
        ],
    }
