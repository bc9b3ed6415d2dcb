"""A view of a file that may be wrong in places, for checks that need only some of its fields."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from keelwright.config.mistake import Mistake
from keelwright.model.spec.syntax.scalars import FieldError, Location

T = TypeVar("T")

# Unknown is not absent: a field that is misspelt, or lies under a broken one, does not take its default.
_UNKNOWN = object()

_COMPONENTS = ("apiServer", "controllerManager", "scheduler", "kubelet", "proxy")


@dataclass(frozen=True)
class Draft:
    """One place in the file, whether or not anything was written there."""

    written: Any
    at: Location = ()

    def __getitem__(self, key: str) -> "Draft":
        if isinstance(self.written, dict):
            return Draft(self.written.get(key), (*self.at, key))
        return Draft(None if self.written is None else _UNKNOWN, (*self.at, key))

    @property
    def absent(self) -> bool:
        return self.written is None

    @property
    def given(self) -> bool:
        return self.written is not None and self.written is not _UNKNOWN

    def items(self) -> list["Draft"]:
        items = self.written if isinstance(self.written, list) else []
        return [Draft(item, (*self.at, index)) for index, item in enumerate(items)]

    def names(self) -> list[str]:
        return list(self.written) if isinstance(self.written, dict) else []

    def read(self, syntax: Callable[[object], T], default: T | None = None) -> T | None:
        """The value, or None if it is not valid. Saying why not is the business of the field's own check."""
        if self.absent:
            return default
        try:
            return syntax(self.written)
        except FieldError:
            return None

    def mistake(self, message: str, remedy: str) -> Mistake:
        return Mistake(self.at, message, remedy)

    def put(self, at: Location, value: object) -> None:
        section = self.written
        for step in at[:-1]:
            section = section[step]
        section[at[-1]] = value

    def mark_unknown(self, at: Location) -> None:
        section = self.written
        for step in at[:-1]:
            section = section[step]
        section.setdefault(at[-1], _UNKNOWN)


def components(file: Draft) -> list[Draft]:
    return [*(file["kubernetes"][name] for name in _COMPONENTS), file["etcd"]]


def extra_files(file: Draft) -> Iterator[Draft]:
    for component in components(file):
        yield from (entry for entry in component["files"].items() if isinstance(entry.written, dict))
