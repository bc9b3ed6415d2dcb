"""The steps of the Keelwright commands that run below this process, from the file that they append to."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from pydantic import TypeAdapter, ValidationError

# `cli.progress` writes to the file that it names.
VARIABLE = "KEELWRIGHT_STEP_LOG"


@dataclass(frozen=True)
class Step:
    """Times are seconds since the log's origin."""

    # None for a step of the whole cluster.
    host: str | None
    activity: str
    began: float
    # None while it runs.
    ended: float | None = None
    outcome: str = "unfinished"

    @property
    def title(self) -> str:
        return f"{self.host}: {self.activity}" if self.host else self.activity


@dataclass(frozen=True)
class _Entry:
    format: Literal[1]
    # By the monotonic clock, which all processes of a machine share.
    at: float
    process: int
    key: str
    title: str
    outcome: str | None = None


_ENTRY = TypeAdapter(_Entry)


class StepLog:
    def __init__(self, path: Path, origin: float) -> None:
        self.path, self._origin = path, origin
        self._steps: list[Step] = []
        self._running: dict[tuple[int, str], int] = {}
        self._position = 0
        path.write_bytes(b"")

    def read(self) -> list[Step]:
        """All so far, in the order of their starts."""
        with suppress(FileNotFoundError), self.path.open("rb") as stream:
            stream.seek(self._position)
            whole, newline, _ = stream.read().rpartition(b"\n")
            self._position += len(whole + newline)
            self._take(whole.splitlines())
        return list(self._steps)

    def cut_off(self, at: float) -> None:
        """The processes have exited: end their unfinished steps at this time."""
        self.read()
        self._presume_ended(at, but_for=None)
        self._running.clear()

    def _presume_ended(self, at: float, but_for: int | None) -> None:
        for (process, _), index in self._running.items():
            if process != but_for and self._steps[index].ended is None:
                self._steps[index] = replace(self._steps[index], ended=at)

    def _take(self, lines: Iterable[bytes]) -> None:
        for line in lines:
            with suppress(ValidationError, KeyError):
                entry = _ENTRY.validate_json(line)
                at = round(entry.at - self._origin, 3)
                if entry.outcome:
                    index = self._running.pop((entry.process, entry.key))
                    self._steps[index] = replace(self._steps[index], ended=at, outcome=entry.outcome)
                else:
                    # A command begins when the one before it was killed.
                    self._presume_ended(at, but_for=entry.process)
                    self._running[entry.process, entry.key] = len(self._steps)
                    named = re.fullmatch(r"([a-z0-9.-]+): (.+)", entry.title)
                    self._steps.append(Step(named[1], named[2], at) if named else Step(None, entry.title, at))
