"""`etcd export`: the keys under a prefix, at one revision, into a file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import stamina

from keelwright.clients.etcd.client import COMPACTED, EtcdClient, EtcdError
from keelwright.clients.etcd.key_file import KeyFileWriter, LeaseRecord
from keelwright.clients.etcd.keyspace import as_folder, leases_of, shown
from keelwright.clients.etcd.reading import contents, current_revision, living
from keelwright.clients.etcd.tasks import read_ahead
from keelwright.errors import Code, InputError, KeelwrightError
from keelwright.files import open_atomically
from keelwright.model.reports.events import Emit, Note, activity
from keelwright.model.reports.results import Tally

_ATTEMPTS = 3


async def export_keys(client: EtcdClient, prefix: bytes, file: Path, emit: Emit) -> Tally:
    prefix = as_folder(prefix)
    with _replacing(file) as out, activity(emit, f"Export {shown(prefix)}"):
        try:
            async for attempt in stamina.retry_context(_is_compaction, attempts=_ATTEMPTS, timeout=None):
                if attempt.num > 1:
                    emit(Note("etcd compacted the revision that was being read, so the export starts over."))
                    out.seek(0)
                    out.truncate()
                with attempt:
                    tally = await _export_once(client, prefix, out)
        except EtcdError as error:
            if not _is_compaction(error):
                raise
            raise KeelwrightError(
                f"{client.host}: etcd compacted the revision that was being read, {_ATTEMPTS} times in a row.",
                "Export narrower prefixes, or raise the API servers' --etcd-compaction-interval.",
                code=Code.COMPACTED,
            ) from error
    return tally


def _is_compaction(error: BaseException) -> bool:
    return isinstance(error, EtcdError) and COMPACTED in error.output


async def _export_once(client: EtcdClient, prefix: bytes, out: BinaryIO) -> Tally:
    revision = await current_revision(client)
    writer = KeyFileWriter(out, prefix, revision)
    asked: set[int] = set()
    kept = {0}
    async with read_ahead(contents(client, prefix, revision)) as pages:
        async for page in pages:
            new = leases_of(page.entries) - asked
            asked |= new
            for lease, seconds in sorted((await living(client, new)).items()):
                writer.add_lease(LeaseRecord(lease, seconds))
                kept.add(lease)
            for entry in page.entries:
                if entry.lease in kept:
                    writer.add_key(entry)
    return writer.end()


@contextmanager
def _replacing(file: Path) -> Iterator[BinaryIO]:
    """The keys include Secrets, so the file has mode 0600 from its first byte."""
    remedy = "Name a file in a folder that you can write to."
    out = None
    try:
        if file.exists() and not file.is_file():
            raise InputError(f"{file}: it is not a regular file.", remedy)
        with open_atomically(Path(os.path.realpath(file))) as out:
            yield out
    except OSError as error:
        if out is None:
            raise InputError(f"{file}: it cannot be written: {error.strerror}.", remedy) from error
        raise KeelwrightError(f"{file}: writing it failed: {error.strerror}.", "Export to another disk.") from error
