"""The hosts and groups that an inventory declares, counted before Ansible expands them without any bound."""

import math
import re
from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import product
from string import ascii_letters

from keelwright.config import limits
from keelwright.config.yaml_tree import Node
from keelwright.importers.ansible import variables
from keelwright.importers.findings import refusal, some
from keelwright.model.spec.syntax.scalars import FieldError

MAX_GROUPS = 1000
MAX_MEMBERSHIPS = 10 * limits.MAX_HOSTS

_RANGE = r"\[([0-9]{0,18}|[A-Za-z]):([0-9]{1,18}|[A-Za-z])(?::([1-9][0-9]{0,8}))?\]"
_HOSTS = re.compile(rf"(?P<names>(?:[-\w.]|{_RANGE})+)(?::[0-9]{{1,5}})?")
_IPV6 = re.compile(r"\[?[0-9a-fA-F]*(:[0-9a-fA-F]*){2,7}(\](:[0-9]+)?)?")
_GROUP = re.compile(r"[-\w.]{1,253}")
_TOO_MANY = (f"There are more than {limits.MAX_HOSTS:,} hosts.", "Check the ranges, or split the inventory.")


class Census:
    """Its methods raise `FieldError`, to which the caller adds the line."""

    def __init__(self) -> None:
        self.hosts: set[str] = set()
        self.groups = {"all", "ungrouped"}
        self._memberships = 0
        self._children: dict[str, dict[str, tuple[str, int]]] = {}
        self._settings: dict[tuple[str, str, str], Node] = {}

    def add_hosts(self, pattern: str, file: str, settings: dict[str, Node]) -> None:
        names = expand(pattern)
        self.hosts.update(names)
        self._memberships += len(names)
        if len(self.hosts) > limits.MAX_HOSTS:
            raise FieldError(*_TOO_MANY)
        if self._memberships > MAX_MEMBERSHIPS:
            raise FieldError(f"The groups list more than {MAX_MEMBERSHIPS:,} hosts in all.", "Split the inventory.")
        known = {key: node for key, node in settings.items() if key in variables.KNOWN}
        for name in names:
            self.add_settings(f"host {name}", file, known)

    def add_settings(self, owner: str, file: str, settings: dict[str, Node]) -> None:
        """Ansible lets the last one win, which hides a line that was copied and only half edited."""
        for key in sorted(settings.keys() & variables.KNOWN):
            first = self._settings.setdefault((file, owner, key), settings[key])
            if first is not settings[key] and first.plain() != settings[key].plain():
                message = f"Duplicate variable: {owner} has another `{key}` on line {first.line}."
                raise FieldError(message, "Keep one of the two.")

    def add_group(self, name: str) -> None:
        self.mention_group(name)
        self.groups.add(name)

    def mention_group(self, name: str) -> None:
        if not _GROUP.fullmatch(name):
            raise FieldError("This is not the name of a group.", "Use letters, digits and - _ . only.")
        self._children.setdefault(name, {})
        if len(self._children) > MAX_GROUPS:
            raise FieldError(f"There are more than {MAX_GROUPS:,} groups.", "Split the inventory.")

    def add_child(self, parent: str, child: str, file: str, line: int) -> None:
        self.mention_group(child)
        if child == "all":
            raise FieldError("The group `all` holds every other, so it cannot be a child.", "Remove it.")
        self._children[parent][child] = file, line

    def check_nesting(self) -> None:
        try:
            order = list(TopologicalSorter(self._children).static_order())
        except CycleError as error:
            cycle = error.args[1]
            message = f"These groups contain each other: {some(cycle)}."
            raise refusal(*self._children[cycle[1]][cycle[0]], message, "Remove one from its parent.") from None
        heights: dict[str, int] = {}
        for group in order:
            heights[group] = 1 + max((heights[child] for child in self._children[group]), default=0)
            if heights[group] > limits.MAX_DEPTH:
                message = f"The groups are nested more than {limits.MAX_DEPTH} levels deep."
                raise refusal(*next(iter(self._children[group].values())), message, "Flatten them.")


def expand(pattern: str) -> list[str]:
    if len(pattern) > 253:
        raise FieldError("This is too long for a host's name.", "Shorten it to at most 253 characters.")
    if not (match := _HOSTS.fullmatch(pattern)):
        if _IPV6.fullmatch(pattern):
            return [pattern]
        raise FieldError(
            "This is not a host's name or range.",
            "Write one such as node1, node1:2222 or node[01:10], with any variables apart from it.",
        )
    pieces = re.split(_RANGE, match["names"])
    ranges = list(zip(pieces[1::4], pieces[2::4], pieces[3::4], strict=True))
    steps = [_steps(*each) for each in ranges]
    if math.prod(map(len, steps)) > limits.MAX_HOSTS:
        raise FieldError(*_TOO_MANY)
    spelt = ([str(step).zfill(len(first)) for step in each] for (first, *_), each in zip(ranges, steps, strict=True))
    return ["{}".join(pieces[::4]).format(*chosen) for chosen in product(*spelt)]


def _steps(first: str, last: str, stride: str | None) -> Sequence[str | int]:
    steps: Sequence[str | int] = ()
    if first.isalpha() and last.isalpha():
        steps = ascii_letters[ascii_letters.index(first) : ascii_letters.index(last) + 1 : int(stride or 1)]
    elif not first.isalpha() and not last.isalpha():
        steps = range(int(first or 0), int(last) + 1, int(stride or 1))
    if not steps:
        raise FieldError("This range holds no host.", "Write two numbers or two letters, the lower one first.")
    if re.match("0.", first) and len(first) != len(last):
        raise FieldError("The ends of this range differ in length.", "Pad both with zeros, as in [01:10].")
    return steps
