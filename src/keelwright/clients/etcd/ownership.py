"""The marker that says whose the keys under a prefix are, so that a copy that was cut short can be repeated."""

from keelwright.clients.etcd.client import OWN_PREFIX, EtcdClient, encoded
from keelwright.clients.etcd.keyspace import as_folder


async def mark_as_ours(store: EtcdClient, prefix: bytes, owner: str) -> None:
    """From now on, a copy for `owner` may replace the keys under the prefix."""
    await store.call("kv/put", {"key": _marker(prefix), "value": encoded(owner.encode())})


async def is_marked(store: EtcdClient, prefix: bytes, owner: str) -> bool:
    markers = (await store.call("kv/range", {"key": _marker(prefix)})).get("kvs", ())
    return any(marker.get("value") == encoded(owner.encode()) for marker in markers)


async def unmark(store: EtcdClient, prefix: bytes) -> None:
    await store.call("kv/deleterange", {"key": _marker(prefix)})


def _marker(prefix: bytes) -> str:
    return encoded(OWN_PREFIX + b"owner:" + as_folder(prefix))
