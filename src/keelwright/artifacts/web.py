"""HTTP requests to one server: TLS, credentials, redirects, and which failures are worth a retry."""

import base64
import re
import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Self

import httpx2

from keelwright.artifacts.retries import RetryPolicy, TransientError
from keelwright.clients.tls import tls_context
from keelwright.errors import Code, KeelwrightError

# Registries refuse a larger manifest, and lists of checksums are far smaller.
LARGEST_DOCUMENT = 4 << 20

_MOST_REDIRECTS = 10
_LONGEST_RETRY_AFTER = 600
_TRANSIENT_STATUSES = (408, 425, 429, 500, 502, 503, 504, *range(520, 525))
_USABLE_STATUSES = (200, 206, 416)


@dataclass(frozen=True)
class Access:
    """A server's TLS material, as PEM text, and its login. The CAs are trusted in addition to the system's."""

    cas: str = ""
    login: tuple[str, str] | None = field(default=None, repr=False)
    cert: str | None = None
    key: str | None = field(default=None, repr=False)

    @property
    def basic(self) -> dict[str, str]:
        if not self.login:
            return {}
        return {"Authorization": f"Basic {base64.b64encode(':'.join(self.login).encode()).decode()}"}


class NotFoundError(KeelwrightError):
    default_code = Code.FETCH_FAILED


def failure(message: str, remedy: str = "") -> KeelwrightError:
    return KeelwrightError(message, remedy, code=Code.FETCH_FAILED)


class Server:
    """Follows the workstation's proxy variables. Messages name the URL asked for: a redirect's may hold a signature."""

    def __init__(self, access: Access, retries: RetryPolicy) -> None:
        self.access, self.retries = access, retries
        self._authorization = access.basic

    async def __aenter__(self) -> Self:
        verify: ssl.SSLContext | bool = True
        if self.access.cas or self.access.cert:
            verify = tls_context(self.access.cas, self.access.cert, self.access.key)
            verify.load_default_certs()
        timeout = min(self.retries.read_timeout, self.retries.deadline)
        # The digest is that of the file as it is stored, and a range counts the same bytes.
        headers = {"Accept-Encoding": "identity", "User-Agent": "keelwright"}
        try:
            self._client = httpx2.AsyncClient(verify=verify, timeout=timeout, headers=headers)
        except (ImportError, ValueError, httpx2.InvalidURL):
            # The library's message may quote the proxy's password.
            remedy = "Write http://HOST:PORT into HTTPS_PROXY, HTTP_PROXY and ALL_PROXY, and check NO_PROXY."
            raise failure("The workstation's proxy variables cannot be used.", remedy) from None
        except OSError as error:
            remedy = "Check SSL_CERT_FILE and SSL_CERT_DIR."
            raise failure(f"The workstation's CA certificates cannot be read: {error.strerror}.", remedy) from None
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._client.aclose()

    @asynccontextmanager
    async def get(self, url: str, headers: Mapping[str, str] | None = None) -> AsyncIterator[httpx2.Response]:
        """One attempt, with the body still to be read. Raises `TransientError` if another may succeed."""
        try:
            response = await self._send(url, {**(headers or {}), **self._authorization})
            # The target of a redirect never gets the credentials.
            if response.status_code == 401 and response.url.netloc == httpx2.URL(url).netloc:
                await response.aclose()
                if answer := await self._authenticate(response):
                    self._authorization = answer
                    response = await self._send(url, {**(headers or {}), **answer})
            try:
                self._raise_for_status(url, response)
                yield response
            finally:
                await response.aclose()
        except (httpx2.RequestError, httpx2.InvalidURL, ssl.SSLError) as error:
            raise _translated(url, error) from None
        except ExceptionGroup as errors:
            # The library leaves it to the socket to refuse a port above 65535.
            if errors.subgroup(OverflowError):
                raise _no_url(url) from None
            raise

    async def read(self, url: str) -> bytes:
        async def attempt() -> bytes:
            async with self.get(url) as response:
                return await document_of(url, response)

        return await self.retries.run(attempt)

    async def _authenticate(self, challenge: httpx2.Response) -> dict[str, str] | None:
        """The Authorization header to retry with. A file server got the credentials with the first request."""
        return None

    async def _send(self, url: str, headers: Mapping[str, str]) -> httpx2.Response:
        request = self._client.build_request("GET", url, headers=headers)
        for _ in range(_MOST_REDIRECTS):
            response = await self._client.send(request, stream=True)
            # The library takes the login out of a request that goes to another server.
            if not (onward := response.next_request):
                return response
            await response.aclose()
            if request.url.scheme == "https" and onward.url.scheme != "https":
                remedy = "Have the server redirect to https://. Behind a proxy, it may need X-Forwarded-Proto."
                raise failure(f"{url} redirects to {onward.url.host} without TLS.", remedy)
            request = onward
        raise failure(f"{url} redirects too many times.", "Check the server, or `artifacts.mirror`.")

    def _raise_for_status(self, url: str, response: httpx2.Response) -> None:
        status = response.status_code
        if status in _USABLE_STATUSES:
            return
        message = f"{url} answers {status} {httpx2.codes.get_reason_phrase(status)}".rstrip() + "."
        if status in _TRANSIENT_STATUSES:
            seconds = re.fullmatch("[0-9]{1,9}", response.headers.get("Retry-After", ""))
            raise TransientError(message, retry_after=min(int(seconds[0]), _LONGEST_RETRY_AFTER) if seconds else 0)
        if status in (401, 403):
            remedy = "Check the login" if self.access.login else "Give a `username` and a `password`"
            remedy += " in `artifacts.mirror` or `registries`. A misspelt name can cause this too."
            raise failure(message, remedy)
        if response.is_redirect:
            raise _no_url(url)
        if status == 407:
            raise failure(message, "Check the login in the workstation's proxy variables.")
        remedy = "Check that this version exists for this architecture, and that a mirror has it."
        raise NotFoundError(message, remedy) if status == 404 else failure(message, remedy)


async def document_of(url: str, response: httpx2.Response) -> bytes:
    content = bytearray()
    async for chunk in response.aiter_bytes():
        content += chunk
        if len(content) > LARGEST_DOCUMENT:
            raise failure(f"{url} is far too large for what it should be.", "Check the server, or `artifacts.mirror`.")
    return bytes(content)


def _no_url(url: str) -> KeelwrightError:
    remedy = "Check the server, the mirror's URL and the workstation's proxy variables."
    return failure(f"{url} is not a valid URL, or redirects to an invalid one.", remedy)


def _translated(url: str, error: Exception) -> KeelwrightError:
    cause: BaseException | None = error
    while cause and not isinstance(cause, ssl.SSLError):
        cause = cause.__cause__ or cause.__context__
    if isinstance(cause, ssl.SSLCertVerificationError):
        remedy = "Name its CA in `artifacts.mirror.ca`, `registries` or `trust`."
        return failure(f"The certificate of {url} is not trusted: {cause.verify_message.rstrip('.')}.", remedy)
    if isinstance(cause, ssl.SSLError) and re.search("WRONG_VERSION|RECORD_LAYER|_CERTIFICATE|UNKNOWN_CA", str(cause)):
        remedy = "Check that the server speaks TLS on that port, and whether it wants a client certificate."
        return failure(f"There is no TLS connection to {url}: {cause.reason}.", remedy)
    if isinstance(error, httpx2.ProxyError) and re.match("40[37]", str(error)):
        return failure(f"The proxy refuses {url}: {error}.", "Check the workstation's proxy variables.")
    if isinstance(error, httpx2.InvalidURL | httpx2.UnsupportedProtocol):
        return _no_url(url)
    words = "the request timed out" if isinstance(error, httpx2.TimeoutException) else str(error).rstrip(".")
    return TransientError(f"Cannot get {url}: {words or 'the connection was lost'}.")
