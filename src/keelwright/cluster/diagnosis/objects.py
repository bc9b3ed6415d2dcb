"""What is taken from the API. Annotations, commands, `env` and what containers say as they end are on no list."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import urlencode

from keelwright.clients.kube import KubeClient
from keelwright.cluster.diagnosis.archive import Findings
from keelwright.model.state.kube import KubeObject

MOST_OBJECTS = 5000
_PAGE = 500

# The fields to keep. Below None, all is kept.
_Shape = Mapping[str, "_Shape | None"]


def _only(*whole: str, **partly: _Shape) -> _Shape:
    return {**dict.fromkeys(whole), **partly}


_NAMES = ("name", "namespace", "creationTimestamp", "deletionTimestamp")
_END = _only("reason", "exitCode", "signal", "startedAt", "finishedAt")
_STATE = _only(waiting=_END, running=_END, terminated=_END)
_CONTAINER = _only("name", "image", "ready", "restartCount", state=_STATE, lastState=_STATE)
_SHAPES = {
    "nodes": _only(
        metadata=_only(*_NAMES, "labels"),
        spec=_only("podCIDRs", "taints", "unschedulable"),
        status=_only("conditions", "addresses", "nodeInfo", "capacity", "allocatable"),
    ),
    "pods": _only(
        metadata=_only(*_NAMES, ownerReferences=_only("kind", "name")),
        spec=_only("nodeName", "hostNetwork", "priorityClassName"),
        status=_only(
            *("phase", "reason", "podIPs", "startTime"),
            conditions=_only("type", "status", "reason", "lastTransitionTime"),
            containerStatuses=_CONTAINER,
            initContainerStatuses=_CONTAINER,
        ),
    ),
    "events": _only(
        *("type", "reason", "count", "firstTimestamp", "lastTimestamp", "eventTime", "source", "reportingComponent"),
        involvedObject=_only("kind", "namespace", "name"),
    ),
}


async def collect(api: KubeClient, found: Findings) -> None:
    for kind in _SHAPES:
        with found.attempting(path := f"kubernetes/{kind}.json"):
            items: list[KubeObject] = []
            query = {"limit": str(_PAGE)}
            for _ in range(MOST_OBJECTS // _PAGE):
                page = await api.get(f"/api/v1/{kind}?{urlencode(query)}")
                items += (outline(kind, item) for item in page["items"])
                query["continue"] = page["metadata"].get("continue", "")
                found.shortened.discard(path)
                found.add(path, {"items": items}, is_shortened=bool(query["continue"]))
                if not query["continue"]:
                    break


def outline(kind: str, item: KubeObject) -> KubeObject:
    kept: KubeObject = _cut(item, _SHAPES[kind])
    about = item.get("involvedObject", {})
    # A workload's events quote its probes and hooks.
    if about.get("kind") == "Node" or about.get("namespace") == "kube-system":
        kept["message"] = item.get("message", "")
    return kept


def _cut(value: Any, shape: _Shape | None) -> Any:
    if shape is None or value is None:
        return value
    if isinstance(value, list):
        return [_cut(each, shape) for each in value]
    return {name: _cut(value[name], inner) for name, inner in shape.items() if name in value}
