"""Calls to Compute Engine, its long-running operations, and its errors in our terms."""

import asyncio
import json
import os
import re
import threading
import uuid
from collections.abc import Mapping
from functools import partial
from typing import Any

import google.auth
import requests
from google.auth import exceptions
from google.auth.transport.requests import AuthorizedSession

from keelwright.errors import Code, InputError, KeelwrightError
from keelwright.model.spec.cluster import ClusterSpec
from keelwright.providers.cloud.api import digest, is_ours, name_prefix, owner_labels
from keelwright.providers.cloud.retries import NotYetError, TransientError, poll, retry_transient

Json = dict[str, Any]

_API = "https://compute.googleapis.com/compute/v1/"
# gcloud uses the same variable.
_API_OVERRIDE = "CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE"
_CREDENTIALS_REMEDY = "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS."
_LONGEST_SUFFIX = 28


class MissingError(NotYetError):
    """The resource, or one that the request names, is not there."""


class TakenError(NotYetError):
    """A resource has this name already."""


class Project:
    def __init__(self, spec: ClusterSpec) -> None:
        self.spec, self.prefix = spec, name_prefix(spec)
        self.root = f"projects/{spec.provider.project}"
        self.region = f"{self.root}/regions/{spec.provider.region}"
        self.network = f"{self.root}/global/networks/{spec.provider.network}"
        self._api = (os.environ.get(_API_OVERRIDE) or _API).rstrip("/")
        self._credentials: Any = None
        self._lock, self._of_thread = threading.Lock(), threading.local()

    def name(self, kind: str, of: str = "") -> str:
        """Unique in the project, which is what keeps a resource from being made twice."""
        if len(of) > _LONGEST_SUFFIX or "." in of:
            of = f"{of.replace('.', '-')[: _LONGEST_SUFFIX - 9]}-{digest(of)}"
        return "-".join(filter(None, (self.prefix, kind, of)))

    def description(self, more: Mapping[str, Any] | None = None) -> str:
        """For a resource that cannot be labelled as it is made."""
        return json.dumps({**owner_labels(self.spec), **(more or {})}, sort_keys=True)

    async def call(self, method: str, path: str, body: Json | None = None, **query: str) -> Json:
        return await retry_transient(partial(asyncio.to_thread, self._send, method, path, body, query))

    async def listed(self, path: str, method: str = "GET", body: Json | None = None, **query: str) -> list[Json]:
        found: list[Json] = []
        while True:
            page = await self.call(method, path, body, **query)
            items = page.get("items", [])
            found += _of_all_scopes(page, path) if isinstance(items, dict) else items
            if not page.get("nextPageToken"):
                return found
            query["pageToken"] = page["nextPageToken"]

    async def owned(self, path: str, name: str | None = None) -> list[Json]:
        found = await self.listed(path, filter=f'name eq "{name or self.prefix + "-.*"}"')
        here = f"{self.spec.provider.region}-"
        ours = (each for each in found if is_ours(self.spec, labels_of(each)))
        return [each for each in ours if last_part(each.get("zone", here)).startswith(here)]

    async def change(self, method: str, path: str, body: Json | None = None) -> None:
        """Returns once the operation has succeeded. A request that is sent again keeps its id."""
        operation = await self.call(method, path, body, requestId=str(uuid.uuid4()))
        if operation["status"] != "DONE":
            operation = await poll(partial(self._finished, path_of(operation)))
        if failures := operation.get("error", {}).get("errors"):
            status, what = operation.get("httpErrorStatusCode", 0), f"{method} {path}"
            error = _error_of(what, status, failures[0].get("code", ""), failures[0].get("message", ""))
            # A retry with the same request id would return the same failure.
            raise NotYetError(error.message) if isinstance(error, TransientError) else error

    async def insert(self, collection: str, body: Json) -> None:
        try:
            await self.change("POST", collection, body)
        except TakenError:
            if not is_ours(self.spec, labels_of(await self.call("GET", f"{collection}/{body['name']}"))):
                raise KeelwrightError(
                    f"{collection}/{body['name']} exists, and does not carry this cluster's labels.",
                    "Put the labels back, or delete it.",
                    code=Code.NOT_OURS,
                ) from None

    async def delete(self, described: Mapping[str, Any]) -> None:
        await self.change("DELETE", path_of(described))

    async def _finished(self, path: str) -> Json:
        # `wait` would hold a thread for two minutes, and may return early all the same.
        operation = await self.call("GET", path)
        if operation["status"] != "DONE":
            raise NotYetError(f"GCE is still at {operation.get('operationType')} of {operation.get('targetLink')}.")
        return operation

    def _send(self, method: str, path: str, body: Json | None, query: Mapping[str, str]) -> Json:
        what = f"{method} {path}"
        try:
            response = self._session().request(method, f"{self._api}/{path}", json=body, params=query, timeout=(10, 60))
        except (requests.RequestException, exceptions.TransportError) as error:
            raise TransientError(f"GCE did not answer {what} ({type(error).__name__}).") from None
        except exceptions.GoogleAuthError as error:
            raise InputError(f"Cannot call GCE: {error}", _CREDENTIALS_REMEDY) from None
        try:
            answer: Json = response.json()
        except ValueError:
            raise TransientError(f"GCE answered {what} with status {response.status_code} and no JSON.") from None
        if not response.ok:
            detail = answer.get("error", {})
            reason = (detail.get("errors") or [{}])[0].get("reason", "")
            raise _error_of(what, response.status_code, reason, detail.get("message", ""))
        return answer

    def _session(self) -> Any:
        with self._lock:
            if self._credentials is None:
                self._credentials, _ = google.auth.default(["https://www.googleapis.com/auth/compute"])
        if not hasattr(self._of_thread, "session"):
            self._of_thread.session = AuthorizedSession(self._credentials)  # type: ignore[no-untyped-call]
        return self._of_thread.session


def labels_of(described: Mapping[str, Any]) -> dict[str, Any]:
    try:
        noted = json.loads(described.get("description", ""))
    except ValueError:
        noted = None
    labels = {key: value.replace("_", ".") for key, value in described.get("labels", {}).items()}
    return (noted if isinstance(noted, dict) else {}) | labels


def as_labels(labels: Mapping[str, str]) -> dict[str, str]:
    """GCE allows no dot in one, and none of ours has an underscore."""
    return {key: value.replace(".", "_") for key, value in labels.items()}


def path_of(described: Mapping[str, Any]) -> str:
    return relative(described["selfLink"])


def relative(link: str) -> str:
    return link[link.index("projects/") :]


def last_part(link: str) -> str:
    return link.rpartition("/")[2]


def _of_all_scopes(page: Json, path: str) -> list[Json]:
    """An unreachable zone is an error, and not an empty zone."""
    scopes: dict[str, Json] = page["items"]
    unreachable = [name for name, scope in scopes.items() if scope.get("warning", {}).get("code") == "UNREACHABLE"]
    if unreachable := unreachable or page.get("unreachables", []):
        raise KeelwrightError(
            f"GCE cannot list {path} in {', '.join(unreachable)}.", "Try again later.", code=Code.CLOUD
        )
    return [each for scope in scopes.values() for each in scope.get(last_part(path), ())]


def _error_of(what: str, status: int, reason: str, detail: str) -> KeelwrightError:
    # A call says `resourceNotReady`, and an operation `RESOURCE_NOT_READY`.
    kind = re.sub("[^a-z]", "", reason.lower())
    message = f"GCE refused {what}: {reason or status}: {detail.rstrip('.')}."
    if "exhausted" in kind:
        return KeelwrightError(message, "Try again later, or choose another machine type or zone.", code=Code.QUOTA)
    if "rate" in kind or status == 429 or status >= 500:
        return TransientError(message)
    if "quota" in kind:
        return KeelwrightError(message, "Have that quota raised, and run this again.", code=Code.QUOTA)
    if status == 401:
        return KeelwrightError(message, _CREDENTIALS_REMEDY, code=Code.PERMISSION)
    if status == 403:
        return KeelwrightError(message, "Grant it. docs/how-to/clouds.md lists the permissions.", code=Code.PERMISSION)
    if status == 409:
        return TakenError(message)
    # A missing resource that the cluster file names will not appear by waiting.
    if status == 404 and not re.search(r"/(images|networks|machineTypes|diskTypes)/|'projects/[^/]+'", detail):
        return MissingError(message)
    if status == 412 or "inuse" in kind or "notready" in kind:
        return NotYetError(message)
    return KeelwrightError(message, "Check the provider's settings in the file.", code=Code.CLOUD)
