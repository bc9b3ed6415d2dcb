"""The rounds of `drill --reconcile`. Pure.

Each breaks something that does not come back by itself, so that `reconcile` has work. The round's fault then strikes
the repair, on the same host, since two hosts at once would cost etcd its quorum.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from random import Random
from typing import TypeVar

from keelwright.drill.faults.schedule import AGAINST_KEELWRIGHT, DAMAGE, Fault, FaultKind, Round
from keelwright.drill.layout import Layout, Member
from keelwright.drill.operations import CONTROL_PLANE, ETCD, WORKER, Operation
from keelwright.model import paths
from keelwright.model import services as named

T = TypeVar("T")
RECONCILE = ("reconcile", "--once")
_OF_A_UNIT = ("stop-unit", "delete-files", "edit-file")
_OF_A_MEMBER = ("delete-data", *map(str, DAMAGE))
BREAKAGES = (*_OF_A_UNIT, *_OF_A_MEMBER)
FAULTS = tuple(kind for kind in FaultKind if kind not in DAMAGE)

_SERVING = {ETCD: (named.ETCD,), CONTROL_PLANE: (named.API_SERVER, named.API_BALANCER, named.KEEPALIVED)}
_OTHERS = {
    CONTROL_PLANE: (named.CONTROLLER_MANAGER, named.SCHEDULER, named.KUBELET),
    WORKER: (named.KUBELET, named.CONTAINERD),
}
# Shorter than in a drill of operations. `reconcile` treats a host that stays away by other rules.
_SECONDS = (2, 4, 6)


@dataclass(frozen=True)
class Breakage:
    host: str
    # A script for the host, or else the damage that the lab does to its disk.
    act: str | FaultKind
    # Whether a client of the API may lose a request to it.
    is_serving: bool


@dataclass(frozen=True)
class RepairRound(Round):
    breakage: Breakage


def schedule(
    layout: Layout, seed: int, rounds: int, kinds: Collection[str], fault_kinds: Collection[FaultKind]
) -> list[Round]:
    random, planned = Random(seed), list[Round]()
    dealt = zip(range(1, rounds + 1), _dealt(random, sorted(kinds)), _dealt(random, sorted(fault_kinds)), strict=False)
    for number, kind, fault_kind in dealt:
        host = random.choice(layout.having(ETCD) if kind in _OF_A_MEMBER else layout.hosts)
        title, breakage = _breakage(random, kind, host)
        others = (each for each in layout.hosts if each.is_node and each.name != host.name)
        vantage = min(others, key=lambda each: (each.roles != {WORKER}, each.name))
        operation = Operation(title, RECONCILE, layout, (host.name,))
        fault = _fault(random, fault_kind, host, steps=6 if kind in _OF_A_MEMBER else 2)
        planned.append(RepairRound(number, kind, operation, fault, vantage.name, breakage))
    return planned


def _dealt(random: Random, cards: Sequence[T]) -> Iterator[T]:
    return (card for _ in count() for card in random.sample(cards, len(cards)))


def _units(host: Member) -> tuple[list[str], list[str]]:
    """Those that serve clients, and the others."""
    serving, others = ([unit for role in sorted(host.roles) for unit in it.get(role, ())] for it in (_SERVING, _OTHERS))
    return serving, others


def _breakage(random: Random, kind: str, host: Member) -> tuple[str, Breakage]:
    name, (serving, others) = host.name, _units(host)
    if kind == "delete-data":
        script = f"systemctl stop {named.ETCD}; rm -rf {paths.ETCD_DATA}"
        return f"{name} loses etcd's data", Breakage(name, script, is_serving=True)
    if kind in _OF_A_MEMBER:
        return Fault(FaultKind(kind), name, 0, None, 0).title, Breakage(name, FaultKind(kind), is_serving=True)
    unit = random.choice(serving + others)
    stop, file = f"systemctl stop {unit}", f"{paths.UNITS}/{unit}.service"
    if kind == "edit-file":
        return f"{name}'s {unit} is edited", Breakage(name, f"echo ExecStart=/bin/false >>{file}", unit in serving)
    if kind == "stop-unit":
        return f"{name}'s {unit} is stopped", Breakage(name, stop, unit in serving)
    script = f"{stop}; rm -r {file} {paths.CONFIG}/{unit}"
    return f"{name}'s {unit} loses its files", Breakage(name, script, unit in serving)


def _fault(random: Random, kind: FaultKind, host: Member, steps: int) -> Fault:
    moment = random.randint(1, steps), None, random.choice((0, 0, 0.1, 0.3))
    if kind in AGAINST_KEELWRIGHT:
        return Fault(kind, None, *moment)
    serving, others = _units(host)
    unit = random.choice(serving + others) if kind == FaultKind.PAUSE else None
    program = "haproxy" if unit == named.API_BALANCER else unit
    percent = random.choice((5, 15, 30)) if kind == FaultKind.PACKET_LOSS else None
    excuses = unit in serving if unit else bool(serving)
    return Fault(kind, host.name, *moment, random.choice(_SECONDS), program, percent, excuses)
