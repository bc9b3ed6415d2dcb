"""Samples how busy the hosts and this process are during a run, to tell what its steps wait for."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from keelwright import hostscripts
from keelwright.clients.log import tolerating
from keelwright.errors import KeelwrightError
from keelwright.fleet import Fleet
from keelwright.model.reports.critical_path import OWN_PROCESS, Load
from keelwright.model.shell import Shell

_INTERVAL = 0.5
_TICKS_A_SECOND = 100
# Each keeps a connection and a session open.
_MOST_HOSTS = 40


@asynccontextmanager
async def sampling(fleet: Fleet) -> AsyncIterator[dict[str, list[Load]]]:
    """Yields the samples so far, by host."""
    loads = defaultdict[str, list[Load]](list)
    samplers: dict[Shell, asyncio.Task[None]] = {}

    async def follow() -> None:
        before = time.monotonic(), time.process_time()
        while True:
            for name in sorted(fleet.shells, key=lambda name: not fleet.hosts[name].is_control_plane)[:_MOST_HOSTS]:
                if (shell := fleet.shells[name]) not in samplers:
                    samplers[shell] = asyncio.create_task(sample_host(shell, loads[name]))
            await asyncio.sleep(_INTERVAL)
            now = time.monotonic(), time.process_time()
            loads[OWN_PROCESS].append(Load(before[0], now[0], (now[1] - before[1]) / (now[0] - before[0])))
            before = now

    following = asyncio.create_task(follow())
    try:
        yield loads
    finally:
        for task in (tasks := (following, *samplers.values())):
            task.cancel()
        await asyncio.wait(tasks)


async def sample_host(shell: Shell, loads: list[Load]) -> None:
    """Until it is cancelled, or the connection ends."""
    script, before = hostscripts.call("observe/load.sh", INTERVAL=_INTERVAL), list[float]()
    with tolerating(KeelwrightError):
        async with shell.converse(script, "sample its load") as dialogue:
            while True:
                now = list(map(float, (await dialogue.read_line()).split()))
                # A CPU may have been taken offline.
                if len(now) == len(before):
                    seconds, sent, *idle = (new - old for new, old in zip(now, before, strict=True))
                    busiest, ended = 1 - min(idle) / _TICKS_A_SECOND / seconds, time.monotonic()
                    loads.append(Load(ended - seconds, ended, busiest, sent / seconds))
                before = now
