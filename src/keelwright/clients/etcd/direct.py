"""An etcd that the workstation reaches by itself, named as on etcdctl's command line."""

import ssl
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path

import httpx2

from keelwright.clients.etcd.client import EtcdClient, EtcdError
from keelwright.errors import InputError, UnreachableError


@asynccontextmanager
async def direct_client(
    endpoint: str, cacert: Path | None, cert: Path | None, key: Path | None
) -> AsyncIterator[EtcdClient]:
    url = _parsed(endpoint)
    if url.scheme == "http" and (cacert or cert or key):
        raise InputError(f"--endpoint: {url} takes no certificates.", "Write https://, or leave them out.")
    address = url.netloc.decode()
    tls = _tls(cacert, cert, key) if url.scheme == "https" else None
    client = EtcdClient(address, f"{url.scheme}://{address}", tls)
    try:
        await _require_answer(client)
        yield client
    finally:
        await client.close()


def _parsed(endpoint: str) -> httpx2.URL:
    with suppress(httpx2.InvalidURL, ValueError):
        url = httpx2.URL(endpoint)
        is_bare = url.raw_path == b"/" and not url.userinfo and "," not in endpoint
        if url.scheme in ("http", "https") and url.host and is_bare and 0 < (url.port or 80) < 65536:
            return url
    # It is not repeated here, since it may hold a password.
    raise InputError("--endpoint: it is not the URL of one member.", "Write it like https://10.0.0.11:2379.")


def _tls(cacert: Path | None, cert: Path | None, key: Path | None) -> ssl.SSLContext:
    def refuse_password() -> str:
        raise InputError(f"--key: {key or cert} is encrypted.", "Pass a key without a password.")

    if key and not cert:
        raise InputError("--key: there is no certificate for it.", "Add --cert.")
    with _reading(f"--cacert {cacert}", "a certificate"):
        context = ssl.create_default_context(cafile=cacert)
    if cert:
        with _reading(f"--cert {cert}, --key {key or cert}", "a certificate and its key"):
            context.load_cert_chain(cert, key, refuse_password)
    return context


@contextmanager
def _reading(place: str, wanted: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = f"that is not {wanted}" if isinstance(error, ssl.SSLError) else error.strerror
        raise InputError(f"{place}: {cause}.", f"Name {wanted}, in PEM.") from error


async def _require_answer(client: EtcdClient) -> None:
    remedy = (
        "Check the scheme, the port and the certificates, and that etcd 3.4 or later serves its JSON gateway there."
    )
    try:
        await client.status()
    except (UnreachableError, EtcdError) as error:
        error.remedy = remedy
        raise
    except KeyError as error:
        raise UnreachableError(f"{client.host}: what answers there is not etcd.", remedy) from error
