"""Writing many keys, in transactions that etcd's limits allow."""

from binascii import a2b_base64
from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat

from keelwright.clients.etcd.client import OWN_PREFIX, EtcdClient, EtcdError, Json, encoded
from keelwright.clients.etcd.keyspace import Entry, as_folder, leases_of, shown
from keelwright.clients.etcd.reading import TRANSACTION_KEYS, current_revision, is_too_much, living
from keelwright.clients.etcd.tasks import for_each
from keelwright.errors import KeelwrightError

# Well under etcd's default for --max-request-bytes, 1.5 MiB.
_TRANSACTION_BYTES = 1 << 20
_FILLER = {"key": encoded(OWN_PREFIX + b"filler")}
_NO_LEASE = "requested lease not found"
_TIMEOUT = 30


class Writer:
    def __init__(self, client: EtcdClient) -> None:
        self._client = client
        # The revisions that this writer made, which tell its writes from anyone else's.
        self.revisions: set[int] = set()
        # The revision at which it last granted each lease.
        self.granted_at: dict[int, int] = {}
        self._newest = 0

    async def put(self, entries: Iterable[Entry]) -> list[int]:
        """Returns the revisions that it made. It leaves out the keys whose lease has ended, as etcd would drop them."""
        made: list[int] = []

        async def put_batch(batch: list[Entry]) -> None:
            if not batch:
                return
            try:
                made.append(await self._put_at_once(batch))
            except EtcdError as error:
                for part in await self._parts_to_retry(batch, error):
                    await put_batch(part)

        await for_each(_batches(entries), put_batch)
        return made

    async def delete(self, keys: Iterable[bytes]) -> None:
        async def delete_batch(batch: list[Entry]) -> None:
            request = {"success": [{"request_delete_range": {"key": encoded(entry.key)}} for entry in batch]}
            try:
                answer = await self._client.call("kv/txn", request, _TIMEOUT)
            except EtcdError as error:
                for part in await self._parts_to_retry(batch, error):
                    await delete_batch(part)
            else:
                if any("deleted" in each["response_delete_range"] for each in answer["responses"]):
                    self._remember(answer)

        await for_each(_batches(Entry(key, b"") for key in keys), delete_batch)

    async def grant(self, lease: int, seconds_left: int) -> bool:
        """False: it exists, and stays as it is."""
        # Rounded up, so that a copy never ends before its original.
        try:
            answer = await self._client.call("lease/grant", {"ID": str(lease), "TTL": seconds_left + 1}, _TIMEOUT)
        except EtcdError as error:
            if "lease already exists" not in error.output:
                raise
            return False
        self.granted_at[lease] = int(answer["header"]["revision"])
        return True

    async def revoke(self, lease: int, prefix: bytes) -> None:
        """Unless that would delete a key outside `prefix`."""
        keys = (await self._client.call("lease/timetolive", {"ID": str(lease), "keys": True})).get("keys", ())
        if not all(a2b_base64(key).startswith(prefix) for key in keys):
            return
        try:
            answer = await self._client.call("lease/revoke", {"ID": str(lease)}, _TIMEOUT)
        except EtcdError as error:
            if _NO_LEASE not in error.output:
                raise
        else:
            if keys:
                self._remember(answer)

    async def raise_revision_to(self, revision: int) -> None:
        """The only way to raise a running etcd's revision is one write for each step."""

        async def fill(route: str) -> None:
            self._remember(await self._client.call(route, _FILLER, _TIMEOUT))

        if self._newest < revision:
            self._newest = await current_revision(self._client)
        if self._newest < revision:
            await for_each(repeat("kv/put", revision - self._newest), fill)
            await fill("kv/deleterange")

    async def _put_at_once(self, batch: list[Entry]) -> int:
        puts = [{"key": encoded(each.key), "value": encoded(each.value), "lease": str(each.lease)} for each in batch]
        if len(puts) == 1:
            # A transaction adds a few bytes, which a value at the limit cannot spare.
            return self._remember(await self._client.call("kv/put", puts[0], _TIMEOUT))
        request = {"success": [{"request_put": put} for put in puts]}
        return self._remember(await self._client.call("kv/txn", request, _TIMEOUT))

    async def _parts_to_retry(self, batch: list[Entry], error: EtcdError) -> Sequence[list[Entry]]:
        if is_too_much(error) and len(batch) > 1:
            return batch[: len(batch) // 2], batch[len(batch) // 2 :]
        if is_too_much(error):
            raise KeelwrightError(
                f"{self._client.host}: {shown(batch[0].key)} has {batch[0].size} bytes, more than this etcd takes.",
                "Raise its --max-request-bytes.",
            ) from error
        if "database space exceeded" in error.output:
            error.remedy = "Raise its --quota-backend-bytes, or compact and defragment it; then disarm the alarm."
        elif _NO_LEASE in error.output:
            leases = leases_of(batch)
            if ended := leases - (await living(self._client, leases)).keys():
                return ([entry for entry in batch if entry.lease not in ended],)
        raise error

    def _remember(self, answer: Json) -> int:
        revision = int(answer["header"]["revision"])
        self.revisions.add(revision)
        self._newest = max(self._newest, revision)
        return revision


async def mark_as_ours(client: EtcdClient, prefix: bytes, owner: str) -> None:
    """Record that a copy for `owner` may replace the keys under the prefix, so that one cut short can be repeated."""
    await client.call("kv/put", {"key": _marker(prefix), "value": encoded(owner.encode())})


async def is_marked(client: EtcdClient, prefix: bytes, owner: str) -> bool:
    markers = (await client.call("kv/range", {"key": _marker(prefix)})).get("kvs", ())
    return any(marker.get("value") == encoded(owner.encode()) for marker in markers)


async def unmark(client: EtcdClient, prefix: bytes) -> None:
    await client.call("kv/deleterange", {"key": _marker(prefix)})


def _marker(prefix: bytes) -> str:
    return encoded(OWN_PREFIX + b"owner:" + as_folder(prefix))


def _batches(entries: Iterable[Entry]) -> Iterator[list[Entry]]:
    batch: list[Entry] = []
    size = 0
    for entry in entries:
        if batch and (len(batch) == TRANSACTION_KEYS or size + entry.size > _TRANSACTION_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(entry)
        size += entry.size
    if batch:
        yield batch
