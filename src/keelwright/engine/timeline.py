"""Notes when each part of a run began and ended, and which part it had waited for."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from keelwright.model.reports.critical_path import Span, chain_to
from keelwright.model.steps import Step


class Timeline:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._last_to_end: Span | None = None
        # What the steps of the round have all waited for, and those of them that have ended.
        self._before_round: Span | None = None
        self._of_round: dict[str, Span] = {}

    @property
    def critical_path(self) -> list[Span]:
        return chain_to(self._last_to_end) if self._last_to_end else []

    def between_rounds(self, title: str) -> AbstractContextManager[Span]:
        """Nothing else runs meanwhile."""
        self._before_round, self._of_round = Span(title, None, self._clock(), 0, self._last_to_end), {}
        return self._timing(self._before_round)

    def of_step(self, step: Step) -> AbstractContextManager[Span]:
        earlier = (self._of_round[key] for key in step.after if key in self._of_round)
        after = max(earlier, key=lambda span: span.ended, default=self._before_round)
        self._of_round[step.key] = Span(step.title, step.host, self._clock(), 0, after)
        return self._timing(self._of_round[step.key])

    @contextmanager
    def _timing(self, span: Span) -> Iterator[Span]:
        try:
            yield span
        finally:
            span.ended, self._last_to_end = self._clock(), span
