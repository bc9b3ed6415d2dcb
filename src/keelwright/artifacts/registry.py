"""Pulling an image. Its tag is resolved once, and everything else is requested and verified by digest."""

import hashlib
import json
import re
from collections.abc import Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Annotated, TypeVar

import httpx2
from pydantic import BaseModel, Field, ValidationError

from keelwright.artifacts.download import download
from keelwright.artifacts.formats.oci import MANIFEST, PulledImage
from keelwright.artifacts.retries import RetryPolicy, TransientError
from keelwright.artifacts.sources.digests import Expected
from keelwright.artifacts.sources.servers import Route
from keelwright.artifacts.web import LARGEST_DOCUMENT, NotFoundError, Server, document_of, failure
from keelwright.errors import Code, KeelwrightError
from keelwright.model.catalog.image_names import ImageName

_ACCEPTED = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    MANIFEST,
    "application/vnd.docker.distribution.manifest.v2+json",
)
_DEEPEST_INDEX = 4
# The variants that every processor of the architecture runs.
_PLAIN_VARIANTS = ("", "v1", "v8")


class _Platform(BaseModel):
    os: str = ""
    architecture: str = ""
    variant: str = ""

    def __str__(self) -> str:
        return "/".join(filter(None, (self.os, self.architecture, self.variant))) or "no platform"


class _Descriptor(BaseModel):
    digest: Annotated[str, Field(pattern="^sha256:[0-9a-f]{64}$")]
    size: Annotated[int, Field(ge=0)]
    platform: _Platform | None = None

    @property
    def sha256(self) -> str:
        return self.digest.removeprefix("sha256:")


class _Manifest(BaseModel):
    """An image manifest, or an index of them."""

    media_type: str = Field(default=MANIFEST, alias="mediaType")
    manifests: list[_Descriptor] | None = None
    config: _Descriptor | None = None
    layers: list[_Descriptor] | None = None


Document = TypeVar("Document", _Manifest, _Platform)


async def pull(
    image: ImageName, expected: Expected | None, routes: Sequence[Route], arch: str, folder: Path, retries: RetryPolicy
) -> PulledImage:
    """The blobs stay in `folder`, where the next attempt finds them."""
    async with AsyncExitStack() as stack:
        repositories = [await stack.enter_async_context(_Repository(route, retries)) for route in routes]
        repository, content = await retries.run(lambda: _resolve(image, expected, repositories))
        if not (expected or image.is_pinned):
            retries.report(f"{image} is sha256:{hashlib.sha256(content).hexdigest()}")
        manifest = _parsed(_Manifest, content, image)
        for _ in range(_DEEPEST_INDEX):
            if manifest.manifests is None:
                break
            content = await repository.manifest(_choose(image, manifest.manifests, arch).digest)
            manifest = _parsed(_Manifest, content, image)
        if manifest.config is None or manifest.config.size > LARGEST_DOCUMENT:
            raise _no_image(image)
        config = await repository.blob(manifest.config, folder)
        platform = _parsed(_Platform, config.read_bytes(), image)
        if (platform.os, platform.architecture) != ("linux", arch):
            raise _not_for(image, arch, [platform])
        blobs = {layer.sha256: await repository.blob(layer, folder) for layer in manifest.layers or ()}
        return PulledImage(manifest.media_type, content, {manifest.config.sha256: config, **blobs})


async def _resolve(
    image: ImageName, expected: Expected | None, repositories: Sequence["_Repository"]
) -> tuple["_Repository", bytes]:
    errors = []
    for repository in repositories:
        try:
            return repository, await repository.try_top(image, expected)
        except KeelwrightError as error:
            errors.append(error)
    message = " ".join(error.message for error in errors)
    if waits := [error.retry_after for error in errors if isinstance(error, TransientError)]:
        raise TransientError(message, retry_after=max(waits))
    raise KeelwrightError(f"Cannot pull {image}. {message}", errors[0].remedy, code=errors[0].code)


class _Repository(Server):
    def __init__(self, route: Route, retries: RetryPolicy) -> None:
        super().__init__(route.access, retries)
        self._route = route
        # Credentials are sent only after the registry's challenge, since some registries reject any other scheme.
        self._authorization = {}

    async def manifest(self, digest: str) -> bytes:
        return await self.retries.run(lambda: self.try_manifest(digest))

    async def try_top(self, image: ImageName, expected: Expected | None) -> bytes:
        """The image's index, or its only manifest."""
        if expected is None:
            return await self.try_manifest(image.reference)
        try:
            return await self.try_manifest(f"sha256:{expected.sha256}", expected)
        except NotFoundError:
            # If the tag names another image, a digest mismatch is a more useful error than "not found".
            return await self.try_manifest(image.reference, expected)

    async def try_manifest(self, reference: str, expected: Expected | None = None) -> bytes:
        url = f"{self._route.url}/manifests/{reference}{self._route.query}"
        async with self.get(url, {"Accept": ", ".join(_ACCEPTED)}) as response:
            content = await document_of(url, response)
        promised = reference if ":" in reference else response.headers.get("Docker-Content-Digest", "")
        found = hashlib.sha256(content).hexdigest()
        if expected is None and promised.startswith("sha256:"):
            expected = Expected(promised.removeprefix("sha256:"), "its name" if ":" in reference else "the registry")
        if expected and expected.sha256 != found:
            raise expected.mismatch(url, found)
        return content

    async def blob(self, blob: _Descriptor, folder: Path) -> Path:
        url = f"{self._route.url}/blobs/{blob.digest}{self._route.query}"
        return await download(self, url, Expected(blob.sha256, "the image's manifest"), folder, blob.size)

    async def _authenticate(self, challenge: httpx2.Response) -> dict[str, str] | None:
        """Also called when a token has expired in the middle of a pull."""
        header = challenge.headers.get("WWW-Authenticate", "")
        if not (bearer := re.search(r"(?i)\bbearer\s(.*)", header)):
            return self.access.basic
        pairs = re.findall(r'(\w+)\s*=\s*(?:"([^"]*)"|([^\s,]+))', bearer[1])
        values = {name.lower(): quoted or bare for name, quoted, bare in reversed(pairs)}
        realm = httpx2.URL(values.get("realm", ""))
        if challenge.url.scheme == "https" and realm.scheme != "https":
            raise failure(f"{self._route.url} wants the login sent without TLS.", "Give it a realm with https://.")
        repository = challenge.url.path.partition("/v2/")[2].rsplit("/", 2)[0]
        asked = {"scope": values.get("scope", f"repository:{repository}:pull"), "service": values.get("service")}
        url = str(realm.copy_merge_params({name: value for name, value in asked.items() if value}))
        response = await self._send(url, self.access.basic)
        try:
            self._raise_for_status(url, response)
            return {"Authorization": f"Bearer {_token_in(await document_of(url, response), url)}"}
        finally:
            await response.aclose()


def _token_in(answer: bytes, url: str) -> str:
    try:
        document = json.loads(answer)
        token = document.get("token") or document["access_token"]
        if re.fullmatch("[!-~]+", token):
            return str(token)
    except (ValueError, LookupError, AttributeError, TypeError, RecursionError):
        pass
    raise failure(f"{url} answers with no token.", "Check the registry's token service.")


def _choose(image: ImageName, entries: Sequence[_Descriptor], arch: str) -> _Descriptor:
    def rank(entry: _Descriptor) -> int | None:
        if entry.platform is None:
            return 2
        if (entry.platform.os, entry.platform.architecture) != ("linux", arch):
            return None
        return 0 if entry.platform.variant in _PLAIN_VARIANTS else 1

    fitting = [(found, index) for index, entry in enumerate(entries) if (found := rank(entry)) is not None]
    if not fitting:
        raise _not_for(image, arch, [entry.platform for entry in entries if entry.platform])
    return entries[min(fitting)[1]]


def _parsed(kind: type[Document], content: bytes, image: ImageName) -> Document:
    try:
        return kind.model_validate_json(content)
    except ValidationError:
        raise _no_image(image) from None


def _no_image(image: ImageName) -> KeelwrightError:
    return failure(
        f"{image} is not an OCI or Docker schema 2 image with SHA-256 digests.",
        "Check the name, and that the URL is a registry's.",
    )


def _not_for(image: ImageName, arch: str, platforms: Sequence[_Platform]) -> KeelwrightError:
    # An index lists its attestations as unknown/unknown.
    offered = ", ".join(sorted({str(each) for each in platforms if each.os != "unknown"})) or "no platform"
    return KeelwrightError(
        f"{image} is not built for linux/{arch}, but for {offered}.",
        "Choose another image. Copy one into a mirror with all its platforms.",
        code=Code.NO_SUCH_ARCHITECTURE,
    )
