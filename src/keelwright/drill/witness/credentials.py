"""TLS contexts from a kubeconfig."""

import base64
import ssl
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from keelwright.clients.tls import tls_context
from keelwright.errors import InputError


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
