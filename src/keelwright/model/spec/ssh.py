"""The cluster file's section on how hosts are logged in to."""

from typing import Annotated

from pydantic import BeforeValidator, Field, model_validator

from keelwright.model.spec import fields
from keelwright.model.spec.section import Section
from keelwright.model.spec.syntax import jumps


class Jump(Section):
    host: Annotated[str, BeforeValidator(jumps.host)] = Field(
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
        return jumps.hop(written) if isinstance(written, str) else written


_Jumps = Annotated[
    tuple[Jump, ...], BeforeValidator(jumps.chain, json_schema_input_type=str | Jump | tuple[str | Jump, ...])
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
        """Who logs in is no change of the file. A host's own user is still recorded, for when it has left the file."""
        return isinstance(other, Ssh) and self._way() == other._way()

    def __hash__(self) -> int:
        return hash(self._way())

    def _way(self) -> tuple[object, ...]:
        hops = None if self.jump is None else tuple((hop.host, hop.port, hop.host_key) for hop in self.jump)
        return self.host, self.port, self.host_key, hops
