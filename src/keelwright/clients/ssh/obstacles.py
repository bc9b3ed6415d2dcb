"""Explains why a login gives no root shell or no tunnels. Each message ends with its remedy."""

import re

from keelwright.clients.ssh.library import asyncssh
from keelwright.errors import Code, UnreachableError

_WANTS_PASSWORD = "a password is required|interactive authentication is required"
_CAUSES = {
    "password has expired|password change required|required to change your password|account or password is expired": (
        "the password of {user} has expired: log in by hand and change it"
    ),
    "must have a tty": "sudo demands a terminal: add `Defaults:{user} !requiretty` to sudoers",
    "not in the sudoers|not allowed to (execute|run sudo)|may not run sudo|afraid I can't do that": (
        "sudoers does not let {user} run every command as root: add `{user} ALL=(root) ALL`, or change ssh.user"
    ),
    _WANTS_PASSWORD: "sudo wants a password of {user}: set ssh.sudoPassword, or run this on a terminal",
    "env: .*sudo.*: No such file": "sudo is not installed: install it, or log in as root",
    "account is currently not available": "{user} has no login shell (nologin): give it one, or change ssh.user",
}


class ShellRefusedError(UnreachableError):
    """The login worked, and its command ended before it ran anything of ours."""

    default_code = Code.LOGIN

    def __init__(self, host: str, user: str, output: str, status: int) -> None:
        self.wants_password = bool(re.search(_WANTS_PASSWORD, output))
        known = (cause.format(user=user) for sign, cause in _CAUSES.items() if re.search(sign, output, re.IGNORECASE))
        words = last_lines(output) or f"exit status {status}"
        other = f"the login of {user} ends without a root shell ({words}): check its shell, sudo and any forced command"
        super().__init__(f"{host}: {next(known, other)}.")


def last_lines(output: str) -> str:
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    return "".join(filter(str.isprintable, " / ".join(lines[-3:])))[-300:]


def is_prohibition(error: Exception) -> bool:
    return isinstance(error, asyncssh.ChannelOpenError) and error.code == asyncssh.OPEN_ADMINISTRATIVELY_PROHIBITED


def forwarding_is_forbidden(by: str) -> str:
    return (
        f"{by} forbids TCP forwarding: set `AllowTcpForwarding local` for this user, "
        "and check DisableForwarding, PermitOpen and the key's options"
    )
