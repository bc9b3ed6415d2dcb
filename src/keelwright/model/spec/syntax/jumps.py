"""Jump hosts as OpenSSH writes them, in the manner of `field_syntax`."""

import re
from contextlib import suppress
from ipaddress import IPv6Address

from keelwright.model.spec.syntax import values
from keelwright.model.spec.syntax.scalars import FieldError, matching, text

LONGEST_CHAIN = 8

_HOP = re.compile(
    r"(?:ssh://)?(?:(?P<user>[^\s:/]+)@)?(?:\[(?P<bracketed>[^\s\]]+)\]|(?P<host>[^\s:@/\[]+))(?::(?P<port>[0-9]{1,5}))?"
)


def chain(written: object) -> object:
    """A list, whichever way it was written."""
    hops = [written] if isinstance(written, dict) else written
    if isinstance(written, str):
        hops = [] if written.lower() == "none" else [each.strip() for each in written.split(",")]
    if isinstance(hops, list | tuple) and len(hops) > LONGEST_CHAIN:
        raise FieldError(f"The chain has more than {LONGEST_CHAIN} jump hosts.", "List only those on the way.")
    return hops


def hop(written: str) -> dict[str, str]:
    if not (found := _HOP.fullmatch(written)):
        raise FieldError("This is not a jump host.", "Write [user@]host[:port], with an IPv6 address in [brackets].")
    parts = {"user": found["user"], "host": found["host"] or found["bracketed"], "port": found["port"]}
    return {name: part for name, part in parts.items() if part}


def host(value: object) -> str:
    with suppress(ValueError):
        if "%" not in text(value):
            return str(IPv6Address(text(value)))
    remedy = "Give an address, a name or an alias from ~/.ssh/config. The user and the port have own fields."
    return matching(value, values.SSH_HOST, "This is not a host for SSH.", remedy)
