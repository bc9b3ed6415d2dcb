"""What is known about hosts that SSH cannot reach, and the record's note of a spare that stands in for one."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

from keelwright.model.spec.cluster import Host
from keelwright.model.state.stored import Stored


class Substitution(Stored):
    """A spare has taken a dead host's place, and the operator's file does not say so yet."""

    # As the last file that named it described it. The spare has its roles.
    host: Host
    spare: str
    since: datetime


@dataclass(frozen=True)
class Liveness:
    """What the other hosts and the provider say of the unreachable hosts. A source that is left out was not asked."""

    # By unreachable host, then by each host that tried: whether its SSH port accepted a connection from there.
    ssh_ports: Mapping[str, Mapping[str, bool]] = field(default_factory=dict)
    # By etcd member: the ids of the members that it has just heard from.
    connected_peers: Mapping[str, frozenset[str]] = field(default_factory=dict)
    # The hosts whose machines the provider reports as off, or as gone.
    off: frozenset[str] = frozenset()
    can_power_cycle: bool = False
