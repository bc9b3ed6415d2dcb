"""Putting steps in a row."""

from collections.abc import Iterable

from keelwright.model.steps import Step


def one_at_a_time(steps: Iterable[Step]) -> list[Step]:
    ordered: list[Step] = []
    for step in steps:
        ordered.append(step.waiting_for({ordered[-1].key}) if ordered else step)
    return ordered
