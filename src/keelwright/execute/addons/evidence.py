"""Why an add-on's pods do not work: their events and logs, collected before a rollback deletes them."""

from collections.abc import Collection, Iterator
from textwrap import indent

from keelwright.clients.kube import KubeClient
from keelwright.clients.log import tolerating
from keelwright.errors import KeelwrightError
from keelwright.model.state.kube import KubeObject
from keelwright.render.addons.manifests import has_condition

_MOST_PODS, _MOST_EVENTS, _LOG_LINES = 2, 8, 20


async def evidence(client: KubeClient, suspects: Collection[tuple[str, str]]) -> list[str]:
    """`suspects` are the namespaces and names of workloads. The names of their pods begin with those."""
    lines: list[str] = []
    for namespace in sorted({namespace for namespace, _ in suspects}):
        prefixes = tuple(f"{name}-" for place, name in suspects if place == namespace)
        root = f"/api/v1/namespaces/{namespace}"
        pods = [pod for pod in await client.items(f"{root}/pods") if f"{pod['metadata']['name']}-".startswith(prefixes)]
        events = await client.items(f"{root}/events")
        events.sort(key=lambda event: event.get("lastTimestamp") or event["metadata"]["creationTimestamp"])
        failing = [pod for pod in pods if pod["status"]["phase"] != "Succeeded" and not has_condition(pod, "Ready")]
        failing.sort(key=lambda pod: pod["metadata"]["creationTimestamp"], reverse=True)
        for pod in failing[:_MOST_PODS]:
            metadata = pod["metadata"]
            lines.append(f"The pod {namespace}/{metadata['name']} is {pod['status']['phase']}.")
            lines += _event_lines([event for event in events if event["involvedObject"].get("uid") == metadata["uid"]])
            lines += await _logs(client, f"{root}/pods/{metadata['name']}", pod)
        if not failing:
            # The pod was never made, or has been deleted by its hook's policy.
            about = [event for event in events if f"{event['involvedObject'].get('name')}-".startswith(prefixes)]
            if warnings := [event for event in about if event.get("type") == "Warning"]:
                lines += [f"Its workloads in {namespace} have no failing pod.", *_event_lines(warnings)]
    return lines


def _event_lines(events: list[KubeObject]) -> Iterator[str]:
    for event in events[-_MOST_EVENTS:]:
        yield f"  event: {event.get('reason')}: {' '.join(event.get('message', '').split())}"


async def _logs(client: KubeClient, path: str, pod: KubeObject) -> list[str]:
    lines = []
    for container in (*pod["status"].get("initContainerStatuses", ()), *pod["status"].get("containerStatuses", ())):
        if not container["ready"]:
            with tolerating(KeelwrightError):
                log = await client.text(f"{path}/log?container={container['name']}&tailLines={_LOG_LINES}")
                shortened = "\n".join(line[:300] for line in log.splitlines())
                lines += [f"  log of {container['name']}:", indent(shortened, "    ")] if shortened else []
    return lines
