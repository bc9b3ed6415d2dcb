"""A prefix in an S3 bucket, as a folder of backups."""

import asyncio
import base64
import hashlib
import shlex
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Any

from botocore import exceptions
from botocore.exceptions import BotoCoreError, ClientError

from keelwright.backup.folders import Location, not_found, sha256_of
from keelwright.backup.s3_client import connect
from keelwright.backup.streams import Stream
from keelwright.clients.log import tolerating
from keelwright.errors import Code, KeelwrightError
from keelwright.model.reports.events import Emit, Note, ignore
from keelwright.model.spec.backup import S3
from keelwright.model.state.backups import ABANDONED_AFTER, BackupName

# All parts have one size, as Cloudflare R2 requires. S3 takes 10,000 of them, which is 156 GiB.
_PART_BYTES = 16 << 20
_RANGE_BYTES = 5 << 20
# botocore repeats a request, but not the reading of its answer.
_BROKEN_OFF = (exceptions.ResponseStreamingError, exceptions.IncompleteReadError, exceptions.ReadTimeoutError)
_READ_ATTEMPTS = 4


class S3Folder:
    # An object appears only when it is whole. A rename would be a copy, which is locked and billed again, up to 5 GB.
    draft_suffix = ""

    def __init__(self, location: Location, settings: S3 | None, trust: str = "", emit: Emit = ignore) -> None:
        self.location, self._settings, self._emit = location, settings, emit
        self._prefix = "".join(f"{part}/" for part in location.path.parts[1:])
        try:
            self._connection = connect(location, settings, trust)
        except (BotoCoreError, ValueError) as error:
            raise KeelwrightError(
                f"Cannot use {location}: {_cause(error)}.", "Check the endpoint and the region.", code=Code.S3
            ) from None
        self._client = self._connection.client
        # As the last listing reported it.
        self._region: str | None = None

    async def sizes(self) -> dict[str, int]:
        with self._naming("list"):
            pages = await asyncio.to_thread(self._pages, "list_objects_v2", self._prefix, Delimiter="/")
        self._region = pages[-1]["ResponseMetadata"]["HTTPHeaders"].get("x-amz-bucket-region")
        entries = (entry for page in pages for entry in page.get("Contents", ()))
        return {entry["Key"].removeprefix(self._prefix): entry["Size"] for entry in entries}

    async def read(self, name: str) -> Stream:
        """A request for each range, so that a slow reader keeps no connection waiting."""
        start, size = 0, 1
        with self._naming(f"read {name} in"):
            while start < size:
                try:
                    content, size = await asyncio.to_thread(self._range, name, start)
                except ClientError as error:
                    # An empty object has no first byte.
                    if _code(error) == "InvalidRange":
                        return
                    raise await self._explained(error, name) from None
                if not content:
                    return
                start += len(content)
                yield content

    async def write(self, name: str, chunks: Stream) -> None:
        """Nothing appears under the name unless `chunks` ends well."""
        key_id = self._settings and self._settings.kms_key_id
        encryption = {"ServerSideEncryption": "aws:kms", "SSEKMSKeyId": key_id} if key_id else {}
        upload = _Upload(self._client, self._object(name), encryption)
        # One thread, so that an abort comes after the request that a cancelled task has left under way.
        with self._naming("write to"), ThreadPoolExecutor(1) as thread:
            part = bytearray()
            sending: Future[None] | None = None
            try:
                async for chunk in chunks:
                    part += chunk
                    while len(part) > _PART_BYTES:
                        if sending:
                            await asyncio.wrap_future(sending)
                        rest = part[_PART_BYTES:]
                        del part[_PART_BYTES:]
                        sending, part = thread.submit(upload.add, part), rest
                if sending:
                    await asyncio.wrap_future(sending)
                await asyncio.wrap_future(thread.submit(upload.complete, part))
            finally:
                await asyncio.shield(asyncio.wrap_future(thread.submit(upload.abort_if_open)))

    async def sha256(self, name: str) -> str:
        return await sha256_of(self.read(name))

    async def finalize(self, name: BackupName) -> None:
        if self._settings and self._region not in (None, self._settings.region):
            where = f"{self.location.place} is in the region {self._region}, where the nodes may not find it"
            self._emit(Note(f"warning: {where}. Set `region: {self._region}` under `backup.s3`."))
        # Not every policy allows it, and a lifecycle rule does the same.
        with suppress(BotoCoreError, ClientError):
            await asyncio.to_thread(self._abort_abandoned_uploads, name.series)

    async def delete(self, name: str) -> None:
        """Never a version, so that Object Lock has nothing to refuse."""
        with self._naming(f"delete {name} in"):
            try:
                await asyncio.to_thread(self._client.delete_object, **self._object(name))
            except ClientError as error:
                # Amazon's S3 does not mind a missing key, but Google's does.
                if _code(error) != "NoSuchKey":
                    raise

    def _object(self, name: str) -> dict[str, str]:
        return {"Bucket": self.location.place, "Key": self._prefix + name}

    def _pages(self, listing: str, prefix: str, **more: str) -> list[Any]:
        return list(self._client.get_paginator(listing).paginate(Bucket=self.location.place, Prefix=prefix, **more))

    def _range(self, name: str, start: int) -> tuple[bytes, int]:
        """The bytes from `start`, and the size of the whole object."""

        def once() -> tuple[bytes, int]:
            answer = self._client.get_object(**self._object(name), Range=f"bytes={start}-{start + _RANGE_BYTES - 1}")
            size = answer.get("ContentRange", "").rpartition("/")[2] or answer["ContentLength"]
            return answer["Body"].read(), int(size)

        for _ in range(_READ_ATTEMPTS - 1):
            with suppress(*_BROKEN_OFF):
                return once()
        return once()

    async def _explained(self, error: ClientError, name: str) -> Exception:
        code = _code(error)
        # S3 says that a key is missing only to those who may list the whole bucket.
        with tolerating(KeelwrightError):
            if code == "NoSuchKey" or (code == "AccessDenied" and name not in await self.sizes()):
                return not_found(self.location / name)
        if code != "InvalidObjectState":
            return error  # type: ignore[no-any-return]
        # Intelligent-Tiering refuses a number of days.
        request = "{}" if error.response["Error"].get("StorageClass") == "INTELLIGENT_TIERING" else "Days=7"
        words = ("--bucket", self.location.place, "--key", self._prefix + name, "--restore-request", request)
        return KeelwrightError(
            f"{self.location / name} is archived, and cannot be read until the store has brought it back.",
            f"Use a newer backup, or run `aws s3api restore-object {shlex.join(words)}`, which can take hours.",
            code=Code.S3,
        )

    def _abort_abandoned_uploads(self, series: str) -> None:
        for page in self._pages("list_multipart_uploads", f"{self._prefix}{series}-"):
            for upload in page.get("Uploads", ()):
                name, now = upload["Key"].removeprefix(self._prefix), datetime.now(UTC)
                if BackupName.parse(name) and now - upload.get("Initiated", now) > ABANDONED_AFTER:
                    self._client.abort_multipart_upload(**self._object(name), UploadId=upload["UploadId"])

    @contextmanager
    def _naming(self, activity: str) -> Iterator[None]:
        try:
            yield
        except (BotoCoreError, ClientError) as error:
            remedy = "Check the endpoint and the region, that the bucket exists, and what the access key may do."
            if isinstance(error, ClientError) and _code(error) == "AccessDenied":
                remedy = (
                    "Allow s3:ListBucket, s3:GetObject, s3:PutObject, s3:DeleteObject and s3:AbortMultipartUpload for "
                    "the prefix, and kms:GenerateDataKey and kms:Decrypt for the bucket's KMS key, if it has one."
                )
            raise KeelwrightError(
                f"Cannot {activity} {self.location} at {self._client.meta.endpoint_url}: {_cause(error)}.",
                remedy,
                code=Code.S3,
            ) from None


class _Upload:
    """One object, in one request if it has only one part."""

    def __init__(self, client: Any, target: dict[str, str], encryption: dict[str, str]) -> None:
        self._client, self._target, self._encryption = client, target, encryption
        self._id: str | None = None
        self._parts: list[dict[str, object]] = []

    def add(self, part: bytearray) -> None:
        self._id = self._id or self._client.create_multipart_upload(**self._target, **self._encryption)["UploadId"]
        number = len(self._parts) + 1
        answer = self._client.upload_part(**self._target, **_body(part), UploadId=self._id, PartNumber=number)
        self._parts.append({"PartNumber": number, "ETag": answer["ETag"]})

    def complete(self, last_part: bytearray) -> None:
        if not self._id:
            self._client.put_object(**self._target, **_body(last_part), **self._encryption)
            return
        self.add(last_part)
        self._client.complete_multipart_upload(
            **self._target, UploadId=self._id, MultipartUpload={"Parts": self._parts}
        )
        self._id = None

    def abort_if_open(self) -> None:
        # The error that led here matters more, and a later backup tries again.
        with suppress(BotoCoreError, ClientError):
            if self._id:
                self._client.abort_multipart_upload(**self._target, UploadId=self._id)


def _body(content: bytearray) -> dict[str, object]:
    digest = hashlib.md5(content, usedforsecurity=False).digest()
    return {"Body": content, "ContentMD5": base64.b64encode(digest).decode()}


def _code(error: ClientError) -> str:
    return str(error.response.get("Error", {}).get("Code", ""))


def _cause(error: Exception) -> str:
    """Only the code of a server's answer, since the rest can quote the access key's id."""
    if isinstance(error, ClientError):
        return _code(error) or f"HTTP {error.response['ResponseMetadata']['HTTPStatusCode']}"
    return str(error).partition("\n")[0].strip(". ")
