"""The user's own checks, run on the workstation against the cluster."""

import asyncio
import json
import os
import signal
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from keelwright import pki
from keelwright.model.certificates import ADMIN_GROUP, Leaf
from keelwright.model.record import Record, Trust
from keelwright.model.reports import Check
from keelwright.render.credentials import portable_kubeconfig


class UserChecks:
    """Always those of the file in hand: nothing that a host says is run on the workstation."""

    def __init__(self, commands: Sequence[str], timeout: int, folder: Path) -> None:
        self._commands, self._timeout, self._folder = commands, timeout, folder

    async def run(self, record: Record, moment: str) -> list[Check]:
        if not self._commands:
            return []
        leaf = Leaf("verify", Trust.KUBERNETES, "keelwright-verify", (ADMIN_GROUP,))
        lifetime = timedelta(seconds=self._timeout * len(self._commands), minutes=10)
        pair = pki.issue_fresh(leaf, record.keys, datetime.now(UTC), lifetime)
        server = "https://{}:{}".format(*record.spec.front_door)
        with tempfile.NamedTemporaryFile("w", prefix="kubeconfig-") as kubeconfig:
            json.dump(portable_kubeconfig(record.spec.name, server, record.keys, leaf.user, pair), kubeconfig)
            kubeconfig.flush()
            environment = {**os.environ, "KUBECONFIG": kubeconfig.name, "KEELWRIGHT_MOMENT": moment}
            return [await self._run(number, environment) for number in range(len(self._commands))]

    async def _run(self, number: int, environment: dict[str, str]) -> Check:
        name, command = f"command-{number + 1}", self._commands[number]
        # A file and not a pipe, which a child that the command leaves behind would hold open.
        with tempfile.TemporaryFile() as output:
            process = await asyncio.create_subprocess_shell(
                command,
                cwd=self._folder,
                env=environment,
                stdin=asyncio.subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
            try:
                status = await asyncio.wait_for(process.wait(), self._timeout)
                cause = f"exited with {status}" if status else None
            except TimeoutError:
                cause = f"took more than {self._timeout} s"
            finally:
                if process.returncode is None:
                    with suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)
                    await process.wait()
            output.seek(max(0, output.seek(0, os.SEEK_END) - 600))
            said = output.read().decode(errors="replace").strip()
        title = command.strip().splitlines()[0][:80]
        return Check(name, "failed", f"`{title}` {cause}. {said}".strip()) if cause else Check(name, "passed", title)
