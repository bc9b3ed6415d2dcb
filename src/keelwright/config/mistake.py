"""What is wrong with a cluster file, before it is tied to a file name and put in words for people."""

import re
from dataclasses import dataclass

from keelwright.model.spec.syntax.scalars import Location
from keelwright.model.spec.syntax.values import ENV_NAME

_SECRET_FIELDS = ("content", "key", "accessKeyId", "secretAccessKey", "values", "password")


@dataclass(frozen=True)
class Mistake:
    """Without a `line`, it is on the line of `at`. `hide_key` keeps the last step of `at` out of sight."""

    at: Location
    message: str
    remedy: str
    line: int | None = None
    hide_key: bool = False

    @property
    def field(self) -> str:
        return field_path(self.at[:-1] if self.hide_key else self.at)


class UnreadableError(Exception):
    """A mistake after which the rest of the file cannot be understood."""

    def __init__(self, line: int, message: str, remedy: str, at: Location = ()) -> None:
        super().__init__(message)
        self.mistake = Mistake(at, message, remedy, line)


def field_path(at: Location) -> str:
    """Such as `hosts[2].address`. It stops where a slip of the hand may have turned a secret into a key."""
    path = ""
    for index, step in enumerate(at):
        above = at[:index]
        if (above and above[-1] in _SECRET_FIELDS) or above[-2:-1] == ("env",):
            break
        if isinstance(step, int):
            path += f"[{step}]"
        elif re.fullmatch(ENV_NAME if above[-1:] == ("env",) else r"[-\w./]+", step) and len(step) <= 128:
            path += f".{step}" if path else step
        else:
            break
    return path
