"""The hosts of the cluster file that is being put together."""

import re
import unicodedata
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from keelwright.importers import syntax
from keelwright.importers.source import Findings, some
from keelwright.model.spec.cluster import Role

_MAX_NAME = 63
_ZONE = "topology.kubernetes.io/zone"


@dataclass
class Machine:
    """`address` is a DNS name, or None, where the input has nothing better."""

    name: str
    address: str | None
    roles: set[Role]
    labels: dict[str, str] = field(default_factory=dict)
    taints: list[str] = field(default_factory=list)
    ssh: dict[str, object] = field(default_factory=dict)
    kubelet: dict[str, Any] = field(default_factory=dict)
    sysctls: dict[str, str] = field(default_factory=dict)
    containerd: dict[str, Any] = field(default_factory=dict)
    ipv6_address: str | None = None
    # The input's groups that it is in, any of which may become a pool.
    groups: frozenset[str] = frozenset()

    def written(self, *, is_dual_stack: bool = False) -> dict[str, Any]:
        roles = [role.value for role in sorted(self.roles)]
        is_pair = is_dual_stack and self.ipv6_address and self.address
        fields = {"name": self.name, "address": [self.address, self.ipv6_address] if is_pair else self.address}
        more = {
            "roles": roles,
            "zone": self.labels.get(_ZONE),
            "labels": {key: value for key, value in self.labels.items() if key != _ZONE},
            "taints": self.taints,
            "kubelet": self.kubelet,
            "containerd": self.containerd,
            "sysctls": self.sysctls,
            "ssh": self.ssh,
        }
        return {key: value for key, value in (fields | more).items() if value}


def give_valid_names(machines: list[Machine], findings: Findings) -> None:
    """A name that is already valid is kept. A changed name gets a number if it collides."""
    desired = [node_name(machine.name) for machine in machines]
    taken = {name for name, machine in zip(desired, machines, strict=True) if name == machine.name}
    changes = []
    for name, machine in zip(desired, machines, strict=True):
        if name != machine.name:
            numbered = (f"{name[: _MAX_NAME - 6].rstrip('-.')}-{number}" for number in count(2))
            free = next(each for each in numbered if each not in taken) if name in taken else name
            taken.add(free)
            changes.append(f"{machine.name} is {free}")
            machine.name = free
    if changes:
        findings.assumed.append(f"Hosts were renamed to suit Kubernetes: {some(changes)}.")


def node_name(written: str) -> str:
    if syntax.is_address(written):
        return f"host-{written.replace('.', '-')}"
    letters = "".join(each for each in unicodedata.normalize("NFKD", written) if not unicodedata.combining(each))
    labels = [label for part in letters.lower().split(".") if (label := re.sub("[^-a-z0-9]+", "-", part).strip("-"))]
    name = ".".join(labels) or "host"
    return name if len(name) <= _MAX_NAME else labels[0][:_MAX_NAME].rstrip("-")


def stack_etcd(machines: list[Machine], findings: Findings) -> None:
    control_planes = [machine for machine in machines if Role.CONTROL_PLANE in machine.roles]
    if control_planes and not any(Role.ETCD in machine.roles for machine in machines):
        findings.assumed.append("No host is named for etcd, so it runs on the control-plane nodes.")
        for control_plane in control_planes:
            control_plane.roles.add(Role.ETCD)


def take_shared_ssh(machines: list[Machine]) -> dict[str, object]:
    """Moves out what all hosts have in common."""
    shared = {}
    for key in ("user", "port", "identityFile", "jump"):
        first = machines[0].ssh.get(key) if machines else None
        if first is not None and all(machine.ssh.get(key) == first for machine in machines):
            shared[key] = first
            for machine in machines:
                del machine.ssh[key]
    return shared
