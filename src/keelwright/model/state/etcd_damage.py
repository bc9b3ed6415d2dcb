"""The evidence that a member's data is damaged, and what follows from it. Members are identified by name."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import combinations

CORRUPT = "CORRUPT"


@dataclass(frozen=True)
class Evidence:
    """A member that could not be asked is in none of these."""

    # The largest group of running voters whose data was seen to be the same.
    agreeing: frozenset[str] = frozenset()
    # Each is two members whose data was seen to differ, which does not say which of them is right.
    differences: frozenset[frozenset[str]] = frozenset()
    # etcd's error, for each member that exits because it cannot read its own files.
    unreadable: Mapping[str, str] = field(default_factory=dict)

    @property
    def disputing(self) -> list[str]:
        return sorted(frozenset[str]().union(*self.differences))

    def opponents(self, member: str) -> frozenset[str]:
        return frozenset(other for pair in self.differences if member in pair for other in pair - {member})

    def has_majority(self, voters: int) -> bool:
        return 2 * len(self.agreeing) > voters

    def damaged(self, voters: int) -> dict[str, str]:
        """With the cause. A difference counts against a member only if a majority is on the other side."""
        found = {}
        for member in self.disputing:
            others = self.opponents(member)
            if self.has_majority(voters) and member not in self.agreeing and others & self.agreeing:
                others = self.agreeing
            is_united = not any(frozenset(pair) in self.differences for pair in combinations(others, 2))
            if 2 * len(others) > voters and is_united:
                found[member] = f"its data differs from that of the majority ({', '.join(sorted(others))})"
        found |= {member: f"etcd cannot read its data ({output})" for member, output in self.unreadable.items()}
        return dict(sorted(found.items()))

    def undecided(self, voters: int) -> list[str]:
        """The members that differ from each other, with no majority to say which is damaged."""
        damaged = self.damaged(voters)
        return sorted(frozenset[str]().union(*(pair for pair in self.differences if pair.isdisjoint(damaged))))


def undecided_message(member_names: list[str]) -> str:
    return f"the etcd members {', '.join(member_names)} hold different data, and no majority shows which is right"


UNDECIDED_REMEDY = (
    "Bring back any member that is down. Or name each damaged one in `keelwright recover --distrust HOST`, "
    "or run `keelwright backup restore`."
)
