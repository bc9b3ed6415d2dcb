"""The interfaces of a machine provider and of a cloud."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Protocol, runtime_checkable

from keelwright.model.access import Access
from keelwright.model.spec.cluster import ClusterSpec, Host
from keelwright.model.spec.provider import Provider, ServiceAccount
from keelwright.model.state.cloud_inventory import (
    LOGIN_BLOCKS,
    NAMED_AS_HOST,
    OS_LOGIN,
    PROJECT_KEYS,
    CloudInventory,
    CloudResource,
)

# The login user of a cloud's machines, and the file with that user's keys.
CLOUD_USER = "keelwright"
AUTHORIZED_KEYS = f"/home/{CLOUD_USER}/.ssh/authorized_keys"


class NoAccess(StrEnum):
    """Why a machine cannot be logged in to."""

    ABSENT = "the machine does not exist"
    DETACHED = "the machine does not exist, but its state disk does"
    OFF = "the machine is powered off"
    ELSEWHERE = "the machine has another address"
    UNKNOWN = "the cloud cannot reach the machine's zone"


@dataclass(frozen=True)
class WantedMachine:
    host: Host
    settings: Provider
    # Whether it takes over the host's state disk, if there is one.
    keeps_disk: bool = True


class MachineProvider(Protocol):
    async def locate(self, hosts: Sequence[Host]) -> dict[str, Access | NoAccess]:
        """Say how each host is reached, by its name. Changes nothing."""

    async def others(self, hosts: Sequence[Host]) -> list[Host]:
        """The machines that it made for this cluster, apart from `hosts`."""

    async def create(self, host: Host, image: str | None) -> None:
        """Make a machine, on the host's state disk if there is one. Returns once it takes logins."""

    async def delete(self, host: Host, *, keep_disk: bool) -> None:
        """Does nothing to a machine that it did not make. Like `create`, it is safe to repeat."""


@runtime_checkable
class Renaming(Protocol):
    """A provider that knows its machines by their hosts' names, and lets those change."""

    async def rename(self, host: Host) -> None:
        """Give the host's name to the machine at its address."""


@runtime_checkable
class PowerControl(Protocol):
    """A provider that can switch its machines off and on."""

    async def is_off(self, host: Host) -> bool:
        """Whether the machine certainly runs nothing, or is gone. One that is starting or stopping is not off."""

    async def power_cycle(self, host: Host) -> None:
        """Cut its power if it has any, and start it. Its disks stay."""


@runtime_checkable
class Cloud(Protocol):
    """A provider that also keeps addresses, a firewall, routes and a balancer. Every call is safe to repeat."""

    async def inventory(self) -> CloudInventory:
        """Changes nothing."""

    async def check(self, machines: Sequence[WantedMachine]) -> None:
        """Raises `InputError` if the cloud cannot make one of them as it is described. Changes nothing."""

    async def make(self, host: Host, settings: Provider) -> None:
        """`create`, with the settings of the recorded file, which a rollback goes back to."""

    async def release(self, name: str) -> None:
        """Give up the addresses of a host whose machine is deleted."""

    async def arrange(self, add: Sequence[CloudResource] = (), remove: Sequence[CloudResource] = ()) -> None:
        """Returns once the cloud shows the result."""

    async def withdraw(self, name: str, peers: Sequence[str] = ()) -> bool:
        """Take a control-plane node out of the balancer once another is healthy. Returns when it gets no connections.

        `peers` are put into the balancer if none in it is healthy. False if the node is absent, or alone with no peers.
        """

    async def clear(self, *, keep_disks: bool) -> None:
        """Delete all that carries the cluster's labels."""


def build_name(image: str, machine_type: str, *, has_external_address: bool, extras: Sequence[str] = ()) -> str:
    """The properties of a cloud machine that only a replacement can change."""
    traits = " and ".join((*["an external address"] * has_external_address, *extras))
    return f"{image} on {machine_type}" + f" with {traits}" * bool(traits)


def build_extras(settings: Provider, host: Host) -> tuple[str, ...]:
    """Empty unless the file asks for one, so that a new field replaces no machine."""
    named = [NAMED_AS_HOST] if settings.type == "gce" and settings.cloud_controller else []
    return (*named, *([str(account)] if (account := service_account_of(settings, host)) else []))


def service_account_of(settings: Provider, host: Host) -> ServiceAccount | None:
    account = settings.service_account
    return account if account and set(account.roles) & set(host.roles) else None


def login_blocks(spec: ClusterSpec, settings: Provider, host: Host) -> dict[str, str]:
    """The metadata that a GCE instance should have, and with an empty value that which it should not have."""
    # Only the project can have given another user a key, and blocking that would lock us out.
    needs_project = spec.ssh_for(host).user not in (None, CLOUD_USER)
    allowed = {PROJECT_KEYS: settings.project_ssh_keys, OS_LOGIN: settings.os_login} if settings.type == "gce" else {}
    return {
        key: "" if is_allowed else LOGIN_BLOCKS[key]
        for key, is_allowed in allowed.items()
        if not (is_allowed is None and needs_project)
    }


def wanted_build(settings: Provider, host: Host) -> str | None:
    """What `Access.image` should say."""
    if not settings.is_cloud:
        return settings.image
    machine_type = host.machine_type or settings.machine_type
    is_external, extras = settings.external_addresses, build_extras(settings, host)
    return build_name(str(settings.image), str(machine_type), has_external_address=is_external, extras=extras)
