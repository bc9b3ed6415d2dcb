"""What an import has to say: the mistakes in its input, and the comments on its result."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from difflib import get_close_matches

from keelwright.errors import ClusterFileError, Code, Problem


class SourceError(ClusterFileError):
    """The mistakes in the files to import."""

    default_code = Code.BAD_INPUT


def refusal(file: str, line: int, message: str, remedy: str) -> SourceError:
    return SourceError([Problem(file, line, "", message, remedy)])


@dataclass
class Findings:
    problems: list[Problem] = field(default_factory=list)
    assumed: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)

    def raise_problems(self) -> None:
        if self.problems:
            raise SourceError(sorted(dict.fromkeys(self.problems), key=lambda each: (each.file, each.line)))


def some(names: Iterable[str], most: int = 8) -> str:
    listed = list(dict.fromkeys(names))
    return ", ".join(listed[:most]) + (f" and {len(listed) - most} more" if len(listed) > most else "")


def nearest(key: str, known: Iterable[str], cutoff: float = 0.8) -> str | None:
    folded = {name.lower(): name for name in known}
    return next((folded[match] for match in get_close_matches(key[:64].lower(), folded, 1, cutoff)), None)
