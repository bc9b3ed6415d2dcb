"""From a history to its report. A pure function."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from keelwright.drill.witness import checks
from keelwright.drill.witness.history import (
    IDLE_CLOSE_RACE,
    NO_CLIENT_POD,
    POD_ROUTE,
    Delivery,
    History,
    Listing,
    Outcome,
    Protocol,
    Request,
    Span,
)
from keelwright.drill.witness.results import CommandReport, FailureCount, Figures, Incident, Kind, Report

_FAULTS: tuple[Kind, ...] = ("failed", "lost", "stale", "missed", "reordered", "outage")
_KINDS: dict[Outcome, Kind] = {Outcome.FAILED: "failed", Outcome.DEFERRED: "deferred", Outcome.REFUSED: "refused"}


def judge(history: History) -> Report:
    found = (*_request_incidents(history), *_watch_incidents(history), *_outages(history))
    incidents = sorted(found, key=lambda each: each.at)
    is_whole = history.final is not None and not history.troubles
    return Report(
        **vars(_figures(history, history.routes, incidents)),
        passed=history.exit_code == 0 and is_whole and not any(each.kind in _FAULTS for each in incidents),
        command=CommandReport(history.exit_code, round(history.command.seconds, 3)),
        timeout_seconds=history.timeout_seconds,
        longest_stall_seconds=round(history.longest_stall.seconds, 3),
        longest_stall_at=_since_command(history, history.longest_stall.began),
        troubles=tuple(replace(each, at=_since_command(history, each.at)) for each in history.troubles),
        pod_traffic_skipped=history.pod_traffic_skipped,
        routes={route: _figures(history, (route,), incidents) for route in history.routes},
        incidents=tuple(incidents),
    )


def _request_incidents(history: History) -> Iterator[Incident]:
    def about(request: Request, kind: Kind, detail: str) -> Incident:
        at, seconds = _since_command(history, request.began), round(request.ended - request.began, 3)
        return Incident(at, kind, request.route, request.protocol, request.verb, request.cause, detail, seconds)

    for request in history.requests:
        if request.outcome != Outcome.OK:
            yield about(request, _KINDS[request.outcome] if _counts(history, request) else "unjudged", request.detail)
    for request, state in checks.lost_writes(history):
        yield about(request, "lost", f"key {state.key}, version {state.version}")
    for request, detail in checks.stale_reads(history):
        yield about(request, "stale", detail)


def _watch_incidents(history: History) -> Iterator[Incident]:
    def about(route: str, at: float, kind: Kind, detail: str) -> Incident:
        return Incident(_since_command(history, at), kind, route, Protocol.HTTP2, "watch", detail=detail)

    for route in _to_the_api(history.routes):
        cut_short = _blind_from(history, route) < math.inf
        for request, state in checks.missed_events(history, route, cut_short=cut_short):
            yield about(route, request.ended, "missed", f"key {state.key}, version {state.version}")
        for delivery, detail in checks.reordered_events(history, route):
            yield about(route, delivery.at, "reordered", detail)
        listings = [each for each in checks.watched(history, route) if isinstance(each, Listing)]
        yield from (about(route, each.at, "relist", f"version {each.version}") for each in listings[1:])


def _outages(history: History) -> Iterator[Incident]:
    """Whatever became of single requests, no client could have written within its timeout."""
    for route in _to_the_api(history.routes):
        for began, ended in _gaps(history, route):
            if (seconds := round(ended - began, 3)) > history.timeout_seconds:
                detail = f"none was acknowledged for {seconds:.1f} s"
                yield Incident(_since_command(history, began), "outage", route, "any", "write", "", detail, seconds)


def _to_the_api(routes: Sequence[str]) -> list[str]:
    return [route for route in routes if route != POD_ROUTE]


def _figures(history: History, routes: Sequence[str], incidents: Sequence[Incident]) -> Figures:
    requests = [each for each in history.requests if each.route in routes and _counts(history, each)]
    writes = Counter(each.protocol for each in requests if each.verb == "write" and each.answer)
    kinds = Counter(each.kind for each in incidents if each.route in routes)
    failed = [each for each in requests if each.outcome == Outcome.FAILED]
    failures = Counter((each.route, each.protocol, each.cause) for each in failed)
    races = sum(each.cause == IDLE_CLOSE_RACE for each in failed)
    kept_alive = sum(each.protocol == Protocol.KEPT_ALIVE for each in requests)
    events = [each for each in history.watched if each.route in routes and isinstance(each, Delivery)]
    acknowledged_at = {state.value: request.ended for request, state in checks.answered(history, "write")}
    gap = _longest(history, (gap for route in _to_the_api(routes) or routes for gap in _gaps(history, route)))
    slowest = _longest(history, ((each.began, each.ended) for each in requests))
    latest = _longest(history, ((acknowledged_at.get(each.state.value, each.at), each.at) for each in events))
    return Figures(
        requests=sum(each.outcome in (Outcome.OK, Outcome.FAILED) for each in requests),
        acknowledged=writes.total(),
        acknowledged_by_protocol={protocol.value: writes[protocol] for protocol in Protocol},
        reads=sum(each.verb == "read" and each.outcome == Outcome.OK for each in requests),
        calls=sum(each.verb == "call" and each.outcome == Outcome.OK for each in requests),
        events=len(events),
        failed=len(failed),
        failures=tuple(FailureCount(*where, count) for where, count in sorted(failures.items())),
        idle_close_races=races,
        idle_close_race_rate=round(races / kept_alive, 6) if kept_alive else 0,
        deferred=kinds["deferred"],
        refused_streams=kinds["refused"],
        unjudged=kinds["unjudged"],
        lost=kinds["lost"],
        stale_reads=kinds["stale"],
        missed_events=kinds["missed"],
        reordered_events=kinds["reordered"],
        relists=kinds["relist"],
        outages=kinds["outage"],
        longest_gap_seconds=gap.seconds,
        longest_gap_at=gap.began,
        slowest_seconds=slowest.seconds,
        slowest_at=slowest.began,
        slowest_event_seconds=latest.seconds,
        slowest_event_at=latest.began,
    )


def _gaps(history: History, route: str) -> Iterator[tuple[float, float]]:
    """Between acknowledgements. An outage that outlasts the traffic counts until the traffic stops."""
    successes = (each for each in history.requests if each.route == route and each.outcome == Outcome.OK)
    times = sorted(each.ended for each in successes if each.verb in ("write", "call"))
    first = min([history.command.began, *times[:1]])
    last = max([first, min(history.stopped, _blind_from(history, route)), *times[-1:]])
    return pairwise([first, *times, last])


def _longest(history: History, periods: Iterable[tuple[float, float]]) -> Span:
    began, ended = max(periods, key=lambda period: period[1] - period[0], default=(history.command.began,) * 2)
    return Span(_since_command(history, began), round(max(ended - began, 0), 3))


def _counts(history: History, request: Request) -> bool:
    """A request that failed once its route was gone says nothing about the API."""
    if request.cause == NO_CLIENT_POD:
        return False
    return request.outcome != Outcome.FAILED or request.ended <= _blind_from(history, request.route)


def _blind_from(history: History, route: str) -> float:
    return min((each.at for each in history.troubles if each.route == route), default=math.inf)


def _since_command(history: History, at: float) -> float:
    return round(at - history.command.began, 3)
