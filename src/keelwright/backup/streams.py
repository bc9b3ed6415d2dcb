"""Libraries that read and write files, as stages of an asynchronous stream."""

import asyncio
import socket
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, suppress
from io import BufferedIOBase, BufferedReader, BufferedWriter

CHUNK = 1 << 18

Stream = AsyncGenerator[bytes, None]
# Reads its first argument and writes to its second.
Filter = Callable[[BufferedIOBase, BufferedIOBase], object]


async def filtered(chunks: Stream, work: Filter) -> Stream:
    """Pass `chunks` through `work`, which runs in a thread. A socket pair provides backpressure."""
    loop = asyncio.get_running_loop()
    ours, theirs = socket.socketpair()
    ours.setblocking(False)
    # Stages wait for each other, so in a shared pool they could take every thread and starve.
    with ours, theirs, ThreadPoolExecutor(1) as thread:
        working = loop.run_in_executor(thread, _work, work, theirs)
        feeding = asyncio.create_task(_feed(chunks, ours))
        try:
            while chunk := await loop.sock_recv(ours, CHUNK):
                yield chunk
            if feeding.done():
                # To the filter, a source that failed looks like one that was cut short.
                feeding.result()
            await asyncio.shield(working)
        finally:
            feeding.cancel()
            _shut(ours, socket.SHUT_RDWR)
            await asyncio.gather(feeding, working, return_exceptions=True)


async def prepended(first: bytes, rest: Stream) -> Stream:
    yield first
    async for chunk in rest:
        yield chunk


async def _feed(chunks: Stream, line: socket.socket) -> None:
    try:
        async with aclosing(chunks):
            async for chunk in chunks:
                try:
                    await asyncio.get_running_loop().sock_sendall(line, chunk)
                except BrokenPipeError:
                    return  # The filter has ended, and says why.
    finally:
        _shut(line, socket.SHUT_WR)


def _work(work: Filter, line: socket.socket) -> None:
    try:
        with (
            BufferedReader(line.makefile("rb", 0), CHUNK) as source,
            BufferedWriter(line.makefile("wb", 0), CHUNK) as sink,
        ):
            work(source, sink)
    finally:
        _shut(line, socket.SHUT_RDWR)


def _shut(line: socket.socket, how: int) -> None:
    # BSD refuses once the other end has done the same.
    with suppress(OSError):
        line.shutdown(how)
