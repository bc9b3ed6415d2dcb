"""The cluster file's `ssh`. Jump hosts may be written as in OpenSSH's ProxyJump."""

import re
from contextlib import suppress
from ipaddress import IPv6Address
from typing import Annotated

from pydantic import BeforeValidator, Field, model_validator

from keelwright.model.spec import fields
from keelwright.model.spec.section import Section
from keelwright.model.spec.syntax import values
from keelwright.model.spec.syntax.scalars import FieldError, text

LONGEST_CHAIN = 8

_HOP = re.compile(
    r"(?:ssh://)?(?:(?P<user>[^\s:/]+)@)?(?:\[(?P<bracketed>[^\s\]]+)\]|(?P<host>[^\s:@/\[]+))(?::(?P<port>[0-9]{1,5}))?"
)


def _chain(written: object) -> object:
    """A list, whichever way it was written."""
    hops = [written] if isinstance(written, dict) else written
    if isinstance(written, str):
        hops = [] if written.lower() == "none" else [each.strip() for each in written.split(",")]
    if isinstance(hops, list | tuple) and len(hops) > LONGEST_CHAIN:
        raise FieldError(f"The chain has more than {LONGEST_CHAIN} jump hosts.", "Shorten the chain.")
    return hops


def hop(written: str) -> dict[str, str]:
    if not (found := _HOP.fullmatch(written)):
        raise FieldError("This is not a jump host.", "Write [user@]host[:port], with an IPv6 address in [brackets].")
    parts = {"user": found["user"], "host": found["host"] or found["bracketed"], "port": found["port"]}
    return {name: part for name, part in parts.items() if part}


def _jump_host(value: object) -> str:
    with suppress(ValueError):
        if "%" not in text(value):
            return str(IPv6Address(text(value)))
    return values.ssh_host(value)


class Jump(Section):
    host: Annotated[str, BeforeValidator(_jump_host)] = Field(
        description="The jump host's address, name or alias in ~/.ssh/config."
    )
    port: fields.Port | None = Field(default=None, description="The port of its SSH server.")
    user: fields.SshUser | None = Field(default=None, exclude=True, description="The user to log in to it as.")
    identity_file: fields.AbsoluteLocalPath | None = Field(
        default=None, exclude=True, description="The private key for it, relative to the cluster file."
    )
    host_key: fields.HostKey | None = Field(
        default=None, description="Its public key, as a line of OpenSSH's .pub format."
    )

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, written: object) -> object:
        return hop(written) if isinstance(written, str) else written


_Jumps = Annotated[
    tuple[Jump, ...], BeforeValidator(_chain, json_schema_input_type=str | Jump | tuple[str | Jump, ...])
]


class Ssh(Section):
    host: fields.SshHost | None = Field(default=None, description="Where to connect, if not to the host's address.")
    port: fields.Port | None = Field(default=None, description="The port of the SSH server.")
    user: fields.SshUser | None = Field(default=None, description="The user to log in as: root, or one with sudo.")
    identity_file: fields.AbsoluteLocalPath | None = Field(
        default=None, description="The private key's file, relative to the cluster file."
    )
    host_key: fields.HostKey | None = Field(
        default=None, description="The host's public key, as a line of OpenSSH's .pub format."
    )
    jump: _Jumps | None = Field(
        default=None, description="A jump host, as [user@]host[:port] or a mapping; a list for a chain; or none."
    )
    sudo_password: fields.Secret | None = Field(
        default=None, exclude=True, repr=False, description="The user's password, if sudo asks for one."
    )

    def __eq__(self, other: object) -> bool:
        """Another user or key is not a change. A host's user is still recorded, to reach it once it leaves the file."""
        return isinstance(other, Ssh) and self._route() == other._route()

    def __hash__(self) -> int:
        return hash(self._route())

    def _route(self) -> tuple[object, ...]:
        hops = None if self.jump is None else tuple((each.host, each.port, each.host_key) for each in self.jump)
        return self.host, self.port, self.host_key, hops
