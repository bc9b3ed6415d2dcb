"""etcd, through its JSON gateway: one member's calls, and copies of keys between clusters and files."""

from keelwright.clients.etcd.client import EtcdClient, EtcdError

__all__ = ["EtcdClient", "EtcdError"]
