"""A prefix in an S3 bucket, as a folder of backups."""

import asyncio
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import obstore
from obstore.exceptions import BaseError
from obstore.store import S3Store

from keelwright.backup.folders import Location, not_found, sha256_of
from keelwright.backup.streams import Stream
from keelwright.errors import Code, InputError, KeelwrightError
from keelwright.model.spec.backup import S3

if TYPE_CHECKING:
    from obstore.store import ClientConfig, S3Config

_PART_BYTES, _PARTS_AT_ONCE = 5 << 20, 2
_READ_TIMEOUT = timedelta(minutes=2)


class S3Folder:
    """obstore is called in threads of ours: those of its asynchronous calls can abort the process as it exits."""

    def __init__(self, location: Location, settings: S3 | None, trust: str = "") -> None:
        config = _config(location, settings)
        self.location, self._endpoint = location, config["endpoint"]
        self._prefix = "".join(f"{part}/" for part in location.path.parts[1:])
        cas: ClientConfig = {"root_certificate": trust} if trust else {}
        with self._naming("use"), _without_aws_variables():
            self._store = S3Store(
                location.place,
                config=config,
                client_options={
                    **cas,
                    "allow_http": self._endpoint.startswith("http://"),
                    "read_timeout": _READ_TIMEOUT,
                    # The default of 30 s is too short for the copy that a rename is.
                    "timeout": timedelta(hours=1),
                },
                retry_config={"max_retries": 4, "retry_timeout": _READ_TIMEOUT},
            )

    async def sizes(self) -> dict[str, int]:
        with self._naming("list"):
            listing = await asyncio.to_thread(lambda: obstore.list_with_delimiter(self._store, self._prefix or None))
        return {entry["path"].rpartition("/")[2]: entry["size"] for entry in listing["objects"]}

    async def read(self, name: str) -> Stream:
        """A request for each part, so that a slow reader keeps no connection waiting."""
        path = self._prefix + name
        with self._naming(f"read {name} in"):
            try:
                size = (await asyncio.to_thread(obstore.head, self._store, path))["size"]
            except FileNotFoundError:
                raise not_found(self.location / name) from None
            for start in range(0, size, _PART_BYTES):
                end = min(start + _PART_BYTES, size)
                yield bytes(await asyncio.to_thread(obstore.get_range, self._store, path, start=start, end=end))

    async def write(self, name: str, chunks: Stream) -> None:
        with self._naming("write to"):
            writer = obstore.open_writer(
                self._store, self._prefix + name, buffer_size=_PART_BYTES, max_concurrency=_PARTS_AT_ONCE
            )
            try:
                async for chunk in chunks:
                    await asyncio.to_thread(writer.write, chunk)
            except KeelwrightError:
                # A whole object can be deleted, where the parts of an unfinished one would stay behind.
                with suppress(BaseError, OSError):
                    await asyncio.to_thread(writer.close)
                raise
            await asyncio.to_thread(writer.close)

    async def sha256(self, name: str) -> str:
        return await sha256_of(self.read(name))

    async def rename(self, old: str, new: str) -> None:
        with self._naming(f"rename {old} in"):
            await asyncio.to_thread(obstore.rename, self._store, self._prefix + old, self._prefix + new)

    async def delete(self, name: str) -> None:
        with self._naming(f"delete {name} in"), suppress(FileNotFoundError):
            await asyncio.to_thread(obstore.delete, self._store, self._prefix + name)

    @contextmanager
    def _naming(self, activity: str) -> Iterator[None]:
        try:
            yield
        except (BaseError, OSError, ValueError) as error:
            # The rest of the server's answer can quote the access key's id.
            code = re.search(r"<Code>(\w+)</Code>", str(error))
            cause = code[1] if code else str(error).partition("\n")[0].partition("<")[0].split(" - ")[-1].strip(".: ")
            raise KeelwrightError(
                f"Cannot {activity} {self.location} at {self._endpoint}: {cause}.",
                "Check the endpoint and the region, that the bucket exists, and what the access key may do.",
                code=Code.S3,
            ) from None


@contextmanager
def _without_aws_variables() -> Iterator[None]:
    """obstore always reads them, and some would override the endpoint or add another account's token."""
    hidden = {name: os.environ.pop(name) for name in list(os.environ) if name.upper().startswith("AWS_")}
    try:
        yield
    finally:
        os.environ.update(hidden)


def _config(location: Location, settings: S3 | None) -> "S3Config":
    """Always with an access key: without one, obstore would ask the cloud's metadata service."""
    token = None
    if settings:
        endpoint, region = settings.endpoint, settings.region
        key_id, secret = settings.access_key_id, settings.secret_access_key
    else:
        endpoint = os.environ.get("AWS_ENDPOINT_URL")
        region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or "us-east-1"
        key_id, secret = os.environ.get("AWS_ACCESS_KEY_ID", ""), os.environ.get("AWS_SECRET_ACCESS_KEY", "")
        token = os.environ.get("AWS_SESSION_TOKEN") or None
    if not (key_id and secret):
        raise InputError(
            f"There are no credentials for {location}.",
            "Give `backup.s3` in the cluster file, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.",
            code=Code.NO_CREDENTIALS,
        )
    # The library panics on what cannot stand in a URL or a header.
    if not all(re.fullmatch("[!-~]+", word) for word in (key_id, region, token or "-")):
        raise InputError(f"The access key or the region for {location} has a space or a line break.", "Remove it.")
    endpoint = (endpoint or f"https://s3.{region}.amazonaws.com").rstrip("/")
    if not _is_url(endpoint):
        raise InputError(f"The endpoint for {location} is not a URL.", "Write it like https://HOST:PORT.")
    config: S3Config = {"endpoint": endpoint, "region": region, "access_key_id": key_id, "secret_access_key": secret}
    if token:
        config["session_token"] = token
    return config


def _is_url(text: str) -> bool:
    try:
        return bool(re.fullmatch(r"https?://[-\w.:\[\]]+(/[-\w./]*)?", text, re.ASCII)) and urlsplit(text).port != 0
    except ValueError:
        return False
