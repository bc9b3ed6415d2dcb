"""What Keelwright asks of whoever supplies its machines."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Protocol

from keelwright.model.spec import Host


@dataclass(frozen=True)
class Access:
    """How to log in. What is None comes from the user's SSH configuration, unless `self_contained`."""

    address: str
    port: int | None = None
    user: str | None = None
    identity_file: str | None = None
    host_key: str | None = None
    self_contained: bool = False


class NoAccess(StrEnum):
    """Why a provider knows that logging in is pointless."""

    ABSENT = "the machine does not exist"
    OFF = "the machine is powered off"


class MachineProvider(Protocol):
    async def locate(self, hosts: Sequence[Host]) -> dict[str, Access | NoAccess]:
        """Say how each host is reached, by its name. Changes nothing."""

    async def create(self, host: Host) -> None:
        """Make a machine that was `ABSENT`, and return once it takes logins. Safe to repeat."""
