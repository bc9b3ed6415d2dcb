"""The two ways in which a scenario goes wrong."""

from keelwright.errors import KeelwrightError


class StepError(KeelwrightError):
    """A step failed, as it might on real hosts."""

    def __init__(self, message: str, code: str = "failed") -> None:
        super().__init__(message, code=code)


class BrokenInvariantError(AssertionError):
    """The planner did what must never be done."""


def require(holds: object, what: str) -> None:
    if not holds:
        raise BrokenInvariantError(what)
