"""A root shell on a host, as the layers that do not know about SSH see it."""

import shlex
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from keelwright import hostscripts
from keelwright.model import paths


class Dialogue(Protocol):
    """A script that is running."""

    async def send(self, data: bytes) -> None: ...

    async def read_line(self) -> str:
        """The script's next line of output. Raises the script's error if it ends first."""

    async def read_bytes(self) -> bytes:
        """The next part of its output, or nothing once it has ended well. Raises the script's error."""

    async def finish(self) -> str:
        """End its input, and return the rest of its output."""


class Shell(Protocol):
    @property
    def name(self) -> str: ...

    async def run(self, script: str, activity: str, *, timeout: float = ...) -> str:
        """Run POSIX sh with `set -eu` as root. `activity` completes "could not ..." in an error."""

    def converse(
        self, script: str, activity: str, *, has_heartbeats: bool = False
    ) -> AbstractAsyncContextManager[Dialogue]:
        """With `has_heartbeats`, the caller keeps sending, and limits its own waits for an answer."""

    def close(self) -> None: ...


PUT_FUNCTIONS = hostscripts.call("observe/put.sh", DRAFTS_LOCK=f"{paths.RUN}/drafts")


def put_script(path: str, content: str, mode: int = 0o600) -> str:
    return f"{PUT_FUNCTIONS}draft {path} {mode:o} {shlex.quote(content)}\npublish {path}\n"
