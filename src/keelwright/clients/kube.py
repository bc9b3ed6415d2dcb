"""One Kubernetes API server. Objects are plain JSON, addressed by their API path."""

import asyncio
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from ssl import SSLContext

import httpx2

from keelwright.clients.log import cause_of, logged
from keelwright.errors import KeelwrightError, UnreachableError
from keelwright.model.state.kube import KubeObject

TIMEOUT = 10
LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"
# Calls go through tunnels. Every API server has this name, and kubeadm's have not 127.0.0.1.
_SERVER_NAME = {"sni_hostname": "kubernetes"}
_STDOUT, _STDERR, _STATUS = 1, 2, 3
_ONLY_METADATA = "application/json;as=PartialObjectMetadata{};g=meta.k8s.io;v=v1, application/json"


class ApiError(KeelwrightError):
    """The server answered with an error status."""

    def __init__(self, host: str, status: int, output: str) -> None:
        super().__init__(f"{host}: the API server said {status}: {output}")
        self.status, self.output = status, output


class KubeClient:
    def __init__(self, host: str, url: str, tls: SSLContext, timeout: float = TIMEOUT) -> None:
        self.host = host
        self._http = httpx2.AsyncClient(
            base_url=url, verify=tls, trust_env=False, timeout=timeout, headers={"User-Agent": "keelwright"}
        )

    async def get(self, path: str, query: Mapping[str, str] | None = None) -> KubeObject:
        return _object(await self._send("GET", path, query))

    async def find(self, path: str, *, only_metadata: bool = False) -> KubeObject | None:
        try:
            return _object(await self._send("GET", path, accept=_ONLY_METADATA.format("") if only_metadata else "*/*"))
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    async def items(self, path: str, **selectors: str) -> list[KubeObject]:
        return await self._list(path, selectors, "*/*")

    async def metadata(self, path: str, labels: str) -> list[KubeObject]:
        """Return the metadata of each object that matches. Their contents stay on the server."""
        listed = await self._list(path, {"labelSelector": labels}, _ONLY_METADATA.format("List"))
        return [each["metadata"] for each in listed]

    async def _list(self, path: str, selectors: Mapping[str, str], accept: str) -> list[KubeObject]:
        found: list[KubeObject] = []
        query = {**selectors, "limit": "500"}
        while True:
            page = _object(await self._send("GET", path, query, accept=accept))
            found += page["items"] or ()
            if not page["metadata"].get("continue"):
                return found
            query["continue"] = page["metadata"]["continue"]

    async def text(self, path: str) -> str:
        return (await self._send("GET", path)).text

    async def create(self, collection: str, body: KubeObject, *, dry_run: bool = False) -> KubeObject:
        return _object(await self._send("POST", collection, {"dryRun": "All"} if dry_run else None, body))

    async def replace(self, path: str, body: KubeObject) -> KubeObject:
        return _object(await self._send("PUT", path, body=body))

    async def apply(
        self, path: str, body: KubeObject, manager: str = "keelwright", *, dry_run: bool = False
    ) -> KubeObject:
        query = {"fieldManager": manager, "force": "true", **({"dryRun": "All"} if dry_run else {})}
        return _object(await self._send("PATCH", path, query, body, "application/apply-patch+yaml"))

    async def delete(self, path: str, **query: str) -> None:
        """What is already gone counts as deleted."""
        try:
            await self._send("DELETE", path, query)
        except ApiError as error:
            if error.status != 404:
                raise

    async def execute(self, pod: str, command: Sequence[str]) -> tuple[bool, str]:
        """Run a command in the pod at this path. Returns whether it succeeded, and all that it printed."""
        from httpx2 import websockets

        query = [("stdout", "true"), ("stderr", "true"), *(("command", word) for word in command)]
        streams: dict[int, bytes] = defaultdict(bytes)
        try:
            with logged(self.host, f"API GET {pod}/exec"):
                opening = self._http.websocket(f"{pod}/exec", params=tuple(query), subprotocols=["v4.channel.k8s.io"])
                async with asyncio.timeout(3 * TIMEOUT), opening as socket:
                    with suppress(websockets.WebSocketDisconnect, websockets.WebSocketNetworkError):
                        while not streams[_STATUS]:
                            frame = await socket.receive_bytes()
                            streams[frame[0]] += frame[1:]
        except* (httpx2.HTTPError, websockets.HTTPXWSException, OSError) as errors:
            cause = cause_of(errors.exceptions[0])
            raise UnreachableError(f"{self.host}: exec in {pod.rsplit('/', 1)[1]} failed ({cause}).") from None
        succeeded = json.loads(streams[_STATUS] or "{}").get("status") == "Success"
        return succeeded, (streams[_STDOUT] + streams[_STDERR]).decode(errors="replace")

    async def close(self) -> None:
        await self._http.aclose()

    async def _send(
        self,
        method: str,
        path: str,
        query: Mapping[str, str] | None = None,
        body: KubeObject | None = None,
        content_type: str = "application/json",
        accept: str = "*/*",
    ) -> httpx2.Response:
        content = None if body is None else json.dumps(body)
        headers = {"Content-Type": content_type, "Accept": accept}
        try:
            with logged(self.host, f"API {method} {path.partition('?')[0]}") as call:
                response = await self._http.request(
                    method, path, params=query, content=content, headers=headers, extensions=_SERVER_NAME
                )
                call.status = str(response.status_code)
        except (httpx2.HTTPError, OSError) as error:
            raise UnreachableError(f"{self.host}: the API server did not answer ({cause_of(error)}).") from error
        if response.is_error:
            try:
                status = response.json()
                causes = (each.get("message", "") for each in (status.get("details") or {}).get("causes", ()))
                output = " ".join((status["message"], *(cause for cause in causes if cause not in status["message"])))
            except (ValueError, KeyError):
                # A failed /readyz lists the checks that passed too, and they would crowd out the cause.
                output = "; ".join(line for line in response.text.splitlines() if line and line[:3] != "[+]")[:300]
            raise ApiError(self.host, response.status_code, output)
        return response


def _object(response: httpx2.Response) -> KubeObject:
    parsed: KubeObject = response.json()
    return parsed
