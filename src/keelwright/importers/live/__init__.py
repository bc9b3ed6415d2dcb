"""Reads a running kubeadm cluster's files into a cluster file and the keys for a takeover."""

from keelwright.importers.live.description import Description, describe
from keelwright.importers.live.keys import inheritance_of
from keelwright.importers.live.manifests import pods_of

__all__ = ["Description", "describe", "inheritance_of", "pods_of"]
