"""The pods that a rotation has to wait for."""

from keelwright.cluster.runner import Runner
from keelwright.engine.facts import gather_facts
from keelwright.model.state.pod_trust import listed, older_pods


async def pods_older_than_the_trust(runner: Runner) -> str:
    """A sentence that names them."""
    async with runner.fleet() as fleet:
        record = runner.require_record(fleet, await gather_facts(fleet, runner.spec))
        pods = await (await fleet.any_api_server(record.state_replicas)).items(
            "/api/v1/pods", fieldSelector="status.phase=Running"
        )
    rotation = record.journal.rotation
    if not (rotation and rotation.trusted_since):
        return ""
    names = older_pods(pods, rotation.trusted_since, has_own_dns=record.spec.network.dns.enabled)
    return f"Older than the new trust: {listed(names) or 'no pod'}."
