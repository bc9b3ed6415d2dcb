"""`provider: {type: ssh}`: machines that somebody else made."""

from collections.abc import Sequence
from pathlib import Path

from keelwright.errors import InputError
from keelwright.model.access import Access, access_to
from keelwright.model.machines import NoAccess
from keelwright.model.reports.events import Emit
from keelwright.model.spec.cluster import ClusterSpec, Host


class ExistingMachines:
    def __init__(self, spec: ClusterSpec, cache: Path, emit: Emit) -> None:
        self._spec = spec

    async def locate(self, hosts: Sequence[Host]) -> dict[str, Access | NoAccess]:
        return {host.name: access_to(self._spec, host) for host in hosts}

    async def others(self, hosts: Sequence[Host]) -> list[Host]:
        return []

    async def create(self, host: Host, image: str | None) -> None:
        raise InputError(f"{host.name}: the ssh provider makes no machines.", "Install the host yourself.")

    async def delete(self, host: Host, *, keep_disk: bool) -> None:
        """Keelwright did not create the machine, and leaves it alone."""
