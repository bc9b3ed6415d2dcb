"""The pods that a rotation has to wait for."""

from datetime import datetime

from keelwright.cluster.runner import Runner
from keelwright.engine.survey import survey
from keelwright.model.kube_state import KubeObject

_MOST_NAMES = 30


async def pods_older_than_the_trust(runner: Runner) -> str:
    """A sentence that names them. Keelwright restarts its own DNS by itself."""
    async with runner.fleet() as fleet:
        record = runner.require_record(fleet, await survey(fleet, runner.spec))
        pods = await (await fleet.any_api_server(record.keepers)).items(
            "/api/v1/pods", fieldSelector="status.phase=Running"
        )
    rotation = record.journal.rotation
    if not (rotation and rotation.trusted_since):
        return ""
    names = sorted(
        "{namespace}/{name}".format_map(pod["metadata"])
        for pod in pods
        if _started_before(pod, rotation.trusted_since) and not (record.spec.network.dns.enabled and _is_dns(pod))
    )
    more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
    return f"Older than the new trust: {', '.join(names[:_MOST_NAMES]) + more or 'no pod'}."


def _started_before(pod: KubeObject, moment: datetime) -> bool:
    states = (each["state"].get("running", {}) for each in pod["status"].get("containerStatuses", ()))
    return any(datetime.fromisoformat(state["startedAt"]) < moment for state in states if state.get("startedAt"))


def _is_dns(pod: KubeObject) -> bool:
    metadata = pod["metadata"]
    return (metadata["namespace"], metadata.get("labels", {}).get("k8s-app")) == ("kube-system", "kube-dns")
