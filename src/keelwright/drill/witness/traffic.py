"""The clients of one route."""

import asyncio
import json
import random
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from keelwright.drill.witness.history import Outcome, Protocol, Trouble, Verb
from keelwright.drill.witness.http1 import Http1Client
from keelwright.drill.witness.http2 import Http2Client
from keelwright.drill.witness.keys import KEYS, Keys, state_of
from keelwright.drill.witness.recorder import Attempt, Recorder, accepted
from keelwright.drill.witness.routes import Route
from keelwright.drill.witness.watch import Watch
from keelwright.drill.witness.wire import TIMEOUT_SECONDS, Client, Credentials

# About two and a half hours on all routes.
MOST_REQUESTS = 500_000
_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class Load:
    verb: Verb
    protocol: Protocol
    per_second: float
    # An open loop sends on time, whatever became of the requests before.
    open_loop: bool


LOADS = (
    Load("write", Protocol.HTTP2, 10, open_loop=True),
    Load("write", Protocol.KEPT_ALIVE, 6, open_loop=False),
    Load("write", Protocol.ONE_SHOT, 4, open_loop=True),
    Load("read", Protocol.HTTP2, 4, open_loop=False),
    # A balancer sends each of these to another server.
    Load("read", Protocol.ONE_SHOT, 1, open_loop=False),
)


class Traffic:
    def __init__(
        self, route: Route, credentials: Credentials, keys: Keys, values: Iterator[int], recorder: Recorder
    ) -> None:
        self._route, self._keys, self._values, self._recorder = route, keys, values, recorder
        self._http2 = Http2Client(route, credentials.http2)
        self._kept_alive = Http1Client(route, credentials.http1, keep_alive=True)
        self._clients: dict[Protocol, Client] = {
            Protocol.HTTP2: self._http2,
            Protocol.KEPT_ALIVE: self._kept_alive,
            Protocol.ONE_SHOT: Http1Client(route, credentials.http1, keep_alive=False),
        }
        # As in client-go, the watch shares its connection with other requests.
        self._watch = Watch(route.name, self._http2, keys, recorder)
        self._stopping = False
        self._is_gone = False

    def unanswered(self) -> list[str]:
        """The clients whose latest request was no success, each with what became of it."""
        clients: list[tuple[Protocol, Verb]] = [(load.protocol, load.verb) for load in LOADS]
        errors = []
        for protocol, verb in [*clients, (Protocol.HTTP2, "watch")]:
            latest = self._recorder.latest.get((self._route.name, protocol, verb))
            if not latest or latest.outcome != Outcome.OK:
                cause = f"{latest.cause} {latest.detail}".strip() if latest else "no answer"
                errors.append(f"{self._route.name} {protocol} {verb}: {cause}")
        return errors

    def stop(self) -> None:
        self._stopping = True

    async def run(self, *, others_done: asyncio.Barrier) -> None:
        """Until `stop`, and then until every request has ended and the watch has caught up."""
        try:
            async with asyncio.TaskGroup() as background:
                watching = background.create_task(self._watch.run())
                async with asyncio.TaskGroup() as requests:
                    for load in LOADS:
                        requests.create_task(self._pace(load, requests))
                    while not self._stopping:
                        await asyncio.sleep(_POLL_SECONDS)
                        await self._check_route(probe=False)
                    if self._is_gone:
                        watching.cancel()
                await others_done.wait()
                caught_up = await self._watch_catches_up()
                watching.cancel()
            if not caught_up:
                await self._resume_watch()
            await self._check_route(probe=True)
        finally:
            self._http2.close()
            self._kept_alive.close()

    async def _pace(self, load: Load, requests: asyncio.TaskGroup) -> None:
        while True:
            # Uneven, so that the clients fall into step neither with each other nor with a timer in the cluster.
            pause = random.uniform(0.75, 1.25) / load.per_second
            due = self._recorder.now() + pause
            await asyncio.sleep(pause)
            self._recorder.note_stall(due)
            if self._stopping:
                return
            if load.open_loop:
                requests.create_task(self._send(load))
            else:
                await self._send(load)

    async def _send(self, load: Load) -> None:
        async def send(attempt: Attempt) -> None:
            if load.verb == "write":
                # Each try has its own number: one that got a 5xx may have happened, and a chain holds a number once.
                attempt.value = next(self._values)
                attempt.key = attempt.value % KEYS
                call = self._keys.write(attempt.key, attempt.value)
            else:
                # The newest write is the one that a lagging server is most likely to lack.
                attempt.key = self._recorder.last_written.key if self._recorder.last_written else 0
                call = self._keys.read(attempt.key)
            attempt.answer = state_of(json.loads(accepted(await self._clients[load.protocol].send(call)).body))

        await self._recorder.request(self._route.name, load.protocol, load.verb, send)

    async def _check_route(self, *, probe: bool) -> None:
        if self._is_gone:
            return
        trouble = await self._route.trouble(probe=probe)
        if not self._stopping and len(self._recorder.requests) >= MOST_REQUESTS:
            trouble = f"The history is full at {MOST_REQUESTS} requests."
        if trouble:
            # A dead route is noticed late. It may have been dead since the last answer.
            since = self._recorder.last_success_on(self._route.name)
            self._recorder.troubles.append(Trouble(since, trouble, self._route.name))
            self._is_gone = self._stopping = True

    async def _watch_catches_up(self) -> bool:
        return await wait_until(lambda: self._is_gone or self._watch.has_caught_up, TIMEOUT_SECONDS)

    async def _resume_watch(self) -> None:
        """An informer would give up a stalled connection in the end. What it got then would be late, not missed."""
        self._http2.close()
        async with asyncio.TaskGroup() as background:
            watching = background.create_task(self._watch.run())
            await self._watch_catches_up()
            watching.cancel()


async def wait_until(condition: Callable[[], bool], timeout: float) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            while not condition():
                await asyncio.sleep(_POLL_SECONDS)
    return condition()
