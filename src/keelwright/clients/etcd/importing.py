"""`etcd import`: an exported file into an empty prefix. It overwrites and deletes none of the keys there."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from keelwright.clients.etcd.client import EtcdClient
from keelwright.clients.etcd.comparing import MismatchError, absent_from, require_equal
from keelwright.clients.etcd.key_file import KeyFileReader, LeaseRecord
from keelwright.clients.etcd.keyspace import Entry, Span, after, as_folder, leases_of, shown
from keelwright.clients.etcd.reading import PAGE_BYTES, PAGE_KEYS, Page, current_revision, first_key, read_back
from keelwright.clients.etcd.tasks import for_each, read_ahead
from keelwright.clients.etcd.writing import Writer, is_marked, mark_as_ours, unmark
from keelwright.errors import Code, InputError, KeelwrightError, RefusedError
from keelwright.model.reports.events import Emit, Note, activity
from keelwright.model.reports.results import Tally

# Called with the prefix and what would go there, after every check and before the first write. It raises to decline.
Approve = Callable[[bytes, Tally], Awaitable[None]]


async def import_keys(
    client: EtcdClient, file: Path, emit: Emit, prefix: bytes | None = None, *, approve: Approve | None = None
) -> Tally:
    """`prefix` picks a part of the file. Keys keep their names: an encrypted value can be bound to its own."""
    with _opened(file) as content:
        with activity(emit, f"Check {file}"):
            export = _Export(content, file, prefix)
        owner = f"import of {export.checksum}"
        resuming = await _require_empty_or_unfinished(client, export, owner)
        if approve:
            await approve(export.prefix, export.tally)
        await mark_as_ours(client, export.prefix, owner)
        with activity(emit, f"Import {shown(export.prefix)}"):
            await _write(client, export, resuming)
        with activity(emit, "Read it back"):
            async with read_ahead(_paired_with_etcd(client, export)) as pairs:
                async for expected, found in pairs:
                    await require_equal(client, found, expected)
    if (revision := await current_revision(client)) < export.tally.revision:
        emit(Note(f"This etcd is at revision {revision}, below the export's. Restart the clients that knew the keys."))
    await unmark(client, export.prefix)
    return export.tally


class _Export:
    """The chosen part of a file that has been read to its end and found intact."""

    def __init__(self, content: BinaryIO, name: Path, prefix: bytes | None) -> None:
        self._content, self.name = content, name
        reader = KeyFileReader(content, name)
        asked = reader.prefix if prefix is None else as_folder(prefix)
        self.prefix = max(asked, reader.prefix, key=len)
        self.seconds_left: dict[int, int] = {}
        keys, size, leases = 0, 0, set()
        for record in reader.records():
            if isinstance(record, LeaseRecord):
                self.seconds_left[record.id] = record.seconds_left
            elif record.key.startswith(self.prefix):
                keys, size = keys + 1, size + record.size
                leases.add(record.lease)
        if not (self.prefix.startswith(asked) and self.prefix.startswith(reader.prefix)):
            raise InputError(
                f"{name}: it holds the keys under {shown(reader.prefix)}, and none under {shown(asked)}.",
                "Leave the prefix out, or name a part of the file's. An import does not rename keys.",
            )
        self.checksum = reader.checksum
        self.tally = Tally(keys, size, len(leases - {0}), reader.revision)

    def pages(self) -> Iterator[Page]:
        """Together their spans cover the prefix."""
        reader = KeyFileReader(self._content, self.name)
        start, end = Span.under(self.prefix)
        entries: list[Entry] = []
        size = 0
        for record in reader.records():
            if isinstance(record, Entry) and record.key.startswith(self.prefix):
                entries.append(record)
                size += record.size
                if len(entries) == PAGE_KEYS or size >= PAGE_BYTES:
                    yield Page(Span(start, after(record.key)), entries, reader.revision)
                    start, entries, size = after(record.key), [], 0
        if reader.checksum != self.checksum:
            raise KeelwrightError(f"{self.name}: it changed during the import.", "Delete the prefix, and start over.")
        yield Page(Span(start, end), entries, reader.revision)


def _opened(file: Path) -> BinaryIO:
    remedy = "Name a file that `keelwright etcd export` wrote."
    try:
        if file.exists() and not file.is_file():
            raise InputError(f"{file}: it is not a regular file, and an import reads it more than once.", remedy)
        return file.open("rb")
    except OSError as error:
        raise InputError(f"{file}: it cannot be read: {error.strerror}.", remedy) from error


async def _require_empty_or_unfinished(client: EtcdClient, export: _Export, owner: str) -> bool:
    """Returns whether an earlier import of this file has left keys."""
    key = await first_key(client, export.prefix)
    if key is None:
        return False
    if await is_marked(client, export.prefix, owner):
        try:
            async for expected, found in _paired_with_etcd(client, export):
                absent_from(client.host, found, expected)
        except MismatchError as mismatch:
            key = mismatch.key
        else:
            return True
    raise RefusedError(
        f"{client.host}: {shown(export.prefix)} is not empty: {shown(key)} is not from an unfinished import of "
        f"{export.name}. Nothing was changed.",
        "Import into an empty etcd, or delete the keys under that prefix if nothing needs them.",
        code=Code.NOT_EMPTY,
    )


async def _write(client: EtcdClient, export: _Export, resuming: bool) -> None:
    writer = Writer(client)
    granted: set[int] = set()
    for span, entries, _ in export.pages():
        if resuming:
            entries = absent_from(client.host, await read_back(client, span, len(entries)), entries)
        new = leases_of(entries) - granted
        granted |= new
        await for_each(new, lambda lease: writer.grant(lease, export.seconds_left[lease]))
        await writer.put(entries)


async def _paired_with_etcd(client: EtcdClient, export: _Export) -> AsyncIterator[tuple[list[Entry], list[Entry]]]:
    for span, entries, _ in export.pages():
        yield entries, await read_back(client, span, len(entries))
