"""Whether a host that SSH cannot reach is dead, and what is done about it next.

Dead means that every source which knows the host says so: SSH from here and from the other hosts, its etcd peers, and
its Node. One sign of life outweighs them all, and a source that could not be asked has not said so.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum

from keelwright.model.machines import NoAccess
from keelwright.model.spec.cluster import ClusterSpec, Host
from keelwright.model.state.member_names import host_of
from keelwright.model.state.record import Record, Stage
from keelwright.model.state.snapshot import Snapshot
from keelwright.plan.checks.refusals import majority
from keelwright.plan.operations.replace import is_replacing
from keelwright.plan.recording import recorded
from keelwright.plan.substitutions import holds_pods, obstacle_of, standing
from keelwright.render.builtin_network import has_unfinished_move
from keelwright.render.objects.node import ready_status

# A machine gets at least this long to boot, however short `repair.unhealthyAfterSeconds` is.
LEAST_SECONDS_TO_BOOT = 120
# Kubernetes looks for the pods of an out-of-service Node every 20 s, and detaches at once only while that Node exists.
_SECONDS_TO_DETACH = 60


class State(StrEnum):
    ALIVE = "alive"
    # Nothing shows that it lives, but not every source has said that it is dead.
    UNKNOWN = "unknown"
    DEAD = "dead"


@dataclass(frozen=True)
class Verdict:
    host: str
    state: State
    reason: str

    @property
    def looks_down(self) -> bool:
        """The threshold counts from the first time that this holds, since a Node is slow to follow its host."""
        return self.state != State.ALIVE


class Action(StrEnum):
    WAIT = "wait"
    POWER_CYCLE = "power-cycle"
    RELEASE_PODS = "release-pods"
    REPLACE = "replace"
    SWAP = "swap"
    DELETE_NODE = "delete-node"
    # Nothing is left that may be done with nobody there.
    NONE = "none"


@dataclass(frozen=True)
class Escalation:
    action: Action
    host: str
    reason: str
    # For a swap.
    spare: str | None = None

    @property
    def is_work(self) -> bool:
        return self.action not in (Action.WAIT, Action.NONE)


def verdicts(snapshot: Snapshot) -> dict[str, Verdict]:
    """For each host of the applied file that does not answer and is not in maintenance.

    The snapshot must have been through `with_signs_of_life` and `with_liveness`, or else no host is dead.
    """
    if (record := recorded(snapshot)) is None:
        return {}
    return {
        host.name: _verdict(host, snapshot)
        for host in record.spec.sorted_hosts
        if host.name in snapshot.unobserved and host.name not in record.journal.in_maintenance
    }


def _verdict(host: Host, snapshot: Snapshot) -> Verdict:
    why = snapshot.unobserved[host.name]
    if why.alive or why.remedy or why.reason == NoAccess.ELSEWHERE:
        return Verdict(host.name, State.ALIVE, why.reason)
    signs = [*_ssh_says(host, snapshot), *_etcd_says(host, snapshot), *_node_says(host, snapshot)]
    for state in (State.ALIVE, State.UNKNOWN):
        if reasons := [reason for each, reason in signs if each == state]:
            return Verdict(host.name, state, f"{why.reason}, but {' and '.join(reasons)}")
    return Verdict(host.name, State.DEAD, "; ".join((why.reason, *(reason for _, reason in signs))))


def _ssh_says(host: Host, snapshot: Snapshot) -> Iterator[tuple[State, str]]:
    if snapshot.unobserved[host.name].absent:
        return
    tries = snapshot.liveness.ssh_ports.get(host.name, {})
    if reaching := sorted(name for name, is_accepted in tries.items() if is_accepted):
        yield State.ALIVE, f"{', '.join(reaching)} can reach its SSH port"
    elif tries:
        yield State.DEAD, f"{', '.join(sorted(tries))} cannot reach it either"
    else:
        yield State.UNKNOWN, "no other host has tried to reach it"


def _etcd_says(host: Host, snapshot: Snapshot) -> Iterator[tuple[State, str]]:
    if not host.is_etcd:
        return
    members, statuses = snapshot.etcd.members or (), snapshot.etcd.statuses
    own = {member.id for member in members if member.address == str(host.address)}
    views = {name: peers for name, peers in snapshot.liveness.connected_peers.items() if host_of(name) != host.name}
    # A member without a leader may be the one that is cut off.
    judges = [name for name in views if (status := statuses.get(name)) and status.leader_id and not status.learner]
    # Followers do not talk to each other, so only the leader's silence means anything.
    has_leader = any(statuses[name].leader_id == statuses[name].member_id for name in judges)
    if hearing := sorted(name for name, peers in views.items() if peers & own):
        yield State.ALIVE, f"the etcd member of {', '.join(hearing)} hears from it"
    elif has_leader and len(judges) >= majority(sum(not member.learner for member in members)):
        yield State.DEAD, "its etcd peers have lost it" if own else "it is no etcd member"
    else:
        yield State.UNKNOWN, "no majority of etcd's members, with their leader, could be asked about it"


def _node_says(host: Host, snapshot: Snapshot) -> Iterator[tuple[State, str]]:
    if not host.is_node:
        return
    if snapshot.kube is None:
        yield State.UNKNOWN, "no API server could show its Node"
    elif (node := snapshot.kube.nodes.get(host.name)) is None:
        yield State.DEAD, "it has no Node"
    elif (status := ready_status(node)) in ("True", "False"):
        # Only a kubelet reports either, and its last report stands for most of a minute after its death.
        yield State.UNKNOWN, "its Node is Ready" if status == "True" else "its kubelet still reports"
    else:
        yield State.DEAD, "its kubelet has stopped reporting"


def next_escalation(
    verdict: Verdict, snapshot: Snapshot, *, down_seconds: float, tried: Mapping[Action, float], can_fence: bool
) -> Escalation:
    """`down_seconds` is how long the host has looked down, and `tried` how many seconds ago each action was last begun.

    `can_fence` is whether the local file has a `repair.fence` command. The brakes are the caller's.
    """
    record, name = recorded(snapshot), verdict.host
    assert record, "there is no verdict without a record"
    spec, threshold = record.spec, record.spec.repair.unhealthy_after_seconds
    host, is_gone = record.hosts[name].host, snapshot.unobserved[name].absent
    if verdict.state != State.DEAD:
        return Escalation(Action.WAIT, name, f"it is not known to be dead: {verdict.reason}")
    if down_seconds < threshold:
        return Escalation(Action.WAIT, name, f"it has been down for {down_seconds:.0f} of {threshold} s")
    serving = {each.name for each in (*spec.control_planes, *spec.etcd_hosts)}
    if name in serving and (others := sorted(serving & snapshot.unobserved.keys() - {name})):
        return Escalation(Action.NONE, name, f"it is dead, and {', '.join(others)} cannot be reached either")
    if snapshot.liveness.can_power_cycle and not is_gone:
        if Action.POWER_CYCLE not in tried:
            return Escalation(Action.POWER_CYCLE, name, verdict.reason)
        if (seconds := tried[Action.POWER_CYCLE]) < (allowed := max(threshold, LEAST_SECONDS_TO_BOOT)):
            return Escalation(Action.WAIT, name, f"it has had {seconds:.0f} of {allowed} s to boot")
    release = _release(host, snapshot, can_fence)
    if release and Action.RELEASE_PODS not in tried:
        return release
    if work := unfinished_work(record, name):
        return release or Escalation(Action.NONE, name, f"it is dead, and {work}")
    spare, makes_machines = spare_for(host, record, snapshot), spec.provider.type != "ssh"
    if snapshot.unobserved[name].reason == NoAccess.UNKNOWN:
        return release or Escalation(Action.NONE, name, "it is dead, and cannot be replaced until its zone is back")
    if makes_machines and not (spare and Action.REPLACE in tried):
        return Escalation(Action.REPLACE, name, verdict.reason)
    if spare:
        return Escalation(Action.SWAP, name, verdict.reason, spare.name)
    return release or Escalation(Action.NONE, name, f"it is dead, and {_why_no_spare(host, record, snapshot)}")


def follow_up(host: Host, snapshot: Snapshot, *, tried: Mapping[Action, float], can_fence: bool) -> Escalation | None:
    """For a dead host that has left the cluster to a spare. A worker's Node stays until its pods are released."""
    if host.name in snapshot.hosts or not (snapshot.kube and host.name in snapshot.kube.nodes):
        return None
    if holds_pods(host, snapshot):
        held = "a spare stands in for it, but its pods stay on its Node until it is known to be off"
        return _release(host, snapshot, can_fence) or Escalation(Action.NONE, host.name, held)
    if tried.get(Action.RELEASE_PODS, _SECONDS_TO_DETACH) < _SECONDS_TO_DETACH:
        return Escalation(Action.WAIT, host.name, "Kubernetes is releasing its pods and their volumes")
    return Escalation(Action.DELETE_NODE, host.name, "its pods are released")


def _release(host: Host, snapshot: Snapshot, can_fence: bool) -> Escalation | None:
    if not holds_pods(host, snapshot):
        return None
    if host.name in snapshot.liveness.off:
        return Escalation(Action.RELEASE_PODS, host.name, "its provider says that it is off")
    return Escalation(Action.RELEASE_PODS, host.name, "repair.fence can switch it off") if can_fence else None


def unfinished_work(record: Record, name: str) -> str | None:
    """What an operator may still roll back, or another host's turn. No host is replaced or swapped meanwhile."""
    journal, operation = record.journal, record.journal.host_operation
    # A spare that dies as it joins needs the next one.
    swaps = (each for each in standing(record) if each.host.name in record.hosts)
    joining = {each.spare: each.host.name for each in swaps}
    under_way = {
        f"the swap for {', '.join(joining.values())}": joining and name not in joining,
        "the bootstrap": record.stage == Stage.BOOTSTRAP,
        "a `destroy`": record.stage == Stage.DESTROYING,
        "an upgrade": journal.upgrade,
        "a migration": journal.migration,
        "a restore or a recovery": journal.rebuild,
        "the takeover": record.shares_hosts_with_kubeadm,
        "a change of the file": journal.changing_file or has_unfinished_move(record) or journal.moves.pending,
        f"a `{operation and operation.kind}`": operation and operation.hosts and not is_replacing(record, name),
    }
    return next((f"{work} is unfinished" for work, is_under_way in under_way.items() if is_under_way), None)


def spare_for(host: Host, record: Record, snapshot: Snapshot) -> Host | None:
    """One in its zone keeps the spread, and one with few roles leaves the more useful ones for later."""
    able = (each for each in spares_that_fit(host, record.spec) if obstacle_of(each.name, snapshot) is None)
    return min(able, key=lambda spare: (spare.zone != host.zone, len(spare.roles), spare.name), default=None)


def spares_that_fit(host: Host, spec: ClusterSpec) -> list[Host]:
    return [spare for spare in spec.spares if set(host.roles) <= set(spare.roles) and spare.pool == host.pool]


def _why_no_spare(host: Host, record: Record, snapshot: Snapshot) -> str:
    if fitting := spares_that_fit(host, record.spec):
        obstacles = (f"{spare.name}: {obstacle_of(spare.name, snapshot)}" for spare in fitting)
        return f"no spare can stand in ({'; '.join(obstacles)})"
    pool = f"in the pool {host.pool}" if host.pool else "without a pool"
    return f"no spare is left that has its roles ({', '.join(host.roles)}) and is {pool}"
