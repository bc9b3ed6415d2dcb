"""What the library tells its caller while it works. It never prints."""

from collections.abc import Callable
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
