"""Ways to open a byte stream to the API."""

import asyncio
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from keelwright.model.dual_stack import is_v6

Address = tuple[str, int]
# How long to wait for one address before the next is dialled too. It is Go's delay between address families.
FALLBACK_SECONDS = 0.3


@dataclass(frozen=True)
class Line:
    """A connected socket, and the name that the certificate at its far end must carry."""

    socket: socket.socket
    server_name: str


class Route(Protocol):
    @property
    def name(self) -> str: ...

    async def dial(self) -> Line:
        """Raises OSError."""

    async def trouble(self, *, probe: bool) -> str | None:
        """Why the route itself is gone for good, whatever the API does. With `probe`, finding out may take time."""


class DirectRoute:
    """Straight from this machine, to whichever address takes the connection."""

    def __init__(self, name: str, addresses: Sequence[Address]) -> None:
        self.name = name
        self._addresses = list(addresses)

    async def dial(self) -> Line:
        waiting = list(self._addresses)
        dialling: dict[asyncio.Task[socket.socket], Address] = {}
        try:
            while True:
                if waiting:
                    address = waiting.pop(0)
                    dialling[asyncio.create_task(connect(address))] = address
                timeout = FALLBACK_SECONDS if waiting else None
                done, _ = await asyncio.wait(dialling, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
                for task in done:
                    address = dialling.pop(task)
                    if not task.exception() or not (waiting or dialling):
                        line = Line(task.result(), address[0])
                        self._addresses.sort(key=address.__ne__)
                        return line
        finally:
            for task in dialling:
                if not task.cancel() and not task.exception():
                    task.result().close()

    async def trouble(self, *, probe: bool) -> str | None:
        return None


async def connect(address: Address) -> socket.socket:
    # asyncio turns Nagle's algorithm off only on sockets that name their protocol.
    opened = socket.socket(
        socket.AF_INET6 if is_v6(address[0]) else socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP
    )
    try:
        opened.setblocking(False)
        await asyncio.get_running_loop().sock_connect(opened, address)
    except BaseException:
        opened.close()
        raise
    return opened
