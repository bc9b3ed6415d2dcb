"""What a cloud holds for a cluster, in terms that are the same for every cloud."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TypeVar

from keelwright.model.spec.cluster import Host

SSH_PORT = 22
# The metadata of a GCE instance that keeps the project's logins off it. Its guest agent gives each of those sudo.
PROJECT_KEYS, OS_LOGIN = "block-project-ssh-keys", "enable-oslogin"
LOGIN_BLOCKS = {PROJECT_KEYS: "TRUE", OS_LOGIN: "FALSE"}
NAMED_AS_HOST = "the host's name"


class Group(StrEnum):
    """Firewall rules name these, so that hosts come and go without a rule changing."""

    HOSTS = "hosts"
    CONTROL_PLANES = "masters"
    ETCD = "etcd"
    NODES = "nodes"
    BALANCER = "balancer"


def groups_of(host: Host) -> set[Group]:
    held = {
        Group.HOSTS: True,
        Group.CONTROL_PLANES: host.is_control_plane,
        Group.ETCD: host.is_etcd,
        Group.NODES: host.is_node,
    }
    return {group for group, is_in in held.items() if is_in}


@dataclass(frozen=True)
class Opening:
    """`source` is a group or a range. Without a TCP `port` it admits every protocol."""

    target: Group
    source: str
    port: int | None = None
    destination: str | None = None
    # Somebody has changed its rule. It then equals none that is wanted, and so is repaired or removed.
    is_edited: bool = False

    def __str__(self) -> str:
        port = f":{self.port}" if self.port else ""
        return f"{'the edited rule for ' * self.is_edited}{self.source} to {self.destination or self.target}{port}"


@dataclass(frozen=True)
class Membership:
    host: str
    group: Group

    def __str__(self) -> str:
        return f"{self.host} among {self.group}"


@dataclass(frozen=True)
class SecurityGroup:
    """On a cloud where a group is a resource. It is made when it is first named."""

    group: Group


@dataclass(frozen=True)
class PodRoute:
    host: str
    pods: str

    def __str__(self) -> str:
        return f"{self.pods} via {self.host}"


@dataclass(frozen=True)
class Balancer:
    address: str
    port: int
    server_port: int

    def __str__(self) -> str:
        return f"{self.address}:{self.port}"


# Some of a balancer's resources exist, and not all.
HALF_A_BALANCER = Balancer("", 0, 0)


@dataclass(frozen=True)
class Backend:
    host: str

    def __str__(self) -> str:
        return self.host


class Option(StrEnum):
    PROFILE = "instance profile"
    HOP_LIMIT = "metadata hop limit"
    CLUSTER_TAG = "cluster tag"


@dataclass(frozen=True)
class InstanceOption:
    """On AWS, one that Keelwright has set. The value is the present one, and empty if somebody has removed it."""

    host: str
    option: Option
    value: str

    def __str__(self) -> str:
        return f"the {self.option} {self.value}".strip()


@dataclass(frozen=True)
class LoginKeys:
    """The keys that a machine was last given."""

    host: str
    digest: str

    def __str__(self) -> str:
        return f"the keys {self.digest}"


def digest_of_keys(keys: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(sorted(keys)).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Metadata:
    """One of `LOGIN_BLOCKS`."""

    host: str
    key: str
    value: str

    def __str__(self) -> str:
        return f"{self.key}={self.value}"


@dataclass(frozen=True)
class ClusterTag:
    """On AWS, marks the nodes' security group for the cloud controller."""

    def __str__(self) -> str:
        return "the cloud controller's tag"


@dataclass(frozen=True)
class Instance:
    # On GCE, its name.
    id: str
    zone: str
    machine_type: str


def short_name(host: str) -> str:
    """The instance that Google's cloud controller takes a node of this name for."""
    return host.partition(".")[0]


CloudResource = (
    Opening
    | Membership
    | SecurityGroup
    | PodRoute
    | Balancer
    | Backend
    | LoginKeys
    | Metadata
    | ClusterTag
    | InstanceOption
)
F = TypeVar("F", bound=CloudResource)


@dataclass(frozen=True)
class CloudInventory:
    # The hosts that have a machine or an address, and those that have a state disk.
    machines: frozenset[str] = frozenset()
    disks: frozenset[str] = frozenset()
    resources: frozenset[CloudResource] = frozenset()
    # By host, those that are in service.
    instances: Mapping[str, Instance] = field(default_factory=dict)
    # The hosts whose machines may be in a zone that the cloud cannot reach. None of their resources there are listed.
    unknown: frozenset[str] = frozenset()
    # Of the zones that the file names.
    unreachable_zones: frozenset[str] = frozenset()

    def of_kind(self, kind: type[F]) -> set[F]:
        return {each for each in self.resources if isinstance(each, kind)}
