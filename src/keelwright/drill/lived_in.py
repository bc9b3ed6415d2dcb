"""Filling a lab cluster with policies, workloads and Secrets, and checking that they survive a change."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, TypeVar

import stamina

from keelwright.clients.kube import KubeClient
from keelwright.clients.log import tolerating
from keelwright.drill import lived_in_objects as objects
from keelwright.drill import workloads
from keelwright.drill.lived_in_objects import NAME
from keelwright.drill.webhook import MARK, Webhook
from keelwright.drill.witness.wire import Credentials
from keelwright.errors import KeelwrightError
from keelwright.model.state.kube import KubeObject

T = TypeVar("T")
_WRITERS = 8
_NAMESPACE = f"/api/v1/namespaces/{NAME}"
_WEBHOOK = f"/apis/{objects.ADMISSION}/mutatingwebhookconfigurations/{NAME}"


class LivedIn:
    def __init__(
        self,
        kubeconfig: Callable[[], Awaitable[Mapping[str, Any]]],
        workstation: str,
        volume_node: str | None,
        *,
        secrets: int = objects.SECRETS,
        timeout: float = 180,
    ) -> None:
        """`kubeconfig` is called for each use, since CAs rotate. `workstation` is its address as hosts see it."""
        self._kubeconfig, self._workstation, self._volume_node = kubeconfig, workstation, volume_node
        self._secrets, self._timeout = secrets, timeout
        self._webhook: Webhook | None = None

    async def install(self) -> None:
        await self.create()
        if problems := await self.problems():
            raise KeelwrightError(" ".join(("The cluster could not be made a lived-in one.", *problems)))

    async def create(self) -> None:
        """It is safe to repeat."""
        self._webhook = self._webhook or Webhook(self._workstation)
        async with self._client() as client:

            async def apply_all(pending: Iterator[KubeObject]) -> None:
                for each in pending:
                    await self._retrying(partial(client.apply, _path_of(each), each, NAME))

            admission = (*objects.policies(), objects.webhook(self._webhook.client_config))
            await apply_all(iter(admission))
            missing = map(objects.secret, await self._retrying(partial(self._wrong_secrets, client)))
            for result in await asyncio.gather(*(apply_all(missing) for _ in range(_WRITERS)), return_exceptions=True):
                if result:
                    raise result
            # Last, when every API server has heard of the policies and the webhook.
            await apply_all(iter(objects.applications(self._volume_node)))

    async def problems(self) -> list[str]:
        async with self._client() as client:
            wrong = await self._retrying(partial(self._wrong_secrets, client))
            found = [f"Secrets that are lost or changed: {len(wrong)}, first secret-{wrong[0]}."] if wrong else []
            for check in (_require_webhook, _require_pods):
                try:
                    await self._retrying(partial(check, client))
                except KeelwrightError as error:
                    found.append(error.message)
        return found

    async def close(self) -> None:
        """Remove the webhook, and leave the rest. One that cannot be removed does no harm."""
        if self._webhook:
            self._webhook.close()
            self._webhook = None
            with tolerating(KeelwrightError):
                async with self._client() as client:
                    await client.delete(_WEBHOOK)

    async def _wrong_secrets(self, client: KubeClient) -> list[int]:
        stored = {each["metadata"]["name"]: each.get("data") for each in await client.items(f"{_NAMESPACE}/secrets")}
        wanted = map(objects.secret, range(self._secrets))
        return [number for number, each in enumerate(wanted) if stored.get(each["metadata"]["name"]) != each["data"]]

    @asynccontextmanager
    async def _client(self) -> AsyncIterator[KubeClient]:
        kubeconfig = await self._kubeconfig()
        server = kubeconfig["clusters"][0]["cluster"]["server"]
        client = KubeClient("The endpoint", server, Credentials.from_kubeconfig(kubeconfig).http1)
        try:
            yield client
        finally:
            await client.close()

    async def _retrying(self, attempt: Callable[[], Awaitable[T]]) -> T:
        return await stamina.AsyncRetryingCaller(None, self._timeout, wait_max=1)(KeelwrightError, attempt)


async def _require_webhook(client: KubeClient) -> None:
    pod = workloads.pod_template({}, "true") | {"metadata": {"name": "dry-run"}}
    admitted = await client.create(f"{_NAMESPACE}/pods", pod, dry_run=True)
    if MARK not in admitted["metadata"].get("annotations", {}):
        raise KeelwrightError("The API server does not reach the admission webhook.")


async def _require_pods(client: KubeClient) -> None:
    pods = await client.items(f"{_NAMESPACE}/pods")
    if (ready := sum(map(workloads.is_ready, pods))) < objects.PODS:
        reasons = "".join(f" {workloads.why_not_ready(pod)}." for pod in pods if not workloads.is_ready(pod))
        raise KeelwrightError(f"Only {ready} of the {objects.PODS} pods in {NAME} are ready.{reasons}")


def _path_of(body: KubeObject) -> str:
    metadata = body["metadata"]
    return f"{workloads.collection(body['kind'], body['apiVersion'], metadata.get('namespace'))}/{metadata['name']}"
