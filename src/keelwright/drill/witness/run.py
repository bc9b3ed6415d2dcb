"""One run of the witness: prepare, send traffic around an action, read back, clean up."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext
from functools import partial

from keelwright.drill.witness.admin_requests import AdminRequests
from keelwright.drill.witness.history import POD_ROUTE, History, Span
from keelwright.drill.witness.keys import KEYS, Keys
from keelwright.drill.witness.pod_traffic import ClientNode, PodTraffic
from keelwright.drill.witness.recorder import Recorder
from keelwright.drill.witness.routes import Route
from keelwright.drill.witness.traffic import Traffic, wait_until
from keelwright.drill.witness.wire import TIMEOUT_SECONDS, Credentials
from keelwright.errors import UnreachableError
from keelwright.model.reports.events import Emit, Note, ignore

TAIL_SECONDS = 2
WAIT_SECONDS = 20

# What happens under the traffic. It returns an exit code.
Action = Callable[[], Awaitable[int]]


async def witness(
    routes: Sequence[Route],
    credentials: Credentials,
    action: Action,
    *,
    pods: ClientNode | str | None = None,
    emit: Emit = ignore,
    timeout: float = WAIT_SECONDS,
) -> History:
    """`timeout` is how long the API may stay away before and after the traffic.

    `pods` is the node from which a pod calls a Service, or the reason why none does.
    """
    keys = Keys()
    admin = AdminRequests(credentials, keys, timeout)
    calls = PodTraffic(pods, partial(admin.run, routes), keys.run) if isinstance(pods, ClientNode) else None
    skipped = pods if isinstance(pods, str) else None
    try:
        for route in routes:
            await admin.run([route], keys.page(), "start")
        try:
            for key in range(KEYS):
                await admin.run(routes, keys.create(key), "create its ConfigMaps")
            skipped = await calls.start() if calls else skipped
            if skipped:
                emit(Note(f"Traffic between pods is not measured. {skipped}"))
            recorder = Recorder()
            values = itertools.count(1)
            traffic = [Traffic(route, credentials, keys, values, recorder) for route in routes]
            async with calls.running(recorder) if calls and not skipped else nullcontext():
                command, exit_code, stopped = await _under_traffic(traffic, recorder, action, emit, timeout)
            final = await admin.read_back(routes, recorder)
        finally:
            if calls and not await calls.clean_up():
                emit(Note("The witness could not remove its pods. The cluster does so within three minutes."))
            if not await admin.clean_up(routes):
                emit(Note(f"Left behind, to remove with: kubectl -n default delete configmaps -l {keys.selector}"))
    finally:
        admin.close()
    return History(
        timeout_seconds=TIMEOUT_SECONDS,
        routes=(*(route.name for route in routes), *([POD_ROUTE] if calls and not skipped else [])),
        command=command,
        exit_code=exit_code,
        stopped=stopped,
        longest_stall=recorder.longest_stall,
        requests=tuple(recorder.requests),
        watched=tuple(recorder.watched),
        final=final,
        troubles=tuple(recorder.troubles),
        pod_traffic_skipped=skipped,
    )


async def _under_traffic(
    traffic: Sequence[Traffic], recorder: Recorder, action: Action, emit: Emit, timeout: float
) -> tuple[Span, int, float]:
    def unanswered() -> list[str]:
        return [line for each in traffic for line in each.unanswered()]

    # A watch can catch up only once no route writes any more.
    all_done = asyncio.Barrier(len(traffic))
    running = [asyncio.create_task(each.run(others_done=all_done)) for each in traffic]
    try:
        if not await wait_until(lambda: not unanswered(), timeout):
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
