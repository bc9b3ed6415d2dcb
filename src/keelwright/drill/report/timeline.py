"""The data of a report's timeline: steps and faults by host, and latency and errors by route. Pure.

Its size does not grow with the traffic: requests are summed up in a fixed number of columns.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import median

from keelwright.drill.report.step_log import Step
from keelwright.drill.witness.history import History
from keelwright.drill.witness.results import Report

MOST_STEPS = 1500
_MOST_TRACKS = 4
_FASTEST, _DECADES = 0.001, 4
_TICKS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600)
# How the incidents that fail a run are drawn, the gravest first.
STYLE_OF = dict.fromkeys(("lost", "stale", "missed", "reordered", "outage"), "broken") | {"failed": "failed"}


@dataclass(frozen=True)
class Bar:
    """Times are seconds since the command started."""

    lane: str
    label: str
    began: float
    ended: float
    style: str


@dataclass(frozen=True)
class _Axis:
    first: float
    last: float
    columns: int = 300

    def percent(self, at: float) -> float:
        return min(max(100 * (at - self.first) / (self.last - self.first), 0), 100)

    def column(self, at: float) -> int:
        return min(int(self.percent(at) * self.columns / 100), self.columns - 1)

    def place(self, bar: Bar) -> str:
        return f"left:{self.percent(bar.began):.2f}%;width:{self.percent(bar.ended) - self.percent(bar.began):.2f}%"

    def ticks(self) -> Iterator[tuple[float, str]]:
        every = next((each for each in _TICKS if self.last / each <= 7), math.ceil(self.last / 7 / 3600) * 3600)
        for at in range(0, math.ceil(self.last), every):
            yield self.percent(at), f"{at} s" if every < 60 else f"{at // 60} min"


@dataclass(frozen=True)
class Timeline:
    axis: _Axis
    # By host: its tracks, each with bars that do not overlap.
    lanes: dict[str, list[list[Bar]]]
    faults: list[Bar]
    # By route: each column with the heights of its slowest and its median request.
    latency: dict[str, list[tuple[int, int, int]]]
    # By route: each mark's position in percent, its style and its tooltip.
    errors: dict[str, list[tuple[float, str, str]]]
    left_out: int


def timeline(history: History, report: Report, steps: Sequence[Step], others: Sequence[Bar] = ()) -> Timeline:
    """`others` come first in their lanes. One of the style `fault` also shades the whole height."""
    origin = history.command.began
    axis = _Axis(-min(origin, 2), max(history.stopped - origin, 1))
    bars = [_bar(step, axis) for step in steps]
    shown = sorted(bars, key=lambda bar: bar.began - bar.ended)[:MOST_STEPS]
    lanes: dict[str, list[Bar]] = defaultdict(list)
    for bar in (*others, *sorted(shown, key=lambda bar: bar.began)):
        lanes[bar.lane].append(bar)
    # Names with a capital are no hosts' names, and come first.
    order = sorted(
        lanes, key=lambda name: (name != "Command", not name.istitle(), name.rstrip("0123456789"), len(name), name)
    )
    return Timeline(
        axis,
        lanes={name: _tracks(lanes[name]) for name in order},
        faults=[bar for bar in others if bar.style == "fault"],
        latency={route: _latency(history, route, axis) for route in history.routes},
        errors={route: list(_errors(report, route, axis)) for route in history.routes},
        left_out=len(bars) - len(shown),
    )


def _bar(step: Step, axis: _Axis) -> Bar:
    style = {"done": "done", "failed": "stopped"}.get(step.outcome, "unfinished")
    ended = axis.last if step.ended is None else step.ended
    return Bar(step.host or "Cluster", step.activity, step.began, ended, style)


def _tracks(bars: Sequence[Bar]) -> list[list[Bar]]:
    """What overlaps goes on another track. A fault has one to itself, so that its name can be read."""
    faults = [[bar] for bar in bars if bar.style == "fault"]
    tracks: list[list[Bar]] = []
    for bar in bars:
        if bar.style == "fault":
            continue
        free = [track for track in tracks if track[-1].ended <= bar.began]
        if not free and len(tracks) < _MOST_TRACKS:
            tracks.append([bar])
        else:
            (free[0] if free else min(tracks, key=lambda track: track[-1].ended)).append(bar)
    return faults + tracks


def _latency(history: History, route: str, axis: _Axis) -> list[tuple[int, int, int]]:
    columns: dict[int, list[float]] = defaultdict(list)
    for request in history.requests:
        if request.route == route:
            columns[axis.column(request.began - history.command.began)].append(request.ended - request.began)
    return [(x, _height(max(times)), _height(median(times))) for x, times in sorted(columns.items())]


def _height(seconds: float) -> int:
    """From the top, on a logarithmic scale."""
    return max(0, round(100 - 100 * math.log10(max(seconds, _FASTEST) / _FASTEST) / _DECADES))


def _errors(report: Report, route: str, axis: _Axis) -> Iterator[tuple[float, str, str]]:
    columns: dict[int, Counter[str]] = defaultdict(Counter)
    for each in report.incidents:
        if each.route == route:
            columns[axis.column(each.at)][each.kind] += 1
    for x, kinds in sorted(columns.items()):
        style = next((style for kind, style in STYLE_OF.items() if kind in kinds), "mild")
        yield 100 * x / axis.columns, style, ", ".join(f"{count} {kind}" for kind, count in kinds.items())
