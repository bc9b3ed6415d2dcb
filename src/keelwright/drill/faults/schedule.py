"""From a seed to the rounds of a drill. Pure.

Operations and faults are dealt from shuffled decks, so that the rare ones are certain to come up.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import count
from random import Random

from keelwright.drill.layout import Layout, Member
from keelwright.drill.operations import CONTROL_PLANE, ETCD, KINDS, WORKER, Kind, Operation, Scenario
from keelwright.errors import InputError


class FaultKind(StrEnum):
    POWER_LOSS = "power-loss"
    PARTITION = "partition"
    PACKET_LOSS = "packet-loss"
    FULL_DISK = "full-disk"
    PAUSE = "pause"
    DROPPED_SSH = "dropped-ssh"
    SIGKILL = "sigkill"
    DAMAGED_DATABASE = "damaged-database"
    DAMAGED_WAL = "damaged-wal"


# These are instantaneous, and touch nothing that serves clients.
AGAINST_KEELWRIGHT = (FaultKind.DROPPED_SSH, FaultKind.SIGKILL)
# Healing does not undo them. `apply` has to rebuild the member.
DAMAGE = (FaultKind.DAMAGED_DATABASE, FaultKind.DAMAGED_WAL)
_SERVING = {ETCD: ("etcd",), CONTROL_PLANE: ("kube-apiserver", "haproxy", "keepalived")}
_OTHERS = {CONTROL_PLANE: ("kube-controller-manager", "kube-scheduler", "kubelet"), WORKER: ("kubelet", "containerd")}
# The longest is as long as SSH waits before it considers a host unreachable.
_SECONDS = (2, 4, 6, 10, 14, 20)
_DELAYS = (0, 0, 0.1, 0.3, 1)


@dataclass(frozen=True)
class Fault:
    kind: FaultKind
    # None means Keelwright itself, or its connections to all hosts.
    host: str | None
    # It comes `delay` seconds after this step starts, counted from 1, and only among those of `step_host` if set.
    step: int
    step_host: str | None
    delay: float
    seconds: int = 0
    program: str | None = None
    percent: int | None = None
    # Whether a client of the API may lose a request to it.
    excuses_failures: bool = False

    @property
    def title(self) -> str:
        return {
            FaultKind.POWER_LOSS: f"{self.host} loses power",
            FaultKind.PARTITION: f"{self.host} is cut off",
            FaultKind.PACKET_LOSS: f"{self.host} loses {self.percent}% of its packets",
            FaultKind.FULL_DISK: f"{self.host}'s state disk is full",
            FaultKind.PAUSE: f"{self.host}'s {self.program} is paused",
            FaultKind.DROPPED_SSH: f"SSH to {self.host or 'all hosts'} drops",
            FaultKind.SIGKILL: "Keelwright is killed",
            FaultKind.DAMAGED_DATABASE: f"{self.host}'s etcd database is damaged",
            FaultKind.DAMAGED_WAL: f"{self.host}'s etcd write-ahead log is damaged",
        }[self.kind] + (f" for {self.seconds} s" if self.seconds else "")


@dataclass(frozen=True)
class Round:
    number: int
    kind: str
    operation: Operation
    fault: Fault
    # The node from which the witness calls the Service. The round leaves it up.
    vantage: str


def schedule(
    first: Layout,
    seed: int,
    rounds: int,
    kinds: Collection[str] = tuple(KINDS),
    fault_kinds: Collection[FaultKind] = tuple(FaultKind),
) -> list[Round]:
    """A seed's shorter schedule is a prefix of its longer ones. A round is added to finish an open rotation."""
    random = Random(seed)
    dealt = (
        fault_kind for _ in count() for fault_kind in random.sample(sorted(set(fault_kinds)), len(set(fault_kinds)))
    )
    planned: list[Round] = []
    before = first
    for name, operation in _operations(Scenario(first, random), kinds):
        fault = _fault(random, next(dealt), KINDS[name], operation, before)
        nodes = [host for host in _staying(before, operation) if host.is_node]
        spared = (host for host in nodes if host.name not in (operation.empties, fault.host))
        vantage = min(spared, key=lambda host: (host.roles != {WORKER}, host.name))
        planned.append(Round(len(planned) + 1, name, operation, fault, vantage.name))
        before = operation.layout
        if len(planned) >= rounds and not operation.follow_up:
            return planned
    raise InputError(
        f"--operations: none of {', '.join(kinds)} can be done in round {len(planned) + 1}.",
        "A rollback needs a flag's change before it, add-worker and remove-worker each other, "
        "and an upgrade a newer release.",
    )


def _operations(scenario: Scenario, kinds: Collection[str]) -> Iterator[tuple[str, Operation]]:
    """A card that cannot be played waits on top of the deck. It ends when a whole deck has none that can."""
    deck: list[str] = []
    while True:
        if not (played := _play(deck, scenario)):
            deck = [name for name, kind in KINDS.items() if name in kinds for _ in range(kind.cards)]
            scenario.random.shuffle(deck)
            if not (played := _play(deck, scenario)):
                return
        name, operation = played
        scenario.previous = scenario.layout if name.endswith("-flag") else None
        scenario.layout = operation.layout
        yield played
        if operation.follow_up:
            yield name, operation.follow_up


def _play(deck: list[str], scenario: Scenario) -> tuple[str, Operation] | None:
    for name in deck:
        if operation := KINDS[name].make(scenario):
            deck.remove(name)
            return name, operation
    return None


def _staying(before: Layout, operation: Operation) -> list[Member]:
    names = {host.name for host in before.hosts}
    return [host for host in operation.layout.hosts if host.name in names]


def _fault(random: Random, fault_kind: FaultKind, kind: Kind, operation: Operation, before: Layout) -> Fault:
    # A host whose roles change counts with the old and the new.
    roles = {host.name: host.roles for host in before.hosts}
    roles |= {host.name: host.roles | roles.get(host.name, host.roles) for host in operation.layout.hosts}
    involved_members = set(operation.involved) & {host.name for host in operation.layout.having(ETCD)}
    is_aimed = bool(involved_members if fault_kind in DAMAGE else operation.involved) and random.random() < 2 / 3
    targets: Sequence[str] = operation.involved if is_aimed else [host.name for host in _staying(before, operation)]
    is_lasting = fault_kind not in AGAINST_KEELWRIGHT
    if fault_kind in DAMAGE:
        members = [host.name for host in operation.layout.having(ETCD)]
        targets = [name for name in targets if name in members] or members
    # While the operation has one etcd member stopped, a fault on a second would cost the quorum.
    if is_lasting and operation.empties and ETCD in roles[operation.empties]:
        targets = [name for name in targets if name == operation.empties or ETCD not in roles[name]]
    host = random.choice(targets)
    is_aimed |= is_lasting and kind.rolls_etcd and ETCD in roles[host]
    step = random.randint(1, kind.steps_on_a_host if is_aimed else kind.steps)
    moment = step, host if is_aimed else None, 0 if kind.is_brief else random.choice(_DELAYS)
    if not is_lasting:
        return Fault(fault_kind, host if fault_kind == FaultKind.DROPPED_SSH and is_aimed else None, *moment)
    if fault_kind in DAMAGE:
        return Fault(fault_kind, host, *moment, excuses_failures=True)
    serving = [program for role in sorted(roles[host]) for program in _SERVING.get(role, ())]
    others = [program for role in sorted(roles[host]) for program in _OTHERS.get(role, ())]
    program = random.choice(serving * 2 + others) if fault_kind == FaultKind.PAUSE else None
    percent = random.choice((5, 15, 30)) if fault_kind == FaultKind.PACKET_LOSS else None
    excuses = program in serving if program else bool(serving)
    return Fault(fault_kind, host, *moment, random.choice(_SECONDS), program, percent, excuses)
