"""Scratch folders, each guarded by a lock that the kernel drops when its holder dies."""

import asyncio
import fcntl
import shutil
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from keelwright.clients.tasks import in_thread

# A thread that blocks in flock() could not be cancelled.
_LOCK_POLL_SECONDS = 0.05


class ScratchFolders:
    def __init__(self, folder: Path) -> None:
        self._scratch = folder / "scratch"
        self._locks = folder / "locks"

    @asynccontextmanager
    async def exclusive(self, key: str, on_wait: Callable[[], None]) -> AsyncIterator[Path]:
        """An empty folder, once no other process holds `key`."""
        with self._open_lock(key) as lock:
            if not _try_lock(lock):
                on_wait()
                while not _try_lock(lock):
                    await asyncio.sleep(_LOCK_POLL_SECONDS)
            home = self._scratch / key
            try:
                home.mkdir(parents=True, exist_ok=True)
                # A new name each time: the processes of a run that was just killed may still be writing.
                yield Path(tempfile.mkdtemp(dir=home))
            finally:
                await in_thread(shutil.rmtree, home, ignore_errors=True)

    def sweep(self) -> None:
        """Remove what killed runs left. A read-only cache is still usable."""
        with suppress(OSError):
            for home in self._scratch.iterdir():
                with self._open_lock(home.name) as lock:
                    if _try_lock(lock):
                        shutil.rmtree(home, ignore_errors=True)

    def _open_lock(self, key: str) -> BinaryIO:
        # Lock files are never removed: two processes could then each lock a file of the same name.
        self._locks.mkdir(parents=True, exist_ok=True)
        return (self._locks / key).open("ab")


def _try_lock(lock: BinaryIO) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
