"""The notes of `reconcile` on the control-plane nodes: a small file for each mark, which needs no lock.

They are in memory, so that a full disk cannot take the brakes away, and a pass costs etcd's disk nothing.
"""

import asyncio
import re
import shlex
from collections.abc import Collection, Iterable, Mapping, Sequence

from keelwright import hostscripts
from keelwright.errors import KeelwrightError
from keelwright.model import paths
from keelwright.model.reports.terminal import last_line
from keelwright.model.shell import Shell
from keelwright.model.state.repair_notes import Mark, Notes, merged

_TIMEOUT = 10
_SECONDS = r"([0-9]{1,12}(?:\.[0-9]+)?)"
_NOW = re.compile(f"now {_SECONDS}")
_MARK = re.compile(rf"mark ([a-z]+:[-a-z0-9.:]{{1,120}}) ([0-9]{{1,12}}) {_SECONDS} {_SECONDS} ([-a-z0-9]{{1,64}})")


async def read(shells: Sequence[Shell]) -> Notes:
    return merged([parse(output) for output in await _call(shells, [("show",)], "read the notes of reconcile")])


async def write(shells: Sequence[Shell], put: Mapping[str, Mark], drop: Collection[str]) -> bool:
    """Only a mark's count and episode are taken. Returns whether any host has stored them."""
    calls: list[Sequence[str]] = [("drop", name) for name in drop]
    calls += [("put", name, str(mark.count), mark.episode) for name, mark in put.items()]
    return bool(await _call(shells, calls, "write the notes of reconcile"))


async def publish(shells: Sequence[Shell], metrics: str) -> None:
    await _call(shells, [("publish", metrics.rstrip("\n"))], "publish the metrics of reconcile")


async def is_lock_wanted(shells: Sequence[Shell]) -> bool:
    return bool(await _call(shells, [("is_wanted",)], "see whether a run waits for the lock", quietly=True))


def parse(output: str) -> Notes:
    """What is garbled is left out."""
    now, marks, holder = 0.0, {}, None
    for line in output.split("\n"):
        if found := _NOW.fullmatch(line):
            now = float(found[1])
        elif line.startswith("holder "):
            holder = last_line(line.removeprefix("holder ")) or "an unknown run"
        elif found := _MARK.fullmatch(line):
            age, idle = (max(0.0, now - float(time)) for time in (found[3], found[4]))
            marks[found[1]] = Mark(int(found[2]), age, idle, found[5])
    return Notes(marks, holder)


async def _call(
    shells: Sequence[Shell], calls: Iterable[Sequence[str]], activity: str, *, quietly: bool = False
) -> list[str]:
    """The outputs of the hosts on which all calls have succeeded."""
    functions = hostscripts.call(
        "observe/repair-notes.sh", RUN=paths.RUN, MARKS=paths.REPAIR_MARKS, METRICS=paths.REPAIR_METRICS
    )
    ending = " || exit 0\n" if quietly else "\n"
    script = functions + "".join(shlex.join(each) + ending for each in calls) + "echo done\n"

    async def output(shell: Shell) -> str:
        try:
            async with asyncio.timeout(_TIMEOUT):
                return await shell.run(script, activity, timeout=_TIMEOUT)
        except (KeelwrightError, TimeoutError):
            return ""

    return list(filter(None, await asyncio.gather(*map(output, shells))))
