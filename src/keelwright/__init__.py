"""Build highly available Kubernetes clusters over SSH, and change them while they run."""

from typing import TYPE_CHECKING

from keelwright.errors import ClusterFileError, InputError, KeelwrightError, PausedError, RefusedError, UnreachableError

if TYPE_CHECKING:
    from keelwright.cluster.facade import Cluster

__all__ = [
    "Cluster",
    "ClusterFileError",
    "InputError",
    "KeelwrightError",
    "PausedError",
    "RefusedError",
    "UnreachableError",
]


def __getattr__(name: str) -> object:
    """`Cluster` brings SSH and X.509 with it, which `keelwright --help` should not wait for."""
    if name != "Cluster":
        raise AttributeError(f"module 'keelwright' has no attribute {name!r}")
    from keelwright.cluster.facade import Cluster

    return Cluster
