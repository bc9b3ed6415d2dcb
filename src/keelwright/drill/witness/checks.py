"""The promises of the API, each checked against a history: no lost write, no stale read, an unbroken watch."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate

from keelwright.drill.witness.history import UNWRITTEN, Delivery, History, Listing, Request, State

# A request, and the state that it was answered with.
Answered = tuple[Request, State]


def answered(history: History, verb: str) -> list[Answered]:
    """In the order of the answers."""
    found = [(each, each.answer) for each in history.requests if each.verb == verb and each.answer]
    return sorted(found, key=lambda pair: pair[0].ended)


def lost_writes(history: History) -> Iterator[Answered]:
    """Acknowledged writes that are not on the chain behind their key's final state."""
    if history.final is None:
        return
    final = {state.key: state for state in history.final}
    seen = [each.state for each in history.watched if isinstance(each, Delivery)]
    seen += [each.answer for each in history.requests if each.answer]
    states = {state.value: state for state in (*seen, *history.final) if state.replaced != state.value}
    for key, writes in _by_key(answered(history, "write")).items():
        kept = _chain_behind(final[key], states, [state for _, state in writes]) if key in final else set()
        yield from ((request, state) for request, state in writes if state.value not in kept)


def _chain_behind(last: State, states: Mapping[int, State], acknowledged: Sequence[State]) -> set[int]:
    chain: set[int] = set()
    value, version = last.value, last.version
    while value != UNWRITTEN and value not in chain:
        chain.add(value)
        if value in states:
            value, version = states[value].replaced, states[value].version
        else:
            # Nobody saw what this write of unknown fate replaced, so the one before gets the benefit of the doubt.
            earlier = [(each.version, each.value) for each in acknowledged if each.version < version]
            version, value = max(earlier, default=(0, UNWRITTEN))
    return chain


def stale_reads(history: History) -> Iterator[tuple[Request, str]]:
    """Reads that show less than a write which was acknowledged before they began."""
    by_key = _by_key(answered(history, "write"))
    times = {key: [request.ended for request, _ in writes] for key, writes in by_key.items()}
    newest = {key: list(accumulate((state.version for _, state in writes), max)) for key, writes in by_key.items()}
    for read, state in answered(history, "read"):
        earlier = bisect_left(times.get(state.key, ()), read.began)
        if earlier and state.version < (due := newest[state.key][earlier - 1]):
            yield read, f"key {state.key} was read at version {state.version} after {due} was acknowledged"


def reordered_events(history: History, route: str) -> Iterator[tuple[Delivery, str]]:
    """Events that are no newer than what the watch had already seen. That includes repeated ones."""
    newest = 0
    for each in watched(history, route):
        if isinstance(each, Listing):
            newest = each.version
        elif each.state.version <= newest:
            yield each, f"version {each.state.version} came after {newest}"
        else:
            newest = each.state.version


def missed_events(history: History, route: str, *, cut_short: bool) -> Iterator[Answered]:
    """Acknowledged writes that the watch never delivered, but for those that a listing stands in for."""
    delivered: set[tuple[int, int]] = set()
    listed: list[range] = []
    newest = 0
    for each in watched(history, route):
        if isinstance(each, Listing):
            listed.append(range(newest + 1, each.version + 1))
            newest = each.version
        else:
            delivered.add((each.state.version, each.state.value))
            newest = max(newest, each.state.version)
    for request, state in answered(history, "write"):
        excused = (cut_short and state.version > newest) or any(state.version in span for span in listed)
        if not excused and (state.version, state.value) not in delivered:
            yield request, state


def watched(history: History, route: str) -> list[Delivery | Listing]:
    return [each for each in history.watched if each.route == route]


def _by_key(writes: Iterable[Answered]) -> dict[int, list[Answered]]:
    grouped = defaultdict(list)
    for request, state in writes:
        grouped[state.key].append((request, state))
    return grouped
