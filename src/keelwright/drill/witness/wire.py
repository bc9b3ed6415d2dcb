"""What the HTTP/1.1 and the HTTP/2 client share: calls, answers and TLS credentials."""

import asyncio
import base64
import errno
import os
import re
import ssl
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol, Self

from keelwright.clients.tls import tls_context
from keelwright.drill.witness.routes import Route
from keelwright.errors import InputError

TIMEOUT_SECONDS = 10
Headers = Iterable[tuple[bytes, bytes]]


class NoAnswerError(Exception):
    """`cause` is one of a few fixed phrases, so that failures can be counted by it."""

    def __init__(self, cause: str, detail: str = "") -> None:
        super().__init__(f"{cause}: {detail}" if detail else cause)
        self.cause, self.detail = cause, detail


class RefusedStreamError(NoAnswerError):
    """The server says that it never processed the request."""


@dataclass(frozen=True)
class Call:
    method: str
    path: str
    body: bytes = b""
    content_type: str = "application/json"

    @property
    def headers(self) -> list[tuple[str, str]]:
        always = [("user-agent", "keelwright-witness"), ("accept", "application/json")]
        about_body = [("content-type", self.content_type), ("content-length", str(len(self.body)))]
        return always + about_body if self.body else always


@dataclass(frozen=True)
class Answer:
    status: int
    # In seconds.
    retry_after: int | None
    body: bytes = b""


class Client(Protocol):
    async def send(self, call: Call) -> Answer:
        """Sends it once at most. Raises NoAnswerError. The caller sets the timeout."""


@dataclass(frozen=True)
class Wire:
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    server_name: str

    @property
    def is_closed(self) -> bool:
        return self.reader.at_eof() or self.reader.exception() is not None or self.writer.is_closing()

    def close(self) -> None:
        # A polite close would wait for a peer that may be gone.
        self.writer.transport.abort()


async def open_wire(route: Route, tls: ssl.SSLContext) -> Wire:
    try:
        line = await route.dial()
    except OSError as error:
        raise NoAnswerError("cannot connect", describe(error)) from error
    try:
        reader, writer = await asyncio.open_connection(sock=line.socket, ssl=tls, server_hostname=line.server_name)
    except ssl.SSLCertVerificationError as error:
        raise NoAnswerError("bad certificate", error.verify_message) from error
    except OSError as error:
        raise NoAnswerError("no TLS handshake", describe(error)) from error
    return Wire(reader, writer, line.server_name)


def retry_after_in(headers: Headers) -> int | None:
    """client-go understands only a number of seconds, and not a date."""
    value = next((value for name, value in headers if name == b"retry-after"), b"")
    return max(int(value), 0) if re.fullmatch(rb"[+-]?[0-9]{1,18}", value) else None


def describe(error: OSError) -> str:
    if isinstance(error, ssl.SSLError):
        return str(getattr(error, "reason", None) or error)
    if error.errno and error.errno in errno.errorcode:
        return os.strerror(error.errno)
    return str(error) or "closed by the peer"


@dataclass(frozen=True)
class Credentials:
    """There are two contexts because each one fixes the protocol that it offers."""

    http1: ssl.SSLContext
    http2: ssl.SSLContext

    @classmethod
    def from_kubeconfig(cls, kubeconfig: Mapping[str, Any]) -> Self:
        """Its current context must embed the CA, the client certificate and the key, as kubeadm's does."""

        def entry(kind: str, name: str) -> Any:
            return {each["name"]: each[kind] for each in kubeconfig[f"{kind}s"]}[name]

        try:
            context = entry("context", kubeconfig["current-context"])
            cluster, user = entry("cluster", context["cluster"]), entry("user", context["user"])
            embedded = cluster["certificate-authority-data"], user["client-certificate-data"], user["client-key-data"]
            ca, certificate, key = (base64.b64decode(each).decode() for each in embedded)
            return cls(*(_context(ca, certificate, key, protocol) for protocol in ("http/1.1", "h2")))
        except (KeyError, TypeError, ValueError, ssl.SSLError) as error:
            raise InputError(
                "The kubeconfig's current context does not embed a CA, a client certificate and its key.",
                "`kubectl config view --flatten --minify` embeds them.",
            ) from error


def _context(ca: str, certificate: str, key: str, protocol: str) -> ssl.SSLContext:
    context = tls_context(ca, certificate, key)
    context.set_alpn_protocols([protocol])
    return context
