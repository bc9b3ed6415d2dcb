"""What came of a round and of a drill, and why a round fails. Pure.

With its field names in camel case, `DrillResult` is the command's JSON. Times are seconds since the round's start.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from keelwright.drill.report import Figures, Report
from keelwright.drill.schedule import AGAINST_KEELWRIGHT, Fault

# A client gives up a silent HTTP/2 connection after 45 s, and its last request on it 10 s later.
AFTERMATH_SECONDS = 60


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
class Strike:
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
    strike: Strike | None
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


def excused(report: Report, fault: Fault, strike: Strike | None) -> int:
    if strike is None or not fault.excuses_failures:
        return 0
    return sum(
        each.kind == "failed"
        and strike.began <= each.at + each.seconds
        and each.at <= strike.healed + AFTERMATH_SECONDS
        for each in report.incidents
    )


def command_problems(
    runs: Sequence[Run], fault: Fault, strike: Strike | None, expected_exit_code: int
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


def client_problems(report: Report, fault: Fault, strike: Strike | None) -> Iterator[str]:
    for count, what in (
        (report.lost, "Lost writes"),
        (report.stale_reads, "Stale reads"),
        (report.missed_events, "Missed events"),
        (report.reordered_events, "Reordered events"),
        (report.failed - excused(report, fault, strike), "Failed requests that the fault does not excuse"),
    ):
        if count:
            yield f"{what}: {count}."
    for trouble in report.troubles:
        yield f"The history is not whole. {trouble.message}"
