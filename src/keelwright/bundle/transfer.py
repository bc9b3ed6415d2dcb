"""Getting pieces of a file from a web server, however often it fails, and whether or not it knows ranges."""

import asyncio
import ssl
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import httpx2

from keelwright.errors import Code, UnreachableError

SECONDS_TO_CONNECT, SECONDS_OF_SILENCE = 10, 60
FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 20
WHOLE_FILE, A_RANGE, PAST_THE_END = 200, 206, 416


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
    """Of one request. `got` counts the bytes of the pieces, end to end, that were passed on."""

    got: int
    status: int | None
    failure: str = ""

    @property
    def is_at_the_end(self) -> bool:
        return self.status == PAST_THE_END or (self.status == WHOLE_FILE and not self.failure)

    @property
    def cause(self) -> str:
        if self.status in (None, WHOLE_FILE, A_RANGE):
            return self.failure.rstrip(".") or "the answer ended early"
        return f"the server answered {self.status}"


# Asks for the first piece. From a server that answers with the whole file, it takes all of them in that one pass.
Attempt = Callable[[Sequence[Piece]], Awaitable[Outcome]]


@dataclass(frozen=True)
class Route:
    url: str = field(repr=False)
    # In PEM, beside the system's.
    authorities: str = ""
    # For the hosts. The workstation goes by its environment.
    proxy: str | None = field(default=None, repr=False)
    no_proxy: tuple[str, ...] = ()


class NothingCameError(Exception):
    """The first request brought nothing, so another machine may as well try."""


class Patience:
    def __init__(self, place: str, seconds: float, note: Callable[[str], None]) -> None:
        self._place, self._seconds, self._note = place, seconds, note
        self.renew()

    def renew(self) -> None:
        self._deadline, self._pause = time.monotonic() + self._seconds, FIRST_PAUSE

    async def wait(self, cause: str) -> None:
        if (left := self._deadline - time.monotonic()) <= 0:
            raise UnreachableError(
                f"Nothing of the bundle {self._place} has come for {self._seconds:.0f} s: {cause}.",
                "Check the server and the URL, or raise `artifacts.deadline`.",
                code=Code.FETCH_FAILED,
            )
        self._note(f"Waiting for the bundle {self._place}: {cause}.")
        await asyncio.sleep(min(self._pause, left))
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)


async def persist(
    attempt: Attempt, pieces: Sequence[Piece], who: str, patience: Patience, *, yields: bool = False
) -> int:
    """`pieces` are in the file's order. Returns their size. With `yields`, raises NothingCameError rather than wait."""
    total = 0
    while True:
        outcome = await attempt(pieces)
        total += outcome.got
        pieces = _after(pieces, outcome.got)
        if not pieces or (pieces[0].size is None and outcome.is_at_the_end):
            return total
        cause = f"on {who}, {outcome.cause}"
        if yields and not total:
            raise NothingCameError(cause)
        if outcome.got:
            patience.renew()
        if outcome.failure or not outcome.got:
            await patience.wait(cause)


def _after(pieces: Sequence[Piece], got: int) -> list[Piece]:
    for position, (offset, size) in enumerate(pieces):
        if size is None or got < size:
            return [Piece(offset + got, size and size - got), *pieces[position + 1 :]]
        got -= size
    return []


def client_for(route: Route) -> httpx2.AsyncClient:
    trusted = ssl.create_default_context()
    trusted.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if route.authorities:
        trusted.load_verify_locations(cadata=route.authorities)
    timeout = httpx2.Timeout(SECONDS_OF_SILENCE, connect=SECONDS_TO_CONNECT)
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
            if (status := response.status_code) not in (WHOLE_FILE, A_RANGE):
                return Outcome(0, status)
            at, wanted = (pieces[0].offset, pieces[:1]) if status == A_RANGE else (0, pieces)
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
