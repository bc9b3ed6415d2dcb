"""One run of the witness: prepare, send traffic around an action, read back, clean up."""

import asyncio
import itertools
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from keelwright.drill.credentials import Credentials
from keelwright.drill.history import History, Span, State, Trouble
from keelwright.drill.http1 import Http1Client
from keelwright.drill.keys import KEYS, MALFORMED, Keys
from keelwright.drill.recorder import Recorder, accepted
from keelwright.drill.routes import Route
from keelwright.drill.traffic import Traffic, comes_true
from keelwright.drill.wire import TIMEOUT_SECONDS, Answer, Call, NoAnswerError
from keelwright.errors import KeelwrightError, UnreachableError
from keelwright.model.events import Emit, Note, ignore

TAIL_SECONDS = 2
PATIENCE_SECONDS = 20
_ALREADY_EXISTS = 409

# What happens under the traffic. It returns an exit code.
Action = Callable[[], Awaitable[int]]


async def witness(
    routes: Sequence[Route],
    credentials: Credentials,
    action: Action,
    *,
    emit: Emit = ignore,
    patience: float = PATIENCE_SECONDS,
) -> History:
    """`patience` is how long the API may stay away before and after the traffic."""
    keys = Keys()
    errands = _Errands(credentials, keys, patience)
    try:
        for route in routes:
            await errands.run([route], keys.page(), "start")
        try:
            for key in range(KEYS):
                await errands.run(routes, keys.create(key), "create its ConfigMaps")
            recorder = Recorder()
            values = itertools.count(1)
            traffic = [Traffic(route, credentials, keys, values, recorder) for route in routes]
            command, exit_code, stopped = await _under_traffic(traffic, recorder, action, emit, patience)
            final = await errands.read_back(routes, recorder)
        finally:
            if not await errands.clean_up(routes):
                emit(Note(f"Left behind, to remove with: kubectl -n default delete configmaps -l {keys.selector}"))
    finally:
        errands.close()
    return History(
        timeout_seconds=TIMEOUT_SECONDS,
        routes=tuple(route.name for route in routes),
        command=command,
        exit_code=exit_code,
        stopped=stopped,
        longest_stall=recorder.longest_stall,
        requests=tuple(recorder.requests),
        watched=tuple(recorder.watched),
        final=final,
        troubles=tuple(recorder.troubles),
    )


async def _under_traffic(
    traffic: Sequence[Traffic], recorder: Recorder, action: Action, emit: Emit, patience: float
) -> tuple[Span, int, float]:
    def unanswered() -> list[str]:
        return [complaint for each in traffic for complaint in each.unanswered()]

    # A watch can catch up only once no route writes any more.
    all_done = asyncio.Barrier(len(traffic))
    running = [asyncio.create_task(each.run(others_done=all_done)) for each in traffic]
    try:
        if not await comes_true(lambda: not unanswered(), patience):
            raise UnreachableError("\n".join(("The witness cannot start, so the command was not run:", *unanswered())))
        emit(Note("Every client has had an answer. The command starts."))
        began = recorder.now()
        exit_code = await action()
        command = Span(began, recorder.now() - began)
        await asyncio.sleep(TAIL_SECONDS)
        stopped = recorder.now()
        for each in traffic:
            each.stop()
        await asyncio.gather(*running)
        return command, exit_code, stopped
    finally:
        for task in running:
            task.cancel()
        await asyncio.wait(running)


class _Errands:
    """Requests before and after the traffic. They are not judged, and do no harm when repeated."""

    def __init__(self, credentials: Credentials, keys: Keys, patience: float) -> None:
        self._credentials, self._keys, self._patience = credentials, keys, patience
        self._clients: dict[str, Http1Client] = {}
        self._silent: set[str] = set()

    async def run(self, routes: Sequence[Route], call: Call, purpose: str) -> Answer:
        """Through the first of the routes that works."""
        deadline = time.monotonic() + self._patience
        while True:
            complaints = []
            for route in sorted(routes, key=lambda each: each.name in self._silent):
                try:
                    return await self._send(route, call)
                except TimeoutError:
                    self._silent.add(route.name)
                    complaints.append(f"{route.name}: timeout")
                except NoAnswerError as error:
                    complaints.append(f"{route.name}: {await route.trouble(probe=False) or error}".rstrip("."))
            if time.monotonic() > deadline:
                raise UnreachableError(f"The witness cannot {purpose} ({'; '.join(complaints)}).")
            await asyncio.sleep(0.25)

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
        # The API has had its time. Cleaning up gets one try.
        self._patience = 0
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

    async def _send(self, route: Route, call: Call) -> Answer:
        client = self._clients.setdefault(route.name, Http1Client(route, self._credentials.http1, keep_alive=True))
        async with asyncio.timeout(TIMEOUT_SECONDS):
            answer = await client.send(call)
        return answer if call.method == "POST" and answer.status == _ALREADY_EXISTS else accepted(answer)
