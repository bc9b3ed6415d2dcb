"""The ConfigMaps that the traffic works on, and the calls that concern them."""

import json
import secrets
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import urlencode

from keelwright.drill.witness.history import UNWRITTEN, State
from keelwright.drill.witness.wire import Answer, Call

KEYS = 64
PAGE = 50
LABEL = "keelwright/witness"
# A namespace of our own could be removed only with the help of a controller manager.
_COLLECTION = "/api/v1/namespaces/default/configmaps"
# What the parsers below raise for an answer that is not what was asked for.
MALFORMED = (ValueError, KeyError, TypeError)


class Keys:
    def __init__(self) -> None:
        self.run = secrets.token_hex(4)
        self.selector = f"{LABEL}={self.run}"

    def create(self, key: int) -> Call:
        metadata = {"name": self._name(key), "labels": {LABEL: self.run}}
        data = {"value": str(UNWRITTEN), "replaced": str(UNWRITTEN)}
        return Call("POST", _COLLECTION, json.dumps({"metadata": metadata, "data": data}).encode())

    def write(self, key: int, value: int) -> Call:
        swap = [
            {"op": "copy", "from": "/data/value", "path": "/data/replaced"},
            {"op": "replace", "path": "/data/value", "value": str(value)},
        ]
        return Call("PATCH", self.read(key).path, json.dumps(swap).encode(), "application/json-patch+json")

    def read(self, key: int) -> Call:
        return Call("GET", f"{_COLLECTION}/{self._name(key)}")

    def page(self, token: str = "") -> Call:
        return self._on_all("GET", {"limit": PAGE, "continue": token})

    def watch(self, version: int) -> Call:
        return self._on_all("GET", {"watch": "true", "allowWatchBookmarks": "true", "resourceVersion": version})

    def delete_all(self) -> Call:
        return self._on_all("DELETE", {})

    async def read_all(self, fetch: Callable[[Call], Awaitable[Answer]]) -> tuple[State, ...]:
        states: list[State] = []
        token = ""
        while True:
            page = json.loads((await fetch(self.page(token))).body)
            states += map(state_of, page["items"])
            if not (token := page["metadata"].get("continue")):
                return tuple(states)

    def _name(self, key: int) -> str:
        return f"keelwright-witness-{self.run}-{key}"

    def _on_all(self, method: str, query: dict[str, object]) -> Call:
        return Call(method, f"{_COLLECTION}?{urlencode({'labelSelector': self.selector, **query})}")


def state_of(stored: Any) -> State:
    key = int(stored["metadata"]["name"].rpartition("-")[2])
    return State(key, version_of(stored), int(stored["data"]["value"]), int(stored["data"]["replaced"]))


def version_of(stored: Any) -> int:
    return int(stored["metadata"]["resourceVersion"])


def error_in(answer: Answer) -> str:
    try:
        message = str(json.loads(answer.body)["message"])
    except MALFORMED:
        message = answer.body.decode(errors="replace")
    return " ".join(message.split())[:200]
