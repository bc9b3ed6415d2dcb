"""The cluster file's section on how hosts are logged in to."""

from pydantic import Field

from keelwright.model import fields
from keelwright.model.section import Section


class Ssh(Section):
    host: fields.SshHost | None = Field(default=None, description="Where to connect, if not to the host's address.")
    port: fields.Port | None = Field(default=None, description="The port of the SSH server.")
    user: fields.SshUser | None = Field(
        default=None, description="The user to log in as: root, or one with sudo without a password."
    )
    identity_file: fields.AbsoluteLocalPath | None = Field(
        default=None, description="The private key's file, relative to the cluster file."
    )
    host_key: fields.HostKey | None = Field(
        default=None, description="The host's public key, as a line of OpenSSH's .pub format."
    )
