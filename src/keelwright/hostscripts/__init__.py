"""The POSIX sh that runs on hosts. ShellCheck checks every file here.

A script gets its values as variables, from a `settings` file beside it or from assignments in front of it. One that is
a host's file with the values written into it is a template, with `@NAME@` in their places.
"""

import re
import shlex
from functools import cache
from importlib.resources import files

# They are for the reader of this folder, and must not change a file on a host.
_SOURCE_ONLY = re.compile(r"^ *(?:##|# shellcheck) .*\n", re.MULTILINE)


@cache
def script(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def settings(**values: object) -> str:
    return "".join(f"{name}={shlex.quote(str(value))}\n" for name, value in values.items())


def call(*names: str, **values: object) -> str:
    """The scripts in a row, behind their variables."""
    return settings(**values) + "".join(_SOURCE_ONLY.sub("", script(name)) for name in names)


def template(name: str, /, **values: object) -> str:
    """The values go in as they are, so the caller quotes what is not its own."""
    return re.sub(r"@([A-Z][A-Z0-9_]*)@", lambda found: str(values[found[1]]), _SOURCE_ONLY.sub("", script(name)))
