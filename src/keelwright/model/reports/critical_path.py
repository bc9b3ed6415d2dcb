"""The chain of steps that a run's time depended on, and what each of them waited for."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

# No host has this name.
OWN_PROCESS = ""
# A CPU counts as the limit from this share of its time, and a link from so many bytes a second.
_BUSY_CPU, _BUSY_LINK = 0.85, 2_000_000
_SLICE_SECONDS = 0.05
_SHORTEST_SHOWN = 0.1


class Limit(StrEnum):
    PROCESSOR = "processor"
    NETWORK = "network"
    # Nothing was busy. Round trips and disks count here too.
    TIMER = "timer"
    UNSAMPLED = "unsampled"


@dataclass(frozen=True)
class Load:
    """Between two moments of the monotonic clock."""

    began: float
    ended: float
    busiest_cpu: float
    bytes_a_second: float = 0


@dataclass
class Span:
    title: str
    # None: it concerns all hosts.
    host: str | None
    began: float
    ended: float
    # The last to end of those that it had to wait for.
    after: "Span | None" = None


def chain_to(last: Span) -> list[Span]:
    chain = [last]
    while earlier := chain[-1].after:
        chain.append(earlier)
    return chain[::-1]


def limits_of(span: Span, loads: Mapping[str, Sequence[Load]]) -> dict[Limit, float]:
    """In seconds."""
    names = list(loads) if span.host is None else [span.host, OWN_PROCESS]
    slices = max(1, round((span.ended - span.began) / _SLICE_SECONDS))
    length = (span.ended - span.began) / slices
    found = Counter(_limit_at(span.began + (index + 0.5) * length, names, loads) for index in range(slices))
    return {limit: found[limit] * length for limit in Limit}


def _limit_at(moment: float, names: Sequence[str], loads: Mapping[str, Sequence[Load]]) -> Limit:
    seen = {name: load for name in names if (load := _load_at(moment, loads.get(name, ())))}
    if any(load.busiest_cpu >= _BUSY_CPU for load in seen.values()):
        return Limit.PROCESSOR
    if any(load.bytes_a_second >= _BUSY_LINK for load in seen.values()):
        return Limit.NETWORK
    return Limit.TIMER if seen.keys() - {OWN_PROCESS} else Limit.UNSAMPLED


def _load_at(moment: float, loads: Sequence[Load]) -> Load | None:
    index = bisect_left(loads, moment, key=lambda load: load.ended)
    return loads[index] if index < len(loads) and loads[index].began - _SLICE_SECONDS <= moment else None


def table(chain: Sequence[Span], loads: Mapping[str, Sequence[Load]]) -> Iterator[str]:
    def row(start: float, seconds: float, limits: Mapping[Limit, float], title: str) -> str:
        return "".join(f"{each:>10.1f}" for each in (start, seconds, *limits.values())) + f"  {title}"

    began, limits = chain[0].began, [limits_of(span, loads) for span in chain]
    yield "The critical path, in seconds. Each line waited for the one above it."
    yield "".join(f"{heading:>10}" for heading in ("at", "took", *Limit))
    for span, own in zip(chain, limits, strict=True):
        if span.ended - span.began >= _SHORTEST_SHOWN:
            yield row(span.began - began, span.ended - span.began, own, span.title)
    totals = {limit: sum(each[limit] for each in limits) for limit in Limit}
    yield row(0, chain[-1].ended - began, totals, "in all")
