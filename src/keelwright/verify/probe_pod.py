"""The pod that `verify` runs on a node, made to pass the admission policies that clusters usually have."""

from collections.abc import Iterable

from keelwright.model.catalog.artifacts import PROBE_IMAGE
from keelwright.model.mappings import merged
from keelwright.model.state.kube import KubeObject
from keelwright.verify.context import CheckContext

PORT = 8080
NODE_LABEL = "keelwright.local/probe"
# The runtime keeps it writable under a read-only root. An emptyDir would look like data to a drain.
SERVED = "/dev/shm"
# As the first process, httpd would ignore SIGTERM and hold up a reboot that follows the check.
_SERVE = f"trap 'exit 0' TERM; httpd -f -p {PORT} -h {SERVED} & wait $!"
_LIMITS = {"cpu": "500m", "memory": "64Mi"}


def probe_pod(context: CheckContext, node: str, number: int, limit_ranges: Iterable[KubeObject]) -> KubeObject:
    metadata = context.metadata(f"-{number}")
    metadata["labels"][NODE_LABEL] = str(number)
    # Affinity and not nodeName, so that it takes a working scheduler.
    there = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    container = {
        "name": "probe",
        "image": PROBE_IMAGE,
        "imagePullPolicy": "IfNotPresent",
        "command": ["sh", "-c", f"echo {context.name} | tee {SERVED}/index.html; {_SERVE}"],
        "resources": _resources(limit_ranges),
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }
    spec = {
        "containers": [merged(container, context.probe.container)],
        "serviceAccountName": context.name,
        "affinity": {
            "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [there]}}
        },
        "tolerations": [{"operator": "Exists"}],
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": 65534,
            "runAsGroup": 65534,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 0,
        # Should this run be killed, its pods end by themselves.
        "activeDeadlineSeconds": 900,
    }
    return {"metadata": metadata, "spec": merged(spec, context.probe.spec)}


def _resources(limit_ranges: Iterable[KubeObject]) -> KubeObject:
    """A LimitRange's defaults are sure to fit its bounds. A request of zero fits a node that is full."""
    rules = [rule for each in limit_ranges for rule in each["spec"].get("limits") or ()]
    limits = {name: amount for name, amount in _LIMITS.items() if not any(name in r.get("default", ()) for r in rules)}
    requests = {name: "0" for name in limits if not any(name in rule.get("defaultRequest", ()) for rule in rules)}
    return {"limits": limits, "requests": requests}
