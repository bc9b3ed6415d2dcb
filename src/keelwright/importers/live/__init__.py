"""A cluster file, and the keys for a takeover, from what a running kubeadm cluster has on its hosts."""

from keelwright.importers.live.description import Description, describe
from keelwright.importers.live.keys import inheritance_of
from keelwright.importers.live.manifests import pods_of

__all__ = ["Description", "describe", "inheritance_of", "pods_of"]
