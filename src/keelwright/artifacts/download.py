"""Resumable downloads. Received bytes survive a broken connection and a killed run."""

import re
import time
from pathlib import Path

import httpx2

from keelwright.artifacts.retries import TransientError
from keelwright.artifacts.sources.digests import Expected
from keelwright.artifacts.web import Server, failure
from keelwright.clients.tasks import in_thread
from keelwright.files import sha256_of

# The limit for a file of unknown size, so that a server cannot fill the disk.
_LARGEST_RELEASE = 2 << 30


async def download(server: Server, url: str, expected: Expected, folder: Path, size: int | None = None) -> Path:
    """Returns a file in `folder` that has this digest. Nobody else may use `folder` meanwhile."""
    sha256 = expected.sha256
    folder.mkdir(parents=True, exist_ok=True)
    transfer = _Transfer(server, url, folder / sha256, size)
    if transfer.received() and await in_thread(sha256_of, transfer.file) == sha256:
        return transfer.file
    # Twice, since the first download may have resumed a damaged partial file.
    for _ in range(2):
        await server.retries.run(transfer.attempt, transfer.received)
        if (found := await in_thread(sha256_of, transfer.file)) == sha256:
            return transfer.file
        transfer.discard()
    raise expected.mismatch(url, found)


class _Transfer:
    def __init__(self, server: Server, url: str, file: Path, size: int | None) -> None:
        self._server, self._url, self.file, self._size = server, url, file, size
        self._validator = file.with_suffix(".validator")

    def received(self) -> int:
        return self.file.stat().st_size if self.file.exists() else 0

    def discard(self) -> None:
        self.file.unlink(missing_ok=True)
        self._validator.unlink(missing_ok=True)

    async def attempt(self) -> None:
        start = self.received()
        async with self._server.get(self._url, self._range_headers(start)) as response:
            if response.status_code == 200:
                # The server does not support ranges, or the file has changed.
                start = 0
                self.discard()
                self._validator.write_text(_validator_of(response))
            elif not response.headers.get("Content-Range", "").startswith(f"bytes {start}-"):
                self.discard()
                raise TransientError(f"{self._url} does not resume at byte {start}.")
            await self._receive(response, start)

    def _range_headers(self, start: int) -> dict[str, str]:
        if not start:
            return {}
        saved = self._validator.read_text(errors="replace") if self._validator.exists() else ""
        # Without a validator the digest alone decides whether the two parts belong together.
        return {"Range": f"bytes={start}-"} | ({"If-Range": saved} if _is_header(saved) else {})

    async def _receive(self, response: httpx2.Response, received: int) -> None:
        retries, total = self._server.retries, self._size or _total_of(response)
        reported = time.monotonic()
        with self.file.open("ab") as out:
            async for chunk in response.aiter_raw():
                received += len(chunk)
                if received > (self._size or _LARGEST_RELEASE):
                    self.discard()
                    raise failure(f"{self._url} is larger than it should be.", "The server has a wrong copy.")
                out.write(chunk)
                if time.monotonic() - reported >= retries.report_interval:
                    reported, whole = time.monotonic(), f" of {total / 1e6:.1f}" if total else ""
                    retries.report(f"Downloading {self._url}: {received / 1e6:.1f}{whole} MB")
        if total and received < total:
            raise TransientError(f"{self._url} ended after {received} of {total} bytes.")


def _validator_of(response: httpx2.Response) -> str:
    """If-Range takes no weak tag."""
    candidates = (response.headers.get(name, "") for name in ("ETag", "Last-Modified"))
    return next((each for each in candidates if _is_header(each) and not each.startswith("W/")), "")


def _is_header(text: str) -> bool:
    return bool(re.fullmatch("[!-~]([ -~]*[!-~])?", text))


def _total_of(response: httpx2.Response) -> int | None:
    header = response.headers.get("Content-Length" if response.status_code == 200 else "Content-Range", "")
    found = re.search("(?:^|/)([0-9]{1,15})$", header)
    return int(found[1]) if found else None
