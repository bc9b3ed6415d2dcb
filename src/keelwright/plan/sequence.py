"""Ordering steps within a round."""

from collections.abc import Iterable

from keelwright.model import services as named
from keelwright.model.steps import Step

# Neither of a pair needs the other, so on one host they run together. Each is mapped to the first.
PAIRED = {named.SCHEDULER: named.CONTROLLER_MANAGER, named.PROXY: named.KUBELET}


def in_turn(*groups: Iterable[Step]) -> list[Step]:
    """Each group waits for all before it, and its own steps run side by side."""
    ordered: list[Step] = []
    for group in groups:
        earlier = frozenset(step.key for step in ordered)
        ordered += [step.waiting_for(earlier) for step in group]
    return ordered


def one_at_a_time(steps: Iterable[Step]) -> list[Step]:
    """Each step waits for the one before it, except that the same action on a pair of components runs together."""
    ordered: list[Step] = []
    earlier: set[str] = set()
    present: set[str] = set()
    for step in steps:
        if not (ordered and _is_pair(ordered[-1], step)):
            earlier, present = present, set()
        present.add(step.key)
        ordered.append(step.waiting_for(earlier))
    return ordered


def _is_pair(first: Step, second: Step) -> bool:
    is_alike = (first.host, first.action) == (second.host, second.action)
    return is_alike and any({first.subject, second.subject} == set(pair) for pair in PAIRED.items())
