"""The user's `repair.notify` commands."""

import asyncio
import json
import os
import signal
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from keelwright.model.reports.events import Emit, Note
from keelwright.model.reports.json_form import as_json
from keelwright.model.reports.repairs import Notice
from keelwright.model.reports.terminal import last_line
from keelwright.model.spec.repair import Repair


class Notifier:
    """`settings` must be the local file's. What a host has said reaches a command only as data.

    The commands run beside the repairs, one notice after another. One that fails or hangs stops nothing.
    """

    def __init__(self, settings: Repair, folder: Path, emit: Emit, scrubbed: Callable[[str], str]) -> None:
        self._settings, self._folder, self._emit, self._scrubbed = settings, folder, emit, scrubbed
        self._turn = asyncio.Lock()
        self._sending: list[asyncio.Task[None]] = []

    def send(self, notice: Notice) -> None:
        self._sending.append(asyncio.create_task(self._send(notice)))

    async def finish(self) -> None:
        sending, self._sending = self._sending, []
        await asyncio.gather(*sending)

    async def _send(self, notice: Notice) -> None:
        async with self._turn:
            failures = await asyncio.gather(*(self._run(command, notice) for command in self._settings.notify))
        # By its number, since a command often holds a token.
        for number, failure in enumerate(failures):
            if failure:
                self._emit(Note(f"Warning: repair.notify[{number}] {failure}"))

    async def _run(self, command: str, notice: Notice) -> str | None:
        about = {
            "KEELWRIGHT_MOMENT": "notify",
            "KEELWRIGHT_CLUSTER": notice.cluster,
            "KEELWRIGHT_EVENT": notice.event,
            "KEELWRIGHT_KIND": notice.kind,
            "KEELWRIGHT_HOST": notice.host or "",
            "KEELWRIGHT_MESSAGE": notice.message,
        }
        try:
            # Files and not pipes, which a child that the command leaves behind would hold open.
            with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as output:
                given.write(json.dumps(as_json(notice)).encode() + b"\n")
                given.seek(0)
                process = await asyncio.create_subprocess_shell(
                    command,
                    cwd=self._folder,
                    env={**os.environ, **about},
                    stdin=given,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                )
                status = await _status_of(process, self._settings.timeout_seconds)
                output.seek(max(0, output.seek(0, os.SEEK_END) - 600))
                printed = last_line(self._scrubbed(output.read().decode(errors="replace")))
        except OSError as error:
            return f"could not be run: {error.strerror}."
        if status is None:
            return f"took more than {self._settings.timeout_seconds} s."
        return f"exited with {status}. {printed}".strip() if status else None


async def _status_of(process: asyncio.subprocess.Process, timeout: float) -> int | None:
    try:
        return await asyncio.wait_for(process.wait(), timeout)
    except TimeoutError:
        return None
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()
