"""Root shells and tunnels on hosts, over one SSH connection each."""

from keelwright.ssh.connection import Connection
from keelwright.ssh.dial import dial

__all__ = ["Connection", "dial"]
