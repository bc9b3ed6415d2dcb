"""Every error that Keelwright raises on purpose, with the exit code that each one stands for.

KeelwrightError            1  failed or unhealthy
├── UnreachableError       1  a host or a service did not answer
├── InputError             2  bad input
│   └── ClusterFileError   2  everything that is wrong with a cluster file
├── RefusedError           3  unsafe, so nothing was changed
└── PausedError            4  stopped at a safe point, with more to do
"""

from collections.abc import Sequence
from dataclasses import dataclass


class KeelwrightError(Exception):
    """`message` names the place and the cause, `remedy` what to do, `code` the kind for programs."""

    exit_code = 1
    default_code = "failed"

    def __init__(self, message: str, remedy: str = "", *, code: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.remedy = remedy
        self.code = code or self.default_code


class UnreachableError(KeelwrightError):
    """No answer came, so a change that was sent may or may not have happened."""

    default_code = "unreachable"


class InputError(KeelwrightError):
    """The command line or a file is wrong."""

    exit_code = 2
    default_code = "bad-input"


@dataclass(frozen=True)
class Problem:
    """One mistake in a file. `field` is a path such as `hosts[2].address`; `line` counts from 1."""

    file: str
    line: int
    field: str
    message: str
    remedy: str

    def __str__(self) -> str:
        field = f"{self.field}: " if self.field else ""
        return f"{self.file}:{self.line}: {field}{self.message} {self.remedy}"


class ClusterFileError(InputError):
    """All the mistakes in a cluster file, in the order of their lines."""

    default_code = "bad-cluster-file"

    def __init__(self, problems: Sequence[Problem]) -> None:
        self.problems = tuple(problems)
        super().__init__("\n".join(map(str, self.problems)))


class RefusedError(KeelwrightError):
    """Going on would be unsafe."""

    exit_code = 3
    default_code = "refused"


class PausedError(KeelwrightError):
    """The run has stopped at a safe point. Another one goes on from there."""

    exit_code = 4
    default_code = "paused"
