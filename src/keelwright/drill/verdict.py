"""The results of a round and of a drill, and the rules by which a round fails. Pure.

With its field names in camel case, `DrillResult` is the command's JSON. Times are seconds since the round's start.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from keelwright.drill.faults.schedule import AGAINST_KEELWRIGHT, Fault, FaultKind
from keelwright.drill.witness.history import POD_ROUTE, Protocol
from keelwright.drill.witness.results import Figures, Incident, Report

# An election in etcd, a move of the VIP and a balancer's two checks, one after the other.
SETTLING_SECONDS = 5
# A client gives up an unresponsive HTTP/2 connection after this long.
_MOST_SILENCE_SECONDS = 45
# An API server's lease lasts 15 s, and the others look at it every 10 s.
_STALE_ENDPOINT_SECONDS = 25
# For a host that has booted to start its kubelet, and for that to report the pods that it lost.
_STALE_POD_SECONDS = 30
_LOSES_PACKETS = (FaultKind.POWER_LOSS, FaultKind.PARTITION, FaultKind.PACKET_LOSS)


@dataclass(frozen=True)
class Run:
    """One command of Keelwright's."""

    command: str
    began: float
    ended: float
    # As a shell reports it.
    exit_code: int
    log: str
    has_traceback: bool = False
    has_hung: bool = False


@dataclass(frozen=True)
class Injection:
    """A fault that was injected."""

    began: float
    healed: float
    during: str
    # Whether the operation still ran when it had taken effect.
    landed: bool


@dataclass(frozen=True)
class RoundResult:
    number: int
    kind: str
    operation: str
    fault: Fault
    strike: Injection | None
    passed: bool
    problems: tuple[str, ...]
    converged: bool
    seconds: float
    runs: tuple[Run, ...]
    # Failed requests that the fault accounts for.
    excused: int
    # None if the witness could not run.
    witness: Figures | None

    @property
    def is_faulted(self) -> bool:
        return self.strike is not None and self.strike.landed


@dataclass(frozen=True, kw_only=True)
class DrillResult:
    format: Literal[1] = 1
    cluster: str
    seed: int
    passed: bool
    planned: int
    faulted: int
    interrupted: bool
    evidence: str
    report: str
    # The commands that lead to the first failed round again.
    repeat: str | None
    rounds: tuple[RoundResult, ...]


def excused(report: Report, fault: Fault, strike: Injection | None) -> int:
    return sum(each.kind == "failed" and _is_explained(each, fault, strike) for each in report.incidents)


def _is_explained(incident: Incident, fault: Fault, strike: Injection | None) -> bool:
    # A replica can be on any node.
    has_hit_a_replica = incident.route == POD_ROUTE and fault.kind in _LOSES_PACKETS
    if strike is None or not (fault.excuses_failures or has_hit_a_replica):
        return False
    ended = incident.at + incident.seconds
    if incident.kind == "outage":
        # Clients that dial anew have no connection to wait for.
        return strike.began - 1 <= incident.at and ended <= strike.healed + SETTLING_SECONDS
    return strike.began <= ended and incident.at <= _felt_until(incident, fault, strike) + SETTLING_SECONDS


def _felt_until(failure: Incident, fault: Fault, strike: Injection) -> float:
    """When clients stop noticing the fault: at healing, or later through stale connections and endpoints."""
    ends = [strike.healed]
    if fault.kind in _LOSES_PACKETS and failure.protocol != Protocol.ONE_SHOT and not failure.cause.startswith("HTTP"):
        # TCP doubles its pauses, so a connection can stay stalled for as long again as it has been.
        ends.append(min(2 * strike.healed - strike.began, strike.healed + _MOST_SILENCE_SECONDS))
    if fault.kind in (FaultKind.POWER_LOSS, FaultKind.PARTITION) and failure.route == "service":
        ends.append(strike.began + _STALE_ENDPOINT_SECONDS)
    if fault.kind == FaultKind.POWER_LOSS and failure.route == POD_ROUTE:
        ends.append(strike.healed + _STALE_POD_SECONDS)
    return max(ends)


def command_problems(
    runs: Sequence[Run], fault: Fault, strike: Injection | None, expected_exit_code: int
) -> Iterator[str]:
    for run in runs:
        if run.has_traceback:
            yield f"`{run.command}` printed a traceback ({run.log})."
        if run.has_hung:
            yield f"`{run.command}` hung ({run.log})."
    for first in runs[:1]:
        if first.exit_code != expected_exit_code and (strike is None or strike.began > first.ended):
            yield f"`{first.command}` exited with {first.exit_code} before any fault ({first.log})."
    for later in runs[1:] if fault.kind in AGAINST_KEELWRIGHT else ():
        if later.exit_code == 1:
            yield f"`{later.command}` failed, although only an earlier run was harmed ({later.log})."


def client_problems(report: Report, fault: Fault, strike: Injection | None) -> Iterator[str]:
    outages = sum(each.kind == "outage" and not _is_explained(each, fault, strike) for each in report.incidents)
    for count, what in (
        (report.lost, "Lost writes"),
        (report.stale_reads, "Stale reads"),
        (report.missed_events, "Missed events"),
        (report.reordered_events, "Reordered events"),
        (report.failed - excused(report, fault, strike), "Failed requests that the fault does not excuse"),
        (outages, "Gaps past the timeout that the fault does not excuse"),
    ):
        if count:
            yield f"{what}: {count}."
    for trouble in report.troubles:
        yield f"The history is not whole. {trouble.message}"
    if report.pod_traffic_skipped:
        yield f"Traffic between pods was not measured. {report.pod_traffic_skipped}"
