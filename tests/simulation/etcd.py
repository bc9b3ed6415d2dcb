"""A modelled etcd cluster, and what its members hold."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from keelwright.model.state.addons import Entry
from keelwright.model.state.kube import KubeObject
from keelwright.model.state.snapshot import Member

# An address and a port.
Place = tuple[str, int]


def majority(count: int) -> int:
    return count // 2 + 1


class Contents(NamedTuple):
    revision: int = 1
    # One bit for each write that it holds.
    writes: int = 0
    nodes: Mapping[str, KubeObject] = {}
    objects: Mapping[str, KubeObject] = {}
    # The newest minor of Kubernetes that has written to it, and the keys that its Secrets are under.
    form: int = 0
    secret_keys: frozenset[str] = frozenset()
    # By add-on: what is noted of it, and the version of the chart that is really there.
    entries: Mapping[str, Entry] = {}
    releases: Mapping[str, str] = {}
    # Each a name and a digest.
    packages: frozenset[tuple[str, str]] = frozenset()

    def holds(self, writes: int) -> bool:
        return not writes & ~self.writes


class Data(NamedTuple):
    """An etcd data directory."""

    store: str
    member: str
    contents: Contents
    # It cannot be read.
    is_damaged: bool = False
    # It can, and holds what no other member does.
    is_altered: bool = False


@dataclass
class EtcdCluster:
    # For an external one, its first endpoint.
    token: str
    # By member.
    members: dict[str, Member] = field(default_factory=dict)
    # Counts its members, to name them.
    enlisted: int = 0
    # The ids of the members that have ever started.
    started: frozenset[str] = frozenset()
    leader: str | None = None
    # What is committed.
    contents: Contents = field(default_factory=Contents)
    # The minor that all its members have run at once. There is no way back from it.
    minor: int | None = None
    alarms: tuple[str, ...] = ()
    # The members whose files hold history that is compacted, or could be.
    bloated: frozenset[str] = frozenset()
    is_compacted: bool = False

    # Only an external one has these. It never fails by itself.
    endpoints: frozenset[str] = frozenset()
    # The cluster that may overwrite its keys.
    owner: str | None = None

    is_from_seed: bool = False
    # The etcd cluster that a migration has copied into this one.
    source: str | None = None
    is_verified: bool = False

    # What follows from the machines. `World.settle` keeps it current.
    up: frozenset[str] = frozenset()
    has_quorum: bool = False

    def copy(self) -> "EtcdCluster":
        return replace(self, members=dict(self.members))

    @property
    def voters(self) -> list[str]:
        return [member_name for member_name, member in self.members.items() if not member.learner]

    @property
    def places(self) -> frozenset[Place]:
        return frozenset((member.address, member.peer_port) for member in self.members.values())

    def counts(self, member_name: str, data: Data | None) -> bool:
        """Whether `data` is that of the member of this name."""
        member = self.members.get(member_name)
        return bool(member and data) and (data.store, data.member) == (self.token, member.id)

    def put_node(self, name: str, node: KubeObject) -> None:
        self.contents = self.contents._replace(nodes={**self.contents.nodes, name: node})

    def move_leader_off(self, member: str) -> None:
        if self.leader == member:
            self.leader = next((each for each in self.voters if each != member and each in self.up), member)
