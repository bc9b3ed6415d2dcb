"""The preflight facts of a host that is about to take a role."""

from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address
from typing import NamedTuple


class Listener(NamedTuple):
    address: IPv4Address | IPv6Address
    port: int
    # Empty if the host cannot say.
    binary: str = ""


class Route(NamedTuple):
    destination: IPv4Network
    interface: str
    has_gateway: bool


class Override(NamedTuple):
    """A drop-in that gives a unit another command, as that of kubeadm's package does."""

    unit: str
    path: str


class NetworkPath(NamedTuple):
    """A connection from one host to a port of another."""

    source: str
    target: str
    port: int


@dataclass(frozen=True)
class Inspection:
    """The defaults describe a host that passes every check."""

    # Why it could not be inspected.
    failure: str | None = None
    listeners: tuple[Listener, ...] = ()
    routes: tuple[Route, ...] = ()
    # The mean for a small write to the state disk. None: it was not measured.
    sync_seconds: float | None = None
    memory_bytes: int = 1 << 40
    is_slow_to_resolve_itself: bool = False
    has_swap: bool = False
    is_selinux_enforcing: bool = False
    read_only: tuple[str, ...] = ()
    no_exec: tuple[str, ...] = ()
    missing_modules: tuple[str, ...] = ()
    missing_controllers: tuple[str, ...] = ()
    # Kernel settings that have another value than pods need, and cannot be written.
    stuck_settings: tuple[str, ...] = ()
    firewalls: tuple[str, ...] = ()
    # Running units whose names Keelwright uses.
    active_units: frozenset[str] = frozenset()
    overrides: tuple[Override, ...] = ()
    cni_configs: tuple[str, ...] = ()
