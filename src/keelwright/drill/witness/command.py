"""Running the command that is witnessed."""

import asyncio
import os
import shutil
import signal
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from keelwright.drill.report.step_log import VARIABLE, Step, StepLog
from keelwright.errors import InputError

_STDERR = 2


class Command:
    """An action for the main thread. Signals go on to the command, so that an interrupted one is still judged."""

    def __init__(self, words: Sequence[str]) -> None:
        if not words:
            raise InputError("There is no command to witness.", "Write it after --, as in `witness -- sleep 10`.")
        if not shutil.which(words[0]):
            raise InputError(f"{words[0]!r} is not a program that can be run.", "Check its name and PATH.")
        self._words = tuple(words)
        # The steps of the Keelwright commands that it ran, also from within scripts.
        self.steps: list[Step] = []

    async def __call__(self) -> int:
        with tempfile.TemporaryDirectory(prefix="keelwright-") as folder:
            began = time.monotonic()
            log = StepLog(Path(folder, "steps"), began)
            status = await self._run({**os.environ, VARIABLE: str(log.path)})
            log.cut_off(time.monotonic() - began)
            self.steps = log.read()
        return status

    async def _run(self, environment: dict[str, str]) -> int:
        try:
            process = await asyncio.create_subprocess_exec(*self._words, stdout=_STDERR, env=environment)
        except OSError as error:
            raise InputError(f"Cannot run {self._words[0]!r}: {error.strerror}.") from error

        def pass_on(number: int, frame: object) -> None:
            # A terminal sends Ctrl-C to the command itself, and a second one may mean "stop at once" to it.
            if number != signal.SIGINT or not _is_in_foreground():
                with suppress(ProcessLookupError):
                    process.send_signal(number)

        before = {number: signal.signal(number, pass_on) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            status = await process.wait()
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
            if process.returncode is None:
                process.terminate()
        # As a shell reports death by a signal.
        return status if status >= 0 else 128 - status


def _is_in_foreground() -> bool:
    try:
        with Path("/dev/tty").open("rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
