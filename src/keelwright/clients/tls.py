"""TLS contexts from PEM text, for the workstation's own calls."""

import secrets
import ssl
import tempfile
from datetime import UTC, datetime, timedelta

from keelwright import pki
from keelwright.model.certificates import Leaf
from keelwright.model.state.record import Keys, Trust

# It exists only in this process, so it needs to outlast one run and no more.
_CREDENTIAL_LIFETIME = timedelta(days=2)


def client_context(keys: Keys, trust: Trust) -> ssl.SSLContext:
    leaf = Leaf("keelwright", trust, "keelwright", ("system:masters",))
    pair = pki.issue_fresh(leaf, keys, datetime.now(UTC), _CREDENTIAL_LIFETIME)
    return tls_context(keys.bundle(trust), pair.public, pair.private)


def tls_context(cas: str, certificate: str | None, key: str | None) -> ssl.SSLContext:
    context = ssl.create_default_context(cadata=cas)
    # As for the Go programs that use the same files: a CA need not be a root, nor follow every RFC.
    context.verify_flags = ssl.VERIFY_X509_PARTIAL_CHAIN | ssl.VERIFY_X509_TRUSTED_FIRST
    if certificate and key:
        # `ssl` reads keys only from files. This one is useless without a password that stays in memory.
        password = secrets.token_urlsafe().encode()
        with tempfile.NamedTemporaryFile("w") as file:
            file.write(f"{certificate}\n{pki.encrypted(key, password)}")
            file.flush()
            context.load_cert_chain(file.name, password=password)
    return context


def read_only() -> ssl.SSLContext:
    """For a handshake that is made to see a certificate, and after which nothing is sent."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context
