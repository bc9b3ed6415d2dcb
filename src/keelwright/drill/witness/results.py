"""The judgement of a history. With its field names in camel case, it is the command's JSON.

Times are seconds since the command started.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from keelwright.drill.witness.history import Trouble

Kind = Literal["failed", "deferred", "refused", "unjudged", "lost", "stale", "missed", "reordered", "relist", "outage"]


@dataclass(frozen=True)
class Incident:
    """Anything but a plain success. For a request, `at` is when it began and `seconds` how long it took."""

    at: float
    kind: Kind
    route: str
    protocol: str
    verb: str
    cause: str = ""
    detail: str = ""
    seconds: float = 0


@dataclass(frozen=True)
class FailureCount:
    route: str
    protocol: str
    cause: str
    count: int


@dataclass(frozen=True)
class Figures:
    requests: int
    acknowledged: int
    acknowledged_by_protocol: Mapping[str, int]
    reads: int
    calls: int
    events: int
    failed: int
    failures: tuple[FailureCount, ...]
    idle_close_races: int
    idle_close_race_rate: float
    deferred: int
    refused_streams: int
    unjudged: int
    lost: int
    stale_reads: int
    missed_events: int
    reordered_events: int
    relists: int
    outages: int
    longest_gap_seconds: float
    longest_gap_at: float
    slowest_seconds: float
    slowest_at: float
    slowest_event_seconds: float
    slowest_event_at: float


@dataclass(frozen=True)
class CommandReport:
    exit_code: int
    seconds: float


@dataclass(frozen=True)
class Report(Figures):
    passed: bool
    command: CommandReport
    timeout_seconds: float
    longest_stall_seconds: float
    longest_stall_at: float
    troubles: tuple[Trouble, ...]
    pod_traffic_skipped: str | None
    routes: Mapping[str, Figures]
    incidents: tuple[Incident, ...]
