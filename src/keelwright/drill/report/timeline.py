"""Steps and faults by host, above latency and errors on the same time axis, as HTML without a script. Pure.

Its size does not grow with the traffic: requests are summed up in a fixed number of columns.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from html import escape
from statistics import median

from keelwright.drill.report.step_log import Step
from keelwright.drill.witness.history import History
from keelwright.drill.witness.results import Incident, Report

COLUMNS = 300
MOST_STEPS = 1500
_MOST_TRACKS = 4
_FASTEST, _DECADES = 0.001, 4
_SCALE = ("10 s", "1 s", "100 ms", "10 ms")
_TICKS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600)
# How the incidents that fail a run are drawn, the gravest first.
STYLE_OF = dict.fromkeys(("lost", "stale", "missed", "reordered", "outage"), "broken") | {"failed": "failed"}

LEGEND = "".join(
    f'<span><i class="{style}"></i>{meaning}</span>'
    for style, meaning in (
        ("done", "step"),
        ("unfinished", "step cut short"),
        ("stopped", "step failed"),
        ("fault", "fault"),
        ("slowest", "slowest request"),
        ("median", "median request"),
        ("failed", "request failed"),
        ("broken", "lost, stale, missed, reordered, or a gap past the timeout"),
        ("mild", "deferred, refused or relisted"),
    )
)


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

    def percent(self, at: float) -> float:
        return min(max(100 * (at - self.first) / (self.last - self.first), 0), 100)

    def column(self, at: float) -> int:
        return min(int(self.percent(at) * COLUMNS / 100), COLUMNS - 1)

    def place(self, began: float, ended: float) -> str:
        return f"left:{self.percent(began):.2f}%;width:{self.percent(ended) - self.percent(began):.2f}%"

    def ticks(self) -> Iterator[tuple[float, str]]:
        every = next((each for each in _TICKS if self.last / each <= 7), math.ceil(self.last / 7 / 3600) * 3600)
        for at in range(0, math.ceil(self.last), every):
            yield self.percent(at), f"{at} s" if every < 60 else f"{at // 60} min"


def timeline(history: History, report: Report, steps: Sequence[Step], others: Sequence[Bar] = ()) -> str:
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
    rows = [_row(name, "lane", _lane(lanes[name], axis)) for name in order]
    for route in history.routes:
        rows.append(f"<h3>Latency on the {escape(route)} route</h3>")
        rows.append(_row("", "latency", _latency(history, route, axis)))
        rows.append(_row("errors", "errors", _errors([each for each in report.incidents if each.route == route], axis)))
    ticks = "".join(f'<span style="left:{left:.2f}%">{label}</span>' for left, label in axis.ticks())
    behind = "".join(f'<hr style="left:{left:.2f}%">' for left, _ in axis.ticks())
    behind += "".join(f'<b style="{axis.place(bar.began, bar.ended)}"></b>' for bar in others if bar.style == "fault")
    note = f"<p>The {len(bars) - len(shown)} shortest steps are left out.</p>" if len(bars) > len(shown) else ""
    return f'<figure><div class="behind">{behind}</div>{"".join(rows)}{_row("", "axis", ticks)}</figure>{note}'


def _bar(step: Step, axis: _Axis) -> Bar:
    style = {"done": "done", "failed": "stopped"}.get(step.outcome, "unfinished")
    return Bar(
        step.host or "Cluster", step.activity, step.began, axis.last if step.ended is None else step.ended, style
    )


def _row(name: str, style: str, content: str) -> str:
    return f'<div class="row {style}"><div title="{escape(name)}">{escape(name)}</div><div>{content}</div></div>\n'


def _lane(bars: Sequence[Bar], axis: _Axis) -> str:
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
    return "".join(
        f'<div class="track">{"".join(_drawn(bar, axis) for bar in track)}</div>' for track in faults + tracks
    )


def _drawn(bar: Bar, axis: _Axis) -> str:
    label, began, ended = escape(bar.label), axis.percent(bar.began), axis.percent(bar.ended)
    start = f'<i class="{bar.style}" style="{axis.place(bar.began, bar.ended)}" '
    start += f'title="{label}: {bar.began:.1f} to {bar.ended:.1f} s">'
    if bar.style != "fault":
        return f"{start}<span>{label}</span></i>" if ended - began > 2 else f"{start}</i>"
    side = f"left:{ended:.2f}%" if 100 - ended > began else f"right:{100 - began:.2f}%"
    return f'{start}</i><em style="{side}">{label}</em>'


def _latency(history: History, route: str, axis: _Axis) -> str:
    columns: dict[int, list[float]] = defaultdict(list)
    for request in history.requests:
        if request.route == route:
            columns[axis.column(request.began - history.command.began)].append(request.ended - request.began)
    slowest = "".join(f"M{x} 100V{_height(max(columns[x]))}h1V100" for x in sorted(columns))
    middle = " ".join(f"{x}.5,{_height(median(columns[x]))}" for x in sorted(columns))
    scale = "".join(
        f'<small style="top:{100 * n / _DECADES:.0f}%"><span>{label}</span></small>' for n, label in enumerate(_SCALE)
    )
    return (
        f'<svg viewBox="0 0 {COLUMNS} 100" preserveAspectRatio="none" role="img" aria-label="Latency of requests">'
        f'<path d="{slowest}"/><polyline points="{middle}"/></svg>{scale}'
    )


def _height(seconds: float) -> int:
    """From the top, on a logarithmic scale."""
    return max(0, round(100 - 100 * math.log10(max(seconds, _FASTEST) / _FASTEST) / _DECADES))


def _errors(incidents: Sequence[Incident], axis: _Axis) -> str:
    columns: dict[int, Counter[str]] = defaultdict(Counter)
    for each in incidents:
        columns[axis.column(each.at)][each.kind] += 1
    marks = []
    for x, kinds in sorted(columns.items()):
        style = next((style for kind, style in STYLE_OF.items() if kind in kinds), "mild")
        counts = ", ".join(f"{count} {kind}" for kind, count in kinds.items())
        marks.append(f'<i class="{style}" style="left:{100 * x / COLUMNS:.2f}%" title="{escape(counts)}"></i>')
    return "".join(marks)
