"""Progress: a line for each finished step, and on a terminal also a live list of the running ones."""

import json
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from keelwright.model.reports.events import Ended, Event, Note, Started
from keelwright.model.reports.terminal import printable

if TYPE_CHECKING:
    from rich.live import Live

MOST_LIVE_LINES = 12


class Progress:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._began = time.monotonic()
        self._running: dict[str, tuple[str, float]] = {}
        self._live: Live | None = None

    def __call__(self, event: Event) -> None:
        if not isinstance(event, Note) and (log := os.environ.get("KEELWRIGHT_STEP_LOG")):
            _append(Path(log), event)
        match event:
            case Note(text):
                self._line(text)
            case Started(key, title):
                self._running[key] = printable(title), time.monotonic()
                if self._stream.isatty():
                    self._go_live()
                else:
                    self._line(f"{title} ...")
            case Ended(key, title, outcome):
                took = time.monotonic() - self._running.pop(key)[1]
                self._line(f"{title}: {outcome} ({took:.1f} s)")

    def close(self) -> None:
        if self._live:
            self._live.stop()
            self._live = None

    def _line(self, text: str) -> None:
        line = f"[{time.monotonic() - self._began:5.1f} s] {printable(text)}"
        if self._live:
            self._live.console.print(line, markup=False, highlight=False, soft_wrap=True)
        else:
            self._stream.write(line + "\n")
            self._stream.flush()

    def _go_live(self) -> None:
        if self._live:
            return
        from rich.console import Console, Group
        from rich.live import Live
        from rich.spinner import Spinner
        from rich.text import Text

        spinner = Spinner("dots", style="cyan")

        def running() -> Group:
            now, steps = time.monotonic(), list(self._running.values())
            frame = spinner.render(now)
            assert isinstance(frame, Text)
            lines = [Text.assemble(frame, f" {title} ({now - began:.0f} s)") for title, began in steps]
            if len(lines) > MOST_LIVE_LINES:
                lines[MOST_LIVE_LINES:] = [Text(f"  and {len(lines) - MOST_LIVE_LINES} more")]
            return Group(*lines)

        self._live = Live(console=Console(file=self._stream), get_renderable=running, transient=True)
        self._live.start()


def _append(log: Path, event: Started | Ended) -> None:
    """Log a step for the witness or the drill that runs this command. A failure here must not stop a change."""
    entry = {"format": 1, "at": time.monotonic(), "process": os.getpid(), **vars(event)}
    with suppress(OSError), log.open("a") as stream:
        stream.write(json.dumps(entry) + "\n")
