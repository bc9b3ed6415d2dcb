"""From a seed to the rounds of a drill. Pure.

Operations and faults are dealt from shuffled decks, so that the rare ones are certain to come up.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import count
from random import Random

from keelwright.drill.layout import Layout, Member
from keelwright.drill.operations import CONTROL_PLANE, ETCD, KINDS, WORKER, Kind, Operation, ReconcilePlan
from keelwright.errors import InputError


class Harm(StrEnum):
    POWER_LOSS = "power-loss"
    PARTITION = "partition"
    PACKET_LOSS = "packet-loss"
    FULL_DISK = "full-disk"
    PAUSE = "pause"
    DROPPED_SSH = "dropped-ssh"
    SIGKILL = "sigkill"
    DAMAGED_DATABASE = "damaged-database"
    DAMAGED_WAL = "damaged-wal"


# They are over at once, and touch nothing that serves clients.
AGAINST_KEELWRIGHT = (Harm.DROPPED_SSH, Harm.SIGKILL)
# Healing does not undo them. `apply` has to rebuild the member.
DAMAGE = (Harm.DAMAGED_DATABASE, Harm.DAMAGED_WAL)
_SERVING = {ETCD: ("etcd",), CONTROL_PLANE: ("kube-apiserver", "haproxy", "keepalived")}
_OTHERS = {CONTROL_PLANE: ("kube-controller-manager", "kube-scheduler", "kubelet"), WORKER: ("kubelet", "containerd")}
# On both sides of the 16 s after which SSH gives a silent host up.
_SECONDS = (2, 4, 6, 10, 14, 20)
_DELAYS = (0, 0, 0.1, 0.3, 1)


@dataclass(frozen=True)
class Fault:
    kind: Harm
    # None: Keelwright itself, or its connections to all hosts.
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
            Harm.POWER_LOSS: f"{self.host} loses power",
            Harm.PARTITION: f"{self.host} is cut off",
            Harm.PACKET_LOSS: f"{self.host} loses {self.percent}% of its packets",
            Harm.FULL_DISK: f"{self.host}'s state disk is full",
            Harm.PAUSE: f"{self.host}'s {self.program} is paused",
            Harm.DROPPED_SSH: f"SSH to {self.host or 'all hosts'} drops",
            Harm.SIGKILL: "Keelwright is killed",
            Harm.DAMAGED_DATABASE: f"{self.host}'s etcd database is damaged",
            Harm.DAMAGED_WAL: f"{self.host}'s etcd write-ahead log is damaged",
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
    first: Layout, seed: int, rounds: int, kinds: Collection[str] = tuple(KINDS), harms: Collection[Harm] = tuple(Harm)
) -> list[Round]:
    """A shorter one is the start of a longer one. It has a round more if the last would leave a rotation open."""
    random = Random(seed)
    dealt_harms = (harm for _ in count() for harm in random.sample(sorted(set(harms)), len(set(harms))))
    planned: list[Round] = []
    before = first
    for name, operation in _operations(ReconcilePlan(first, random), kinds):
        fault = _fault(random, next(dealt_harms), KINDS[name], operation, before)
        nodes = [host for host in _staying(before, operation) if host.is_node]
        spared = (host for host in nodes if host.name not in (operation.empties, fault.host))
        vantage = min(spared, key=lambda host: (host.roles != {WORKER}, host.name))
        planned.append(Round(len(planned) + 1, name, operation, fault, vantage.name))
        before = operation.layout
        if len(planned) >= rounds and not operation.sequel:
            return planned
    raise InputError(
        f"--operations: none of {', '.join(kinds)} can be done in round {len(planned) + 1}.",
        "A rollback needs a flag's change before it, add-worker and remove-worker each other, "
        "and an upgrade a newer release.",
    )


def _operations(course: ReconcilePlan, kinds: Collection[str]) -> Iterator[tuple[str, Operation]]:
    """A card that cannot be played waits on top of the deck. It ends when a whole deck has none that can."""
    deck: list[str] = []
    while True:
        if not (played := _play(deck, course)):
            deck = [name for name, kind in KINDS.items() if name in kinds for _ in range(kind.cards)]
            course.random.shuffle(deck)
            if not (played := _play(deck, course)):
                return
        name, operation = played
        course.previous = course.layout if name.endswith("-flag") else None
        course.layout = operation.layout
        yield played
        if operation.sequel:
            yield name, operation.sequel


def _play(deck: list[str], course: ReconcilePlan) -> tuple[str, Operation] | None:
    for name in deck:
        if operation := KINDS[name].make(course):
            deck.remove(name)
            return name, operation
    return None


def _staying(before: Layout, operation: Operation) -> list[Member]:
    names = {host.name for host in before.hosts}
    return [host for host in operation.layout.hosts if host.name in names]


def _fault(random: Random, harm: Harm, kind: Kind, operation: Operation, before: Layout) -> Fault:
    # A host whose roles change counts with the old and the new.
    roles = {host.name: host.roles for host in before.hosts}
    roles |= {host.name: host.roles | roles.get(host.name, host.roles) for host in operation.layout.hosts}
    involved_members = set(operation.involved) & {host.name for host in operation.layout.having(ETCD)}
    is_aimed = bool(involved_members if harm in DAMAGE else operation.involved) and random.random() < 2 / 3
    targets: Sequence[str] = operation.involved if is_aimed else [host.name for host in _staying(before, operation)]
    is_lasting = harm not in AGAINST_KEELWRIGHT
    if harm in DAMAGE:
        members = [host.name for host in operation.layout.having(ETCD)]
        targets = [name for name in targets if name in members] or members
    # Beside a member that the operation has stopped, a second one would be the quorum.
    if is_lasting and operation.empties and ETCD in roles[operation.empties]:
        targets = [name for name in targets if name == operation.empties or ETCD not in roles[name]]
    host = random.choice(targets)
    is_aimed |= is_lasting and kind.rolls_etcd and ETCD in roles[host]
    step = random.randint(1, kind.steps_on_a_host if is_aimed else kind.steps)
    moment = step, host if is_aimed else None, 0 if kind.is_brief else random.choice(_DELAYS)
    if not is_lasting:
        return Fault(harm, host if harm == Harm.DROPPED_SSH and is_aimed else None, *moment)
    if harm in DAMAGE:
        return Fault(harm, host, *moment, excuses_failures=True)
    serving = [program for role in sorted(roles[host]) for program in _SERVING.get(role, ())]
    others = [program for role in sorted(roles[host]) for program in _OTHERS.get(role, ())]
    program = random.choice(serving * 2 + others) if harm == Harm.PAUSE else None
    percent = random.choice((5, 15, 30)) if harm == Harm.PACKET_LOSS else None
    excuses = program in serving if program else bool(serving)
    return Fault(harm, host, *moment, random.choice(_SECONDS), program, percent, excuses)
