"""The times of a rehearsal's phases and of its change's steps, from the events that they emit."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from keelwright.drill.rehearsal.results import TimedPhase
from keelwright.drill.report.step_log import Step
from keelwright.model.reports.events import Emit, Ended, Ending, Event, Phase, Started, activity


class Stopwatch:
    """An `Emit` that passes every event on."""

    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self.phases: list[TimedPhase] = []
        # Of the phase that is running or has just ended, counted from its start.
        self.steps: list[Step] = []
        self._began = time.monotonic()
        self._running_steps: dict[str, int] = {}
        self._running_parts: dict[str, float] = {}
        self._parts: dict[str, TimedPhase] = {}

    def __call__(self, event: Event) -> None:
        now = time.monotonic() - self._began
        match event:
            case Started(key, title, is_step=True):
                self._running_steps[key] = len(self.steps)
                named = re.fullmatch(r"([a-z0-9.-]+): (.+)", title)
                self.steps.append(Step(named[1], named[2], now) if named else Step(None, title, now))
            case Ended(key, _, outcome) if key in self._running_steps:
                index = self._running_steps.pop(key)
                self.steps[index] = replace(self.steps[index], ended=now, outcome=outcome)
            case Phase(title=title, state="running"):
                self._running_parts.setdefault(title, now)
            case Phase(title=title, state=state) if state != "running":
                # An upgrade comes back to a phase at each stage, and so does an undo.
                earlier = self._parts.get(title, TimedPhase(title, 0, "done"))
                seconds = round(earlier.seconds + now - self._running_parts.pop(title, now), 1)
                self._parts[title] = TimedPhase(title, seconds, state if earlier.outcome == "done" else earlier.outcome)
        self._emit(event)

    @contextmanager
    def phase(self, title: str) -> Iterator[None]:
        self._began, self.steps, self._parts = time.monotonic(), [], {}
        outcome: Ending = "failed"
        try:
            with activity(self._emit, title):
                yield
            outcome = "done"
        finally:
            seconds = round(time.monotonic() - self._began, 1)
            self.phases.append(TimedPhase(title, seconds, outcome, tuple(self._parts.values())))
