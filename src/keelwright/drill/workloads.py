"""Small workloads from the probe image, which the restricted Pod Security level and a demand for limits admit. Pure."""

from collections.abc import Mapping

from keelwright.model.catalog.artifacts import PROBE_IMAGE
from keelwright.model.state.kube import KubeObject

PORT = 8080
CONTROL_PLANE_TAINT = "node-role.kubernetes.io/control-plane"
# A replica that is evicted goes on serving until every kube-proxy has heard of it.
_LAME_DUCK_SECONDS = 5
Labels = Mapping[str, str]


def pod_template(labels: Labels, prepare: str, **more: object) -> KubeObject:
    """It runs `prepare`, and then serves /tmp. `more` goes into its spec."""
    # As the first process, httpd would ignore SIGTERM and hold up a drain or a reboot.
    script = f"{prepare}; trap 'exit 0' TERM; httpd -f -p {PORT} -h /tmp & wait $!"
    container = {
        "name": "httpd",
        "image": PROBE_IMAGE,
        "imagePullPolicy": "IfNotPresent",
        "command": ["sh", "-c", script],
        "resources": {"requests": {"cpu": "10m", "memory": "16Mi"}, "limits": {"cpu": "500m", "memory": "128Mi"}},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    spec = {
        "containers": [container],
        "automountServiceAccountToken": False,
        "securityContext": {"runAsNonRoot": True, "runAsUser": 65534, "seccompProfile": {"type": "RuntimeDefault"}},
        # With one worker, a replica has nowhere else to go. Tolerating all would bring it back to a cordoned node.
        "tolerations": [{"key": CONTROL_PLANE_TAINT, "operator": "Exists"}],
    }
    return {"metadata": {"labels": dict(labels)}, "spec": spec | more}


def controller(kind: str, metadata: KubeObject, template: KubeObject, **more: object) -> KubeObject:
    spec = {"selector": {"matchLabels": template["metadata"]["labels"]}, "template": template, **more}
    return {"apiVersion": "apps/v1", "kind": kind, "metadata": metadata, "spec": spec}


def budget(metadata: KubeObject, labels: Labels) -> KubeObject:
    spec = {"selector": {"matchLabels": dict(labels)}, "maxUnavailable": 1, "unhealthyPodEvictionPolicy": "AlwaysAllow"}
    return {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": metadata, "spec": spec}


def replicated_service(metadata: KubeObject, labels: Labels, says: str, *, apart_from: Labels) -> list[KubeObject]:
    """A Service, its two replicas and their disruption budget. They share a node only if they must."""
    term = {"labelSelector": {"matchLabels": dict(apart_from)}, "topologyKey": "kubernetes.io/hostname"}
    apart = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "podAffinityTerm": term}]}
    template = pod_template(labels, f"echo {says} >/tmp/index.html", affinity={"podAntiAffinity": apart})
    template["spec"]["containers"][0]["lifecycle"] = {
        "preStop": {"exec": {"command": ["sleep", str(_LAME_DUCK_SECONDS)]}}
    }
    spec = {"selector": dict(labels), "ports": [{"port": 80, "targetPort": PORT}]}
    service = {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}
    return [service, controller("Deployment", metadata, template, replicas=2), budget(metadata, labels)]


def collection(kind: str, api_version: str, namespace: str | None) -> str:
    root = "/api/v1" if api_version == "v1" else f"/apis/{api_version}"
    plural = f"{kind[:-1]}ies" if kind.endswith("y") else f"{kind}s"
    return f"{root}/namespaces/{namespace}/{plural.lower()}" if namespace else f"{root}/{plural.lower()}"


def is_ready(pod_or_node: KubeObject) -> bool:
    conditions = pod_or_node.get("status", {}).get("conditions", ())
    is_ending = "deletionTimestamp" in pod_or_node["metadata"]
    return not is_ending and any((each["type"], each["status"]) == ("Ready", "True") for each in conditions)


def why_not_ready(pod: KubeObject) -> str:
    status = pod.get("status", {})
    states = [state for each in status.get("containerStatuses", ()) for state in each["state"].values()]
    reasons = (each.get("message") or each.get("reason") for each in (*states, *status.get("conditions", ())))
    return f"{pod['metadata']['name']}: {next(filter(None, reasons), 'not started')}"
