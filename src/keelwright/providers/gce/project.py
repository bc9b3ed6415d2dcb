"""Calls to Compute Engine, its long-running operations, and its errors in our terms."""

import asyncio
import json
import os
import re
import threading
import uuid
from collections.abc import AsyncIterator, Mapping
from functools import partial
from typing import Any

import google.auth
import requests
import stamina
from google.auth import exceptions
from google.auth.transport.requests import AuthorizedSession

from keelwright.errors import Code, InputError, KeelwrightError
from keelwright.model.spec.cluster import ClusterSpec
from keelwright.model.spec.provider import Provider
from keelwright.model.state.cloud_inventory import short_name
from keelwright.providers.cloud.api import digest, is_ours, name_prefix, owner_labels
from keelwright.providers.cloud.retries import NotYetError, TransientError, poll, retry_transient

Json = dict[str, Any]

# Each with the variable that overrides it, as it does for gcloud.
_COMPUTE = "https://compute.googleapis.com/compute/v1/", "CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE"
_IAM = "https://iam.googleapis.com/", "CLOUDSDK_API_ENDPOINT_OVERRIDES_IAM"
_ACT_AS = "iam.serviceAccounts.actAs"
_ACT_AS_REMEDY = "Correct the address, or have roles/iam.serviceAccountUser on that account granted to you."
_SECONDS_TO_ANSWER, _BRIEF_SECONDS, _BRIEF_ATTEMPTS = 60, 20, 2
_CREDENTIALS_REMEDY = "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS."
_LONGEST_SUFFIX = 28


class MissingError(NotYetError):
    """The resource, or one that the request names, is not there."""


class _ThrottledError(TransientError):
    pass


class TakenError(NotYetError):
    """A resource has this name already."""


class UnknownNameError(KeelwrightError):
    """The cluster file names something that is not there, and that will not appear by waiting."""


class ConstraintError(KeelwrightError):
    """An organisation policy forbids the request."""

    @property
    def requires_os_login(self) -> bool:
        return "compute.requireOsLogin" in self.message


class Project:
    def __init__(self, spec: ClusterSpec) -> None:
        self.spec, self.prefix = spec, name_prefix(spec)
        self.root = f"projects/{spec.provider.project}"
        self.region = f"{self.root}/regions/{spec.provider.region}"
        self.network = f"{self.root}/global/networks/{spec.provider.network}"
        self._api, self._iam = ((os.environ.get(name) or url).rstrip("/") for url, name in (_COMPUTE, _IAM))
        self._credentials: Any = None
        self._lock, self._of_thread = threading.Lock(), threading.local()

    def name(self, kind: str, of: str = "") -> str:
        """Unique in the project, which is what keeps a resource from being made twice."""
        if len(of) > _LONGEST_SUFFIX or "." in of:
            of = f"{of.replace('.', '-')[: _LONGEST_SUFFIX - 9]}-{digest(of)}"
        return "-".join(filter(None, (self.prefix, kind, of)))

    def instance_name(self, host: str, settings: Provider) -> str:
        """Google's cloud controller looks a Service's nodes up by their names, and not by their provider IDs."""
        return short_name(host) if settings.cloud_controller else self.name("vm", host)

    def description(self, more: Mapping[str, Any] | None = None) -> str:
        """For a resource that cannot be labelled as it is made."""
        return json.dumps({**owner_labels(self.spec), **(more or {})}, sort_keys=True)

    async def call(
        self, method: str, path: str, body: Json | None = None, *, is_brief: bool = False, **query: str
    ) -> Json:
        """`is_brief` is for a call that a zone's outage fails, and that the caller can do without."""
        send = partial(asyncio.to_thread, self._send, method, self._api, path, body, query)
        if not is_brief:
            return await retry_transient(send)
        retry = stamina.AsyncRetryingCaller(_BRIEF_ATTEMPTS, None, wait_initial=0.3, wait_jitter=0.3)
        try:
            return await retry(TransientError, partial(send, _BRIEF_SECONDS))
        except _ThrottledError:
            # That says nothing about the zone.
            return await retry_transient(send)

    async def find(self, path: str) -> Json | None:
        try:
            return await self.call("GET", path)
        except (MissingError, UnknownNameError):
            return None

    async def pages(
        self, path: str, body: Json | None = None, *, is_brief: bool = False, **query: str
    ) -> AsyncIterator[Json]:
        while True:
            page = await self.call("GET" if body is None else "POST", path, body, is_brief=is_brief, **query)
            yield page
            if not page.get("nextPageToken"):
                return
            query["pageToken"] = page["nextPageToken"]

    async def listed(self, path: str, body: Json | None = None, *, is_brief: bool = False, **query: str) -> list[Json]:
        pages = self.pages(path, body, is_brief=is_brief, **query)
        return [each async for page in pages for each in page.get("items", ())]

    async def owned(self, path: str, name: str | None = None) -> list[Json]:
        """Of a global or a regional collection."""
        found = await self.listed(path, filter=f'name eq "{name or self.prefix + "-.*"}"')
        return [each for each in found if is_ours(self.spec, labels_of(each))]

    async def require_can_act_as(self, email: str) -> None:
        path, body = f"v1/projects/-/serviceAccounts/{email}:testIamPermissions", {"permissions": [_ACT_AS]}
        try:
            answer = await retry_transient(partial(asyncio.to_thread, self._send, "POST", self._iam, path, body, {}))
        except (MissingError, UnknownNameError):
            answer = {}
        if _ACT_AS not in answer.get("permissions", ()):
            raise InputError(
                f"provider.serviceAccount: {email} does not exist, or you lack {_ACT_AS} on it.",
                _ACT_AS_REMEDY,
            )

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

    def _send(
        self,
        method: str,
        api: str,
        path: str,
        body: Json | None,
        query: Mapping[str, str],
        seconds: int = _SECONDS_TO_ANSWER,
    ) -> Json:
        what = f"{method} {path}"
        try:
            response = self._session().request(method, f"{api}/{path}", json=body, params=query, timeout=(10, seconds))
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
                # IAM takes no narrower scope.
                self._credentials, _ = google.auth.default(["https://www.googleapis.com/auth/cloud-platform"])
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


def _error_of(what: str, status: int, reason: str, detail: str) -> KeelwrightError:
    # A call says `resourceNotReady`, and an operation `RESOURCE_NOT_READY`.
    kind = re.sub("[^a-z]", "", reason.lower())
    message = f"GCE refused {what}: {reason or status}: {detail.rstrip('.')}."
    if "exhausted" in kind:
        return KeelwrightError(message, "Try again later, or choose another machine type or zone.", code=Code.QUOTA)
    if "rate" in kind or status == 429:
        return _ThrottledError(message)
    if status >= 500:
        return TransientError(message)
    # It has the status and the reason of a stale fingerprint, but no retry helps.
    if "Constraint constraints/" in detail:
        remedy = "Have the project exempted from that organisation policy."
        if "compute.requireOsLogin" in detail:
            remedy = "Write `provider.osLogin: true`, or have the project exempted from that organisation policy."
        return ConstraintError(message, remedy, code=Code.PERMISSION)
    if "serviceaccount" in kind:
        return KeelwrightError(message, _ACT_AS_REMEDY, code=Code.PERMISSION)
    if kind == "accessnotconfigured" or "before or it is disabled" in detail:
        return KeelwrightError(message, "Enable that API with `gcloud services enable`.", code=Code.PERMISSION)
    if "quota" in kind:
        return KeelwrightError(message, "Have that quota raised, and run this again.", code=Code.QUOTA)
    if status == 401:
        return KeelwrightError(message, _CREDENTIALS_REMEDY, code=Code.PERMISSION)
    if status == 403:
        return KeelwrightError(message, "Grant it. docs/how-to/clouds.md lists the permissions.", code=Code.PERMISSION)
    if status == 409:
        return TakenError(message)
    if status == 404 and not re.search(r"/(images|networks|machineTypes|diskTypes)/|'projects/[^/]+'", detail):
        return MissingError(message)
    if status == 412 or "inuse" in kind or "notready" in kind:
        return NotYetError(message)
    error = UnknownNameError if status == 404 else KeelwrightError
    return error(message, "Check the provider's settings in the file.", code=Code.CLOUD)
