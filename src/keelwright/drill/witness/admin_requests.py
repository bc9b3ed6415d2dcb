"""The witness's requests that are not part of its traffic."""

import asyncio
from collections.abc import Sequence
from functools import partial

import stamina

from keelwright.drill.witness.history import State, Trouble
from keelwright.drill.witness.http1 import Http1Client
from keelwright.drill.witness.keys import MALFORMED, Keys
from keelwright.drill.witness.recorder import Recorder, accepted
from keelwright.drill.witness.routes import Route
from keelwright.drill.witness.wire import TIMEOUT_SECONDS, Answer, Call, Credentials, NoAnswerError
from keelwright.errors import KeelwrightError, UnreachableError

_ALREADY_EXISTS = 409


class AdminRequests:
    """They are not judged, and do no harm when repeated."""

    def __init__(self, credentials: Credentials, keys: Keys, timeout: float) -> None:
        self._credentials, self._keys, self._timeout = credentials, keys, timeout
        self._clients: dict[str, Http1Client] = {}
        self._unreachable: set[str] = set()

    async def run(self, routes: Sequence[Route], call: Call, purpose: str) -> Answer:
        """Through the first of the routes that works."""
        retry = stamina.AsyncRetryingCaller(None if self._timeout else 1, self._timeout or None, wait_max=0.25)
        return await retry(UnreachableError, partial(self._try_each, routes, call, purpose))

    async def read_back(self, routes: Sequence[Route], recorder: Recorder) -> tuple[State, ...] | None:
        # The connections from before the traffic may lead to machines that are gone.
        self.close()
        try:
            return await self._keys.read_all(partial(self.run, routes, purpose="read its writes back"))
        except KeelwrightError as error:
            problem = error.message
        except MALFORMED as error:
            problem = f"The witness cannot make sense of what it read back ({error!r})."
        recorder.troubles.append(Trouble(recorder.now(), f"{problem} Lost writes are not counted."))
        # The timeout has already passed once, so cleaning up gets only one attempt.
        self._timeout = 0
        return None

    async def clean_up(self, routes: Sequence[Route]) -> bool:
        try:
            await self.run(routes, self._keys.delete_all(), "clean up")
        except KeelwrightError:
            return False
        return True

    def close(self) -> None:
        for client in self._clients.values():
            client.close()

    async def _try_each(self, routes: Sequence[Route], call: Call, purpose: str) -> Answer:
        errors = []
        for route in sorted(routes, key=lambda each: each.name in self._unreachable):
            try:
                return await self._send(route, call)
            except TimeoutError:
                self._unreachable.add(route.name)
                errors.append(f"{route.name}: timeout")
            except NoAnswerError as error:
                errors.append(f"{route.name}: {await route.trouble(probe=False) or error}".rstrip("."))
        raise UnreachableError(f"The witness cannot {purpose} ({'; '.join(errors)}).")

    async def _send(self, route: Route, call: Call) -> Answer:
        client = self._clients.setdefault(route.name, Http1Client(route, self._credentials.http1, keep_alive=True))
        async with asyncio.timeout(TIMEOUT_SECONDS):
            answer = await client.send(call)
        return answer if call.method == "POST" and answer.status == _ALREADY_EXISTS else accepted(answer)
