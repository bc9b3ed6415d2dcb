"""The POSIX sh that runs on hosts. ShellCheck checks every file here.

A script gets its values as variables, from a `settings` file beside it or from assignments in front of it. A template
has `@NAME@` placeholders instead. Those in files/ and backup/ end up on hosts, where changed bytes may restart a
component.
"""

import re
import shlex
from functools import cache
from importlib.resources import files

# Notes and directives that `call` and `template` drop, so that editing them changes no file on a host.
_SOURCE_ONLY = re.compile(r"^ *(?:##|# shellcheck) .*\n", re.MULTILINE)


@cache
def script(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


@cache
def _without_notes(name: str) -> str:
    return _SOURCE_ONLY.sub("", script(name))


def settings(**values: object) -> str:
    return "".join(f"{name}={shlex.quote(str(value))}\n" for name, value in values.items())


def call(*names: str, **values: object) -> str:
    """These scripts, one after another, with the variables assigned first."""
    return settings(**values) + "".join(map(_without_notes, names))


def template(name: str, /, **values: object) -> str:
    """The values are not quoted, so the caller must quote any that come from the user."""
    return re.sub(r"@([A-Z][A-Z0-9_]*)@", lambda found: str(values[found[1]]), _without_notes(name))
