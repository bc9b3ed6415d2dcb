"""Which pods may still hold only the credentials from before a rotation."""

from collections.abc import Iterable
from datetime import datetime

from keelwright.model.listing import abridged
from keelwright.model.state.kube import KubeObject, is_dns

_MOST_NAMES = 30
_CA_BUNDLE = "kube-root-ca.crt"


def older_pods(pods: Iterable[KubeObject], moment: datetime, *, has_own_dns: bool) -> list[str]:
    """As NAMESPACE/NAME. Keelwright restarts its own DNS by itself."""
    return sorted(
        "{namespace}/{name}".format_map(pod["metadata"])
        for pod in pods
        if _started_before(pod, moment) and _mounts_credentials(pod)
        if not (pod["metadata"].get("deletionTimestamp") or (has_own_dns and is_dns(pod)))
    )


def listed(names: list[str]) -> str:
    return abridged(names, _MOST_NAMES)


def _started_before(pod: KubeObject, moment: datetime) -> bool:
    statuses = (*pod["status"].get("initContainerStatuses", ()), *pod["status"].get("containerStatuses", ()))
    states = (each["state"].get("running", {}) for each in statuses)
    return any(datetime.fromisoformat(state["startedAt"]) < moment for state in states if state.get("startedAt"))


def _mounts_credentials(pod: KubeObject) -> bool:
    volumes = pod["spec"].get("volumes", ())
    sources = (*volumes, *(source for each in volumes for source in each.get("projected", {}).get("sources") or ()))
    return any("serviceAccountToken" in each or each.get("configMap", {}).get("name") == _CA_BUNDLE for each in sources)
