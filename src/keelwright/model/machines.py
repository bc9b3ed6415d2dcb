"""What Keelwright asks of whoever supplies its machines."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Protocol

from keelwright.model.access import Access
from keelwright.model.spec import Host


class NoAccess(StrEnum):
    """Why a provider knows that logging in is pointless."""

    ABSENT = "the machine does not exist"
    DETACHED = "the machine does not exist, but its state disk does"
    OFF = "the machine is powered off"


class MachineProvider(Protocol):
    async def locate(self, hosts: Sequence[Host]) -> dict[str, Access | NoAccess]:
        """Say how each host is reached, by its name. Changes nothing."""

    async def others(self, hosts: Sequence[Host]) -> list[Host]:
        """The machines that it made for this cluster, apart from `hosts`."""

    async def create(self, host: Host, image: str | None) -> None:
        """Make a machine, on the host's state disk if there is one. Returns once it takes logins."""

    async def delete(self, host: Host, *, keep_disk: bool) -> None:
        """Does nothing to a machine that it did not make. Like `create`, it is safe to repeat."""
