"""Prints a run's critical path on request."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from keelwright.engine.timeline import Timeline
from keelwright.errors import InputError
from keelwright.fleet import Fleet
from keelwright.model.reports.critical_path import table
from keelwright.model.reports.events import Emit, Note
from keelwright.observe.load import sampling

VARIABLE = "KEELWRIGHT_CRITICAL_PATH"


@asynccontextmanager
async def telling_critical_path(fleet: Fleet, timeline: Timeline, emit: Emit) -> AsyncIterator[None]:
    """Also after a failure, since a run that took too long may end in one."""
    if (value := os.environ.get(VARIABLE, "")) not in ("", "0", "1"):
        raise InputError(f"{VARIABLE} is {value!r}.", "Set it to 1 or 0, or unset it.")
    if value != "1":
        yield
        return
    async with sampling(fleet) as loads:
        try:
            yield
        finally:
            for line in table(chain, loads) if (chain := timeline.critical_path) else ():
                emit(Note(line))
