"""Scripts that run on hosts, in POSIX sh. Each is the same on every host, and reads a `settings` file beside it."""

import shlex
from functools import cache
from importlib.resources import files


@cache
def script(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def settings(**values: object) -> str:
    return "".join(f"{name}={shlex.quote(str(value))}\n" for name, value in values.items())
