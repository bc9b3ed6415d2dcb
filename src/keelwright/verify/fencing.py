"""The user's `repair.fence` commands, run on the workstation."""

import os
from collections.abc import Mapping
from pathlib import Path

from keelwright.errors import Code, KeelwrightError
from keelwright.model.spec.cluster import ClusterSpec, Host
from keelwright.verify.commands import UserChecks


class FenceCommands(UserChecks):
    """`spec` must be the local file. They get no kubeconfig, since they talk to power switches."""

    def __init__(self, spec: ClusterSpec, folders: Path | Mapping[str, Path]) -> None:
        super().__init__(spec, folders)
        self._timeout = spec.repair.timeout_seconds

    async def fence(self, host: Host) -> None:
        """Returns only if the commands have said that the machine is off."""
        if not self._spec.repair.fence:
            raise KeelwrightError(f"{host.name}: the file has no repair.fence command.", code=Code.HOOK)
        folder = self._folders if isinstance(self._folders, Path) else self._folders["fence"]
        about = {
            "KEELWRIGHT_MOMENT": "fence",
            "KEELWRIGHT_CLUSTER": self._spec.name,
            "KEELWRIGHT_HOST": host.name,
            "KEELWRIGHT_HOST_ADDRESS": str(host.address),
        }
        for number, command in enumerate(self._spec.repair.fence):
            # By its number, since it often holds the password of a power switch, and the progress goes into a journal.
            check = await self._run("fence", command, folder, {**os.environ, **about}, f"repair.fence[{number}]")
            if check.outcome == "failed":
                raise KeelwrightError(
                    f"{host.name}: {check.detail}",
                    "Its pods stay on its Node, since it may still run them.",
                    code=Code.HOOK,
                )
