"""The user's own checks, run on the workstation against the cluster."""

import asyncio
import json
import os
import signal
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from keelwright import pki
from keelwright.clients.waits import waiting
from keelwright.model.certificates import ADMIN_GROUP, Leaf
from keelwright.model.reports.results import Check
from keelwright.model.spec.cluster import ClusterSpec
from keelwright.model.spec.operations import Verification, title_of_command
from keelwright.model.state.record import Record, Trust
from keelwright.render.credentials import portable_kubeconfig


class UserChecks:
    """The commands always come from the local file. Nothing that a host returns is run on the workstation."""

    def __init__(self, spec: ClusterSpec, folders: Path | Mapping[str, Path]) -> None:
        """`folders` is where the commands run: one for all, or one for each field that lists them."""
        self._spec, self._timeout, self._folders = spec, spec.verify.timeout_seconds, folders

    @property
    def settings(self) -> Verification:
        return self._spec.verify

    async def run(self, record: Record, moment: str) -> list[Check]:
        return await self._run_all("commands", self._spec.verify.commands, record, {"KEELWRIGHT_MOMENT": moment})

    async def run_hooks(self, record: Record, moment: str, host: str) -> list[Check]:
        """Run an upgrade's hooks for one node, until one fails."""
        commands = self._spec.upgrade.before_drain if moment == "beforeDrain" else self._spec.upgrade.after_ready
        address = str(record.hosts[host].host.address)
        about = {"KEELWRIGHT_MOMENT": moment, "KEELWRIGHT_HOST": host, "KEELWRIGHT_HOST_ADDRESS": address}
        return await self._run_all(
            "beforeDrain" if moment == "beforeDrain" else "afterReady", commands, record, about, until_one_fails=True
        )

    async def _run_all(
        self,
        field: str,
        commands: Sequence[str],
        record: Record,
        about: dict[str, str],
        *,
        until_one_fails: bool = False,
    ) -> list[Check]:
        if not commands:
            return []
        folder = self._folders if isinstance(self._folders, Path) else self._folders[field]
        leaf = Leaf("verify", Trust.KUBERNETES, "keelwright-verify", (ADMIN_GROUP,))
        lifetime = timedelta(seconds=self._timeout * len(commands), minutes=10)
        pair = pki.issue_fresh(leaf, record.keys, datetime.now(UTC), lifetime)
        server = record.spec.server_url
        with tempfile.NamedTemporaryFile("w", prefix="kubeconfig-") as kubeconfig:
            json.dump(portable_kubeconfig(record.spec.name, server, record.keys, leaf.user, pair), kubeconfig)
            kubeconfig.flush()
            environment, checks = {**os.environ, "KUBECONFIG": kubeconfig.name, **about}, []
            for number, command in enumerate(commands, 1):
                checks.append(await self._run(f"command-{number}", command, folder, environment))
                if until_one_fails and checks[-1].outcome == "failed":
                    break
            return checks

    async def _run(self, name: str, command: str, folder: Path, environment: dict[str, str], title: str = "") -> Check:
        title = title or title_of_command(command)
        # A file and not a pipe, which a child that the command leaves behind would hold open.
        with tempfile.TemporaryFile() as output:
            process = await asyncio.create_subprocess_shell(
                command,
                cwd=folder,
                env=environment,
                stdin=asyncio.subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
            try:
                with waiting(f"`{title}` is running, for up to {self._timeout} s"):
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
            text = output.read().decode(errors="replace").strip()
        return Check(name, "failed", f"`{title}` {cause}. {text}".strip()) if cause else Check(name, "passed", title)
