"""Root shells and tunnels on hosts, over SSH."""

from keelwright.ssh.connection import Connection
from keelwright.ssh.dial import Dialer
from keelwright.ssh.sudo import AskPassword, SudoPasswords

__all__ = ["AskPassword", "Connection", "Dialer", "SudoPasswords"]
