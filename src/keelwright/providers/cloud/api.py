"""The interface that each cloud implements. Calls are eventually consistent, and may raise `NotYetError`."""

import hashlib
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from ipaddress import IPv4Address, IPv4Network
from typing import Any, Protocol, TypeVar

from keelwright.errors import Code, InputError, KeelwrightError
from keelwright.model.spec.cluster import ClusterSpec, Host
from keelwright.model.spec.provider import Provider
from keelwright.model.state.cloud_inventory import Backend

F = TypeVar("F")

# The labels. The first three identify a resource's cluster.
FORMAT, CLUSTER, NETWORK, HOST = "keelwright-format", "keelwright-cluster", "keelwright-network", "keelwright-host"
# On a disk that a machine has mounted. It is never formatted again.
USED = "keelwright-used"
# On an instance: its host key, or else one of the next two.
HOST_KEY = "keelwright-host-key"
BOOTING, DELETING = "booting", "doomed"
LOGIN_KEYS = "keelwright-login-keys"
LABEL_FORMAT = "1"


class Kind(StrEnum):
    ADDRESS = "internal address"
    EXTERNAL = "external address"
    DISK = "state disk"
    INSTANCE = "instance"


class State(Enum):
    MAKING = auto()
    FREE = auto()
    # An instance that runs; anything else that is attached.
    IN_USE = auto()
    OFF = auto()
    BROKEN = auto()
    GOING = auto()
    # It may be in a zone that the cloud cannot reach. Nothing else is known of it.
    UNKNOWN = auto()


@dataclass(frozen=True)
class Resource:
    kind: Kind
    id: str
    state: State
    labels: Mapping[str, str]
    zone: str | None = None
    address: str | None = None
    image: str = ""
    machine_type: str = ""
    # What else only a replacement can change, as `build_extras` words it.
    extras: tuple[str, ...] = ()
    # As the cloud describes it.
    raw: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)

    @property
    def host(self) -> str:
        return self.labels[HOST]

    def __str__(self) -> str:
        return f"{self.kind} {self.id}"


@dataclass(frozen=True)
class Subnet:
    id: str
    range: IPv4Network
    # None: it spans the region.
    zone: str | None = None


@dataclass(frozen=True)
class InstanceRequest:
    """What an instance is created from."""

    host: Host
    settings: Provider
    address: Resource
    external: Resource | None
    disk: Resource
    script: str
    labels: Mapping[str, str]

    @property
    def machine_type(self) -> str:
        return str(self.host.machine_type or self.settings.machine_type)


@dataclass(frozen=True)
class PlannedMachine:
    """A machine that is yet to be made. The one that it replaces may still be running."""

    host: Host
    settings: Provider
    subnet: Subnet
    zone: str
    # The state disk that it takes over. None: it gets a new one, of the type that `settings` names.
    disk: Resource | None

    @property
    def machine_type(self) -> str:
        return str(self.host.machine_type or self.settings.machine_type)

    @property
    def type_field(self) -> str:
        """Where the file names its machine type, for the start of an error."""
        return f"{self.host.name}: machineType" if self.host.machine_type else "provider.machineType"


# Raises `InputError`, which names the field, unless each machine's image, architecture, machine type and disk types
# exist in its zone and go together. It changes nothing. There may be thousands, so it asks each question once.
Preflight = Callable[[Sequence[PlannedMachine]], Awaitable[None]]


class ResourceApi(Protocol[F]):
    """All cloud resources of one kind. Adding one that exists, or removing one that does not, is harmless."""

    async def observe(self) -> set[F]: ...

    async def add(self, resource: F) -> None: ...

    async def remove(self, resource: F) -> None: ...


class Backends(ResourceApi[Backend], Protocol):
    async def serving(self) -> set[Backend]:
        """Those that pass the balancer's checks."""

    async def draining(self) -> set[Backend]:
        """Those that have been removed, and may still be sent connections."""


class Machines(Protocol):
    async def subnets(self) -> list[Subnet]: ...

    async def find(self, kind: Kind, host: str | None = None) -> list[Resource]:
        """Only what carries the cluster's labels. With a `host`, an error takes the place of `State.UNKNOWN`."""

    def closed_zones(self, address: Resource | None = None) -> frozenset[str]:
        """Those that the last `find` could not reach, and those that the host with this address must stay out of."""

    async def make_address(self, host: Host, subnet: Subnet) -> None: ...

    async def make_external(self, host: Host) -> None: ...

    async def make_disk(self, address: Resource, zone: str, settings: Provider) -> None: ...

    async def make_instance(self, request: InstanceRequest) -> None: ...

    async def connect(self, instance: Resource, request: InstanceRequest) -> None:
        """Attach what cannot be attached while the instance is made."""

    async def console(self, instance: Resource) -> str: ...

    async def label(self, resource: Resource, key: str, value: str) -> None: ...

    async def delete(self, resource: Resource) -> None: ...

    def is_stopped(self, instance: Resource) -> bool:
        """Unlike `State.OFF`, not while it is stopping or suspended."""

    async def stop(self, instance: Resource) -> None: ...

    async def start(self, instance: Resource) -> None: ...

    def device_of(self, disk: Resource) -> str:
        """Its path under /dev/disk/by-id."""


def owner_labels(spec: ClusterSpec) -> dict[str, str]:
    """Two clusters may have one name, but not in one network."""
    return {FORMAT: LABEL_FORMAT, CLUSTER: spec.name, NETWORK: str(spec.provider.network)}


def is_ours(spec: ClusterSpec, labels: Mapping[str, str]) -> bool:
    if (labels.get(CLUSTER), labels.get(NETWORK)) != (spec.name, spec.provider.network):
        return False
    if labels.get(FORMAT, LABEL_FORMAT) != LABEL_FORMAT:
        raise InputError(f"A newer Keelwright has labelled the resources of {spec.name}.", "Upgrade this one.")
    return True


def unreachable_error(unknown: Resource) -> KeelwrightError:
    return KeelwrightError(
        f"{unknown.host}: the cloud cannot reach {unknown.zone or 'a zone'}, which may hold its {unknown.kind}.",
        "Run this again when that zone is back.",
        code=Code.CLOUD,
    )


def digest(*words: object, length: int = 8) -> str:
    return hashlib.sha256("\0".join(map(str, words)).encode()).hexdigest()[:length]


def name_prefix(spec: ClusterSpec) -> str:
    """At most 26 characters, since AWS allows a balancer 32."""
    return f"kw-{spec.name[:14].rstrip('-')}-{digest(spec.name, spec.provider.network)}"


def subnet_with(address: IPv4Address, subnets: Sequence[Subnet], owner: str) -> Subnet:
    for subnet in subnets:
        if address in subnet.range:
            return subnet
    known = ", ".join(sorted(str(each.range) for each in subnets)) or "none"
    raise InputError(
        f"{owner}: {address} is in no subnet that provider.network has in provider.region (it has {known}).",
        "Correct the address, the network or the region.",
    )
