"""What a company runs beside a cluster: an authority, an OIDC issuer and a proxy."""

import base64
import json
import socket
import ssl
import subprocess
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from keelwright import pki
from keelwright.model.certificates import Leaf
from keelwright.model.state.record import Trust
from tests.contract.debian_programs import binary
from tests.contract.ports import free_port
from tests.contract.sshd import TIMEOUT
from tests.unit.samples import NOW

PROXY_PASSWORD = "s3cr3t-of-the-proxy"


class Authority:
    def __init__(self):
        self._keys = pki.new_keys(NOW)
        self.pem = self._keys.authorities[Trust.KUBERNETES].public

    def issue(self, *names):
        """For a server of these names, and also for a client."""
        return pki.derive(Leaf("server", Trust.KUBERNETES, "server", serves=names), self._keys, "company")

    def for_registry(self, *names):
        return {"pair": self.issue(*names), "ca": self.pem}

    def issue_into(self, path: Path, *names) -> Path:
        pair = self.issue(*names)
        path.write_text(pair.public + pair.private)
        return path


def _base64(raw: bytes) -> str:
    return base64.urlsafe_b64encode(raw).decode().rstrip("=")


@dataclass
class Issuer:
    url: str
    key: rsa.RSAPrivateKey

    def token(self, **claims) -> str:
        claims = {"iss": self.url, "aud": "kubernetes", "exp": int(time.time()) + 3600} | claims
        signed = ".".join(_base64(json.dumps(part).encode()) for part in ({"alg": "RS256", "kid": "one"}, claims))
        return f"{signed}.{_base64(self.key.sign(signed.encode(), padding.PKCS1v15(), hashes.SHA256()))}"

    def entry(self, **issuer):
        """For `kubernetes.authentication.jwt`."""
        return {
            "issuer": {"url": self.url, "audiences": ["kubernetes"], **issuer},
            "claimMappings": {
                "username": {"claim": "sub", "prefix": "oidc:"},
                "groups": {"claim": "teams", "prefix": "oidc:"},
            },
        }


@contextmanager
def running_issuer(folder: Path, authority: Authority, address="127.0.0.1", name=None):
    """It serves discovery and its key, which is all that an API server asks of one."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            modulus = _base64(issuer.key.public_key().public_numbers().n.to_bytes(256))
            keys = {"keys": [{"kty": "RSA", "alg": "RS256", "use": "sig", "kid": "one", "n": modulus, "e": "AQAB"}]}
            discovery = {"issuer": issuer.url, "jwks_uri": f"{issuer.url}/keys"}
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(keys if self.path == "/keys" else discovery).encode())

        def log_message(self, *_):
            pass

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(authority.issue_into(folder / f"issuer-{name}.pem", name or address))
    with ThreadingHTTPServer((address, 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        issuer = Issuer(f"https://{name or address}:{server.server_port}", rsa.generate_private_key(65537, 2048))
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield issuer
        finally:
            server.shutdown()


def knowing_only(folder: Path, names: dict[str, str]) -> list[str]:
    """The start of a command that can resolve these names and no other."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "hosts").write_text("".join(f"{address} {name}\n" for name, address in names.items()))
    (folder / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files\n")
    script = 'for file in hosts nsswitch.conf; do mount -n --bind "$0/$file" /etc/$file; done; exec "$@"'
    return ["unshare", "--mount", "--propagation=private", "sh", "-ec", script, str(folder)]


@contextmanager
def serving(command, log: Path, address, port, **options):
    """Yields once the program listens. `address` without a port is a socket's path."""
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output, **options) as process:
        try:
            deadline = time.monotonic() + 2 * TIMEOUT
            while True:
                with socket.socket(socket.AF_INET if port else socket.AF_UNIX) as probe:
                    if probe.connect_ex((address, port) if port else str(address)) == 0:
                        break
                assert process.poll() is None and time.monotonic() < deadline, log.read_text()[-3000:]
                time.sleep(0.05)
            yield process
        finally:
            process.kill()


@dataclass
class Proxy:
    url: str
    log: Path

    def tunnels_to(self, server: str) -> int:
        return self.log.read_text().count(f"CONNECT {server}")


@contextmanager
def running_proxy(folder: Path, names: dict[str, str], address="127.0.0.1"):
    """tinyproxy, with a login. It goes only to `names`, which nobody else can resolve."""
    port, folder = free_port(address), folder / "proxy"
    start = knowing_only(folder, names)
    (folder / "allowed").write_text("".join(f"^{name}$\n" for name in names))
    (folder / "config").write_text(
        f'Listen {address}\nPort {port}\nLogLevel Connect\nLogFile "{folder}/log"\nBasicAuth ops {PROXY_PASSWORD}\n'
        f'Filter "{folder}/allowed"\nFilterDefaultDeny Yes\n'
    )
    with serving([*start, binary("tinyproxy"), "-d", "-c", folder / "config"], folder / "output", address, port):
        yield Proxy(f"http://ops:{PROXY_PASSWORD}@{address}:{port}", folder / "log")
