"""What the copies of `reconcile` remember between passes. The control-plane nodes keep it, in memory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

# Each begins the names of one kind of mark: a host that looks down, the tries at a repair, a hold that has been
# notified, and the count of one kind of action.
DOWN, TRIES, TOLD, TOTAL = "down:", "tries:", "told:", "total:"
# The episode of a try that was refused before it had done anything.
REFUSED = "refused"


@dataclass(frozen=True)
class Mark:
    count: int = 0
    # Seconds since it was first and last written, by its host's uptime, so that no two clocks need agree.
    age: float = 0
    idle: float = 0
    # Writing it with another one starts its age again.
    episode: str = "-"


@dataclass(frozen=True)
class Notes:
    marks: Mapping[str, Mark] = field(default_factory=dict)
    # Who holds the cluster's lock, or waits for it.
    lock_holder: str | None = None

    def of(self, kind: str) -> dict[str, Mark]:
        return {name.removeprefix(kind): mark for name, mark in self.marks.items() if name.startswith(kind)}


def merged(copies: Sequence[Notes]) -> Notes:
    """A try that any host knows of counts. An age needs most of them, since one may have missed its end."""
    marks = {}
    for name in sorted({name for each in copies for name in each.marks}):
        found = [each.marks[name] for each in copies if name in each.marks]
        newest = min(found, key=lambda mark: mark.idle)
        ages = sorted((mark.age for mark in found if mark.episode == newest.episode), reverse=True)
        age = ages[len(copies) // 2] if len(ages) > len(copies) // 2 else 0
        marks[name] = Mark(max(mark.count for mark in found), age, newest.idle, newest.episode)
    return Notes(marks, next((each.lock_holder for each in copies if each.lock_holder), None))
