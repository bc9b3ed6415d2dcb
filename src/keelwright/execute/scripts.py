"""Composes the shell that handlers run from the files in hostscripts/steps."""

import shlex

from keelwright import hostscripts
from keelwright.model import paths
from keelwright.render import lifecycle

FUNCTIONS = hostscripts.call(
    "steps/common.sh",
    STATE=paths.STATE,
    IDENTITY=paths.IDENTITY,
    PKI=paths.PKI,
    RESERVE=paths.RESERVE,
    SET_ASIDE=paths.SET_ASIDE,
    SPARE_BYTES=paths.SPARE_BYTES,
    BINARIES=paths.BINARIES,
    CONFIG=paths.CONFIG,
    UNITS=paths.UNITS,
    BOOT_LINKS=paths.boot_link("").rpartition("/")[0],
    POD_NOTES=lifecycle.NOTES,
    LIFECYCLE=lifecycle.SCRIPT.path,
)


def step_script(name: str, *arguments: str, **values: object) -> str:
    """The file steps/`name` behind its arguments, its variables and the common functions."""
    return FUNCTIONS + command("set", "--", *arguments) + hostscripts.call(f"steps/{name}", **values)


def command(*words: object) -> str:
    return shlex.join(map(str, words)) + "\n"


def require_identity(host_uid: str | None) -> str:
    """The start of a destructive script. With None, the host must belong to no cluster."""
    return FUNCTIONS + command("require_identity", host_uid or "")


def require_room(size: str) -> str:
    """The start of a script that writes `size` bytes, given as shell arithmetic, to the state disk."""
    return f"{FUNCTIONS}require_room $(({size}))\n"
