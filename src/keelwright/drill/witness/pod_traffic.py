"""Calls from a pod to a Service of two replicas.

The witness reaches the client pod through its node's sshd, and the pod opens a new connection to the Service for each.
"""

import asyncio
import random
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass

from keelwright.clients.log import tolerating
from keelwright.drill import workloads
from keelwright.drill.witness.history import NO_CLIENT_POD, POD_ROUTE, Outcome, Protocol, Request, Trouble
from keelwright.drill.witness.keys import error_in
from keelwright.drill.witness.pods import FORWARDED, LEASE_SECONDS, Send, WitnessPods
from keelwright.drill.witness.recorder import Recorder
from keelwright.drill.witness.routes import Address, Route
from keelwright.drill.witness.wire import TIMEOUT_SECONDS, Answer, NoAnswerError, describe
from keelwright.errors import KeelwrightError

CALLS_PER_SECOND = 4
# For the pods to start, and for a client pod that was restarted to come back.
START_SECONDS = 60
_POLL_SECONDS = 0.5


@dataclass(frozen=True)
class ClientNode:
    """The client pod's node, and the way from there to an address."""

    node: str
    route_to: Callable[[Address], Route]


class PodTraffic:
    def __init__(self, vantage: ClientNode, send: Send, run: str) -> None:
        self._client_node, self._pods = vantage, WitnessPods(send, run)
        self._client: Address = ("", workloads.PORT)
        self._down_since: float | None = None
        self._stopping = False

    async def start(self, timeout: float = START_SECONDS) -> str | None:
        """Returns the reason if there can be no such traffic."""
        try:
            if len(await self._pods.nodes_with_room()) < 2:
                return "Fewer than two nodes are Ready and take pods, so a replica has nowhere to go."
            await self._pods.create(self._client_node.node)
            deadline = time.monotonic() + timeout
            while (reason := await self._why_not_ready()) and time.monotonic() < deadline:
                await asyncio.sleep(_POLL_SECONDS)
        except KeelwrightError as error:
            reason = error.message
        if reason:
            # Their budget could hold up the command's drains.
            await self.clean_up()
        return reason and f"Its pods did not start. {reason}"

    @asynccontextmanager
    async def running(self, recorder: Recorder) -> AsyncIterator[None]:
        pacing, maintaining = asyncio.create_task(self._pace(recorder)), asyncio.create_task(self._maintain())
        try:
            yield
            self._stopping = True
            await pacing
        finally:
            pacing.cancel()
            maintaining.cancel()
            await asyncio.wait([pacing, maintaining])

    async def clean_up(self) -> bool:
        try:
            await self._pods.delete()
        except KeelwrightError:
            return False
        return True

    async def _why_not_ready(self) -> str | None:
        pods = [*await self._pods.pods("server"), *await self._pods.pods("client")]
        if waiting := [workloads.why_not_ready(pod) for pod in pods if not workloads.is_ready(pod)]:
            return "; ".join(waiting)
        if len(pods) < 3:
            return "The controllers have not made them all."
        self._client = pods[-1]["status"]["podIP"], workloads.PORT
        failure = await self._failure(self._client, FORWARDED, self._pods.name)
        return f"The client pod does not reach the Service ({failure})." if failure else None

    async def _maintain(self) -> None:
        renewed = 0.0
        while True:
            with tolerating(KeelwrightError):
                if time.monotonic() - renewed > LEASE_SECONDS / 6:
                    await self._pods.renew()
                    renewed = time.monotonic()
                # A pod whose sandbox is made again gets another address.
                for pod in await self._pods.pods("client") if self._down_since is not None else ():
                    self._client = pod["status"].get("podIP", self._client[0]), workloads.PORT
            await asyncio.sleep(1)

    async def _pace(self, recorder: Recorder) -> None:
        route = self._client_node.route_to(self._client)
        async with asyncio.TaskGroup() as calls:
            while not (self._stopping or await route.trouble(probe=False) or self._is_down_for_good(recorder)):
                calls.create_task(self._call(recorder))
                await asyncio.sleep(random.uniform(0.75, 1.25) / CALLS_PER_SECOND)
        trouble = await route.trouble(probe=True)
        if not trouble and self._down_since is not None:
            trouble = f"The witness's client pod on {self._client_node.node} stopped answering."
        if trouble:
            recorder.troubles.append(Trouble(recorder.last_success_on(POD_ROUTE), trouble, POD_ROUTE))

    def _is_down_for_good(self, recorder: Recorder) -> bool:
        return self._down_since is not None and recorder.now() - self._down_since > START_SECONDS

    async def _call(self, recorder: Recorder) -> None:
        # By the time that a call to a vanished pod fails, its successor may answer at another address.
        began, client = recorder.now(), self._client
        failure = await self._failure(client, FORWARDED, self._pods.name)
        ended = recorder.now()
        # A status comes from the client pod. Without one, that pod itself may be down, and not the Service.
        if failure and not failure.cause.startswith("HTTP") and await self._failure(client, "/", "up"):
            failure = NoAnswerError(NO_CLIENT_POD, str(failure))
            if self._down_since is None and recorder.last_success_on(POD_ROUTE) < began:
                self._down_since = began
        else:
            self._down_since = None
        outcome = (Outcome.FAILED, failure.cause, failure.detail) if failure else (Outcome.OK, "", "")
        recorder.add(Request(POD_ROUTE, Protocol.ONE_SHOT, "call", began, ended, *outcome))

    async def _failure(self, client: Address, path: str, expected: str) -> NoAnswerError | None:
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                answer = await _get(self._client_node.route_to(client), path)
        except TimeoutError:
            return NoAnswerError("timeout")
        except OSError as error:
            return NoAnswerError("connection lost", describe(error))
        head, _, body = answer.partition(b"\r\n\r\n")
        status = head[9:12]
        if status.isdigit() and status != b"200":
            return NoAnswerError(f"HTTP {status.decode()}", error_in(Answer(int(status), None, body)))
        return None if body.strip() == expected.encode() else NoAnswerError("connection lost", "closed by the peer")


async def _get(route: Route, path: str) -> bytes:
    reader, writer = await asyncio.open_connection(sock=(await route.dial()).socket)
    try:
        writer.write(f"GET {path} HTTP/1.0\r\n\r\n".encode())
        return await reader.read()
    finally:
        writer.transport.abort()
