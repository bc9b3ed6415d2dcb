"""What the library tells its caller while it works. It never prints."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Started:
    """An activity has begun. `key` pairs it with its `Ended`."""

    key: str
    title: str


@dataclass(frozen=True)
class Ended:
    key: str
    title: str
    outcome: Literal["done", "failed", "cancelled"]


@dataclass(frozen=True)
class Note:
    text: str


Event = Started | Ended | Note
Emit = Callable[[Event], None]


def ignore(event: Event) -> None:
    """The `Emit` of a caller that does not listen."""


@contextmanager
def activity(emit: Emit, title: str) -> Iterator[None]:
    emit(Started(title, title))
    try:
        yield
    except BaseException as error:
        emit(Ended(title, title, "failed" if isinstance(error, Exception) else "cancelled"))
        raise
    emit(Ended(title, title, "done"))
