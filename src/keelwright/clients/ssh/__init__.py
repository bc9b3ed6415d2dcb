"""Root shells and tunnels on hosts, over SSH."""

from keelwright.clients.ssh.connection import Connection
from keelwright.clients.ssh.dial import Dialer
from keelwright.clients.ssh.sudo import AskPassword, SudoPasswords

__all__ = ["AskPassword", "Connection", "Dialer", "SudoPasswords"]
