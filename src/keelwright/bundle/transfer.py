"""Fetching byte ranges of a file, with retries, from a web server that may not support ranges."""

import ssl
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import httpx2

from keelwright.artifacts.retries import RetryPolicy, TransientError

CONNECT_TIMEOUT, READ_TIMEOUT = 10, 60
WHOLE_FILE, PARTIAL_CONTENT, RANGE_NOT_SATISFIABLE = 200, 206, 416


class Piece(NamedTuple):
    offset: int
    # None: up to the end.
    size: int | None

    @property
    def range(self) -> str | None:
        if self.size is None:
            return f"{self.offset}-" if self.offset else None
        return f"{self.offset}-{self.offset + self.size - 1}"


class Outcome(NamedTuple):
    """The outcome of one request. `got` counts the bytes of the wanted pieces that were received."""

    got: int
    status: int | None
    failure: str = ""

    @property
    def is_at_the_end(self) -> bool:
        return self.status == RANGE_NOT_SATISFIABLE or (self.status == WHOLE_FILE and not self.failure)

    @property
    def cause(self) -> str:
        if self.status in (None, WHOLE_FILE, PARTIAL_CONTENT):
            return self.failure.rstrip(".") or "the answer ended early"
        return f"the server answered {self.status}"


# Requests the first piece. If the server sends the whole file, it takes all pieces from that response.
Attempt = Callable[[Sequence[Piece]], Awaitable[Outcome]]


@dataclass(frozen=True)
class Route:
    url: str = field(repr=False)
    # In PEM, trusted in addition to the system's CAs.
    cas: str = ""
    # For the hosts. The workstation uses its proxy variables.
    proxy: str | None = field(default=None, repr=False)
    no_proxy: tuple[str, ...] = ()


class NoDataError(Exception):
    """The first request returned no data, so another machine may try."""


def unreadable(place: str, cause: str) -> TransientError:
    return TransientError(f"Cannot read the bundle {place}: {cause}.", "Check the server and the URL.")


async def fetch_pieces(
    attempt: Attempt, pieces: Sequence[Piece], place: str, who: str, retries: RetryPolicy, *, fail_fast: bool = False
) -> int:
    """Fetch `pieces`, which are in the file's order, and return their size. `fail_fast` allows a NoDataError."""
    total = 0

    async def fetch_rest() -> int:
        nonlocal total, pieces
        while True:
            outcome = await attempt(pieces)
            total += outcome.got
            pieces = _after(pieces, outcome.got)
            if not pieces or (pieces[0].size is None and outcome.is_at_the_end):
                return total
            cause = f"on {who}, {outcome.cause}"
            if fail_fast and not total:
                raise NoDataError(cause)
            if outcome.failure or not outcome.got:
                raise unreadable(place, cause)

    return await retries.run(fetch_rest, lambda: total)


def _after(pieces: Sequence[Piece], got: int) -> list[Piece]:
    for position, (offset, size) in enumerate(pieces):
        if size is None or got < size:
            return [Piece(offset + got, size and size - got), *pieces[position + 1 :]]
        got -= size
    return []


def client_for(route: Route) -> httpx2.AsyncClient:
    trusted = ssl.create_default_context()
    trusted.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if route.cas:
        trusted.load_verify_locations(cadata=route.cas)
    timeout = httpx2.Timeout(READ_TIMEOUT, connect=CONNECT_TIMEOUT)
    return httpx2.AsyncClient(
        verify=trusted, timeout=timeout, follow_redirects=True, headers={"Accept-Encoding": "identity"}
    )


async def request(
    client: httpx2.AsyncClient, url: str, sink: Callable[[bytes], object], pieces: Sequence[Piece]
) -> Outcome:
    """The workstation's `Attempt`."""
    got, status = 0, None
    headers = {"Range": f"bytes={pieces[0].range}"} if pieces[0].range else {}
    try:
        async with client.stream("GET", url, headers=headers) as response:
            if (status := response.status_code) not in (WHOLE_FILE, PARTIAL_CONTENT):
                return Outcome(0, status)
            at, wanted = (pieces[0].offset, pieces[:1]) if status == PARTIAL_CONTENT else (0, pieces)
            async for chunk in response.aiter_raw():
                for offset, size in wanted:
                    if part := chunk[max(0, offset - at) : None if size is None else max(0, offset + size - at)]:
                        sink(part)
                        got += len(part)
                at += len(chunk)
                if status == WHOLE_FILE and not _after(wanted, got):
                    break
    except (httpx2.HTTPError, httpx2.InvalidURL, OSError) as error:
        return Outcome(got, status, f"{type(error).__name__} {error}".strip())
    return Outcome(got, status)
