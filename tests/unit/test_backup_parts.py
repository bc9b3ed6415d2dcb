"""The parts of backups that need no program: streams, locations, and a control-plane node's note."""

import asyncio
import shutil
import threading

import pytest

from keelwright.backup.folders import Location
from keelwright.backup.streams import CHUNK, filtered
from keelwright.errors import InputError, UnreachableError
from keelwright.model.state.backups import parse_last_backup


def test_a_stream_is_read_no_further_ahead_than_a_few_chunks_and_ends_with_its_reader():
    sent, closed, threads = [], [], threading.active_count()

    async def endless():
        try:
            while True:
                sent.append(CHUNK)
                yield bytes(CHUNK)
        finally:
            closed.append(True)

    async def read_some():
        stream, received = filtered(filtered(endless(), shutil.copyfileobj), shutil.copyfileobj), 0
        while received < 200 * CHUNK:
            received += len(await anext(stream))
            assert sum(sent) - received < 32 * CHUNK
        await stream.aclose()
        assert closed and threading.active_count() == threads

    asyncio.run(read_some())


def test_a_source_that_fails_is_not_taken_for_one_that_ended():
    async def cut_off():
        yield b"some"
        raise UnreachableError("the connection was lost")

    async def read_all():
        return [chunk async for chunk in filtered(cut_off(), shutil.copyfileobj)]

    with pytest.raises(UnreachableError):
        asyncio.run(read_all())


@pytest.mark.parametrize(
    ("written", "meant"),
    [("s3://bucket//a b/", "s3://bucket/a b"), ("host://cp1/var/%41?#", "host://cp1/var/%41?#"), ("/a/./b/", "/a/b")],
)
def test_a_location_is_taken_as_written(written, meant):
    assert str(Location.parse(written)) == meant


@pytest.mark.parametrize("written", ["", "a\nb", "a\0", "s3://", "host:///a", "https://a/b", "s3://bucket/../a"])
def test_what_is_no_location_is_bad_input(written):
    with pytest.raises(InputError):
        Location.parse(written)


@pytest.mark.parametrize(
    "text", ["", "[]", '{"format": 2}', '{"format": 1, "good": {"time": "2026-01-01T00:00:00", "location": "/a"}}']
)
def test_a_note_that_is_damaged_or_newer_is_as_good_as_none(text):
    assert parse_last_backup(text) is None
