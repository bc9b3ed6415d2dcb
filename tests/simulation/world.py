"""Machines, and what they make together: etcd, the API, the VIP and the nodes."""

from dataclasses import dataclass, field, replace

from keelwright.model import services as named
from keelwright.model.snapshot import KubeObject, Member
from tests.simulation.machine import Data, Machine


class StepError(Exception):
    """A step failed, as it might on real hosts."""

    def __init__(self, message: str, code: str = "failed") -> None:
        super().__init__(message)
        self.code = code


class BrokenInvariantError(AssertionError):
    """The planner did what must never be done."""


def require(holds: object, what: str) -> None:
    if not holds:
        raise BrokenInvariantError(what)


def majority(count: int) -> int:
    return count // 2 + 1


@dataclass
class World:
    machines: dict[str, Machine] = field(default_factory=dict)
    # Counts runs and members, to name them.
    runs: int = 0
    joins: int = 0

    cluster: str | None = None
    # By host.
    members: dict[str, Member] = field(default_factory=dict)
    # The ids of the members that have ever started.
    started: frozenset[str] = frozenset()
    leader: str | None = None
    # The last write that a client was told is stored.
    acknowledged: int = 0

    holder: str | None = None
    nodes: dict[str, KubeObject] = field(default_factory=dict)
    objects: dict[str, KubeObject] = field(default_factory=dict)
    # The nodes that run pods.
    busy: frozenset[str] = frozenset()
    # Each `address:port` that outside clients use.
    clients: frozenset[str] = frozenset()

    # Hosts whose peer port the others cannot reach.
    firewalled: frozenset[str] = frozenset()
    # Hosts that have lost their power, now or earlier in this story.
    failed: frozenset[str] = frozenset()
    # Hosts that have run with the bad flag.
    poisoned: frozenset[str] = frozenset()
    # Whether the cluster was verified since something last left it.
    is_verified: bool = False

    # What follows from the rest. `settle` keeps it current.
    has_quorum: bool = False
    api_servers: frozenset[str] = frozenset()

    def copy(self) -> "World":
        machines = {name: machine.copy() for name, machine in self.machines.items()}
        return replace(
            self, machines=machines, members=dict(self.members), nodes=dict(self.nodes), objects=dict(self.objects)
        )

    def __getitem__(self, name: str) -> Machine:
        return self.machines[name]

    def answers(self, name: str) -> bool:
        return name in self.machines and self[name].is_on

    def reach(self, name: str) -> Machine:
        if not self.answers(name):
            raise StepError(f"{name} does not answer", "unreachable")
        return self[name]

    def cut_power(self, name: str) -> None:
        self[name].power_off()
        self.failed |= {name}
        self.settle()

    def running(self, component: str) -> list[str]:
        return [name for name, machine in self.machines.items() if component in machine.processes]

    @property
    def voters(self) -> list[str]:
        return [name for name, member in self.members.items() if not member.learner]

    def is_up(self, name: str) -> bool:
        """Whether the host runs a member. Once the world has settled, no other etcd runs."""
        return name in self.machines and named.ETCD in self.machines[name].processes

    def is_ready(self, name: str, component: str) -> bool:
        process = self[name].processes.get(component) if name in self.machines else None
        if process is None:
            return False
        if component == named.ETCD:
            return self.has_quorum
        if component == named.ETCD_BALANCER:
            return any(self.is_up(each) and not self.members[each].learner for each in process.servers)
        if component == named.API_SERVER:
            return self.has_quorum and self.is_ready(name, named.ETCD_BALANCER)
        if component == named.HAPROXY:
            return not self.api_servers.isdisjoint(process.servers)
        return True

    def can_hold_vip(self, name: str) -> bool:
        return self.is_ready(name, named.KEEPALIVED) and self.is_ready(name, named.HAPROXY)

    @property
    def vips(self) -> frozenset[str]:
        return self[self.holder].processes[named.KEEPALIVED].vips if self.holder else frozenset()

    @property
    def doors(self) -> frozenset[str]:
        """Each `address:port` at which a client gets through to an API server."""
        binds = self[self.holder].processes[named.HAPROXY].binds if self.holder else ()
        return frozenset(door for door in binds if door.partition(":")[0] in self.vips)

    def settle(self) -> None:
        """Let all happen that happens by itself: first starts, elections, scheduling, and a client's write."""
        for name in self.running(named.ETCD):
            self._admit(self[name])
        voters = self.voters
        up = [name for name in voters if self.is_up(name)]
        self.has_quorum = len(up) >= majority(len(voters))
        if self.leader not in up or not self.has_quorum:
            self.leader = up[self.runs % len(up)] if self.has_quorum else None
        self.api_servers = frozenset(name for name in self.machines if self.is_ready(name, named.API_SERVER))
        if not (self.holder and self.can_hold_vip(self.holder)):
            able = [name for name in self.machines if self.can_hold_vip(name)]
            self.holder = able[self.runs % len(able)] if able else None
        if self.api_servers:
            self.acknowledged += 1
            kubelets = self.running(named.KUBELET)
            self.busy |= {name for name in kubelets if name in self.nodes and not self.is_cordoned(name)}
        if self.has_quorum:
            newest = self.acknowledged if self.api_servers else max(self[name].revision for name in up)
            for name in self.running(named.ETCD):
                self[name].revision = newest

    def is_cordoned(self, name: str) -> bool:
        return bool(self.nodes[name]["spec"].get("unschedulable"))

    def _admit(self, machine: Machine) -> None:
        """An etcd that is no member exits."""
        if machine.data is None:
            self._start_empty(machine)
        member = self.members.get(machine.name)
        if member is None or machine.data != Data(self.cluster, member.id):
            machine.stop(named.ETCD)

    def _start_empty(self, machine: Machine) -> None:
        permit = machine.permit
        if permit is None:
            return
        if permit.token and self.cluster is None:
            self.cluster = permit.token
            for each in self.machines.values():
                if each.address in permit.addresses:
                    self.enlist(each.name, each.address, learner=False)
        require(permit.token in (None, self.cluster), f"{machine.name} founds a second cluster")
        member = self.members.get(machine.name)
        if member is None or permit.addresses != {each.address for each in self.members.values()}:
            require(not permit.token, f"{machine.name} founds the cluster anew, with other members than it has")
            return
        require(member.id not in self.started, f"{machine.name} is restarted empty")
        if permit.token or self.has_quorum:
            self.started |= {member.id}
            self.members[machine.name] = replace(member, name=machine.name)
            machine.data = Data(self.cluster, member.id)

    def enlist(self, name: str, address: str, *, learner: bool) -> None:
        self.joins += 1
        self.members[name] = Member(f"{self.joins:x}", "", address, learner)

    def move_leader_off(self, name: str) -> None:
        if self.leader == name:
            self.leader = next((each for each in self.voters if each != name and self.is_up(each)), name)
