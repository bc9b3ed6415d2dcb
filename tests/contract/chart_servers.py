"""A chart repository and a real registry on loopback, each behind TLS and a login."""

import base64
import json
import select
import shutil
import socket
import ssl
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer, SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from keelwright import pki
from keelwright.model.certificates import Leaf
from keelwright.model.state.record import Trust
from tests.contract.ports import free_port
from tests.contract.sshd import TIMEOUT
from tests.unit import samples
from tests.unit.addon_samples import write

LOGIN = {"username": "reader", "password": "pa'ss word"}
DOCKER_HUB = ("docker.io", "registry-1.docker.io")
# That password, by bcrypt.
_HTPASSWD = "reader:$2b$04$3bI.6/ie.zRZFXCqzl5nbeVLwAZsnehpXhWjim7VdM0Ov60URFkz.\n"


class _Guarded(SimpleHTTPRequestHandler):
    def do_GET(self):
        if self.headers["Authorization"] == f"Basic {base64.b64encode(':'.join(LOGIN.values()).encode()).decode()}":
            super().do_GET()
        else:
            self.send_error(401)

    def log_message(self, *_):
        pass


def _server_pem(folder):
    leaf = Leaf("charts", Trust.KUBERNETES, "charts", serves=("127.0.0.1", *DOCKER_HUB))
    pair = pki.issue_fresh(leaf, samples.keys(), samples.NOW, timedelta(days=1))
    (folder / "server.pem").write_text(pair.public + pair.private)
    return folder / "server.pem"


def _packaged(helm, chart):
    subprocess.run([helm, "package", chart, "--destination", chart.with_name("served")], check=True)
    return next(chart.with_name("served").glob("*.tgz"))


@contextmanager
def serving_repository(helm, chart):
    """Yields its URL and its authority."""
    served = _packaged(helm, chart).parent
    subprocess.run([helm, "repo", "index", served], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(_server_pem(chart.parent))
    with HTTPServer(("127.0.0.1", 0), partial(_Guarded, directory=served)) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            yield f"https://127.0.0.1:{server.server_port}", samples.keys().bundle(Trust.KUBERNETES)
        finally:
            server.shutdown()


@contextmanager
def proxy_to(url):
    """A proxy whose every tunnel ends at the registry of this URL, whichever server is asked for. Yields its URL."""

    class Tunnel(BaseHTTPRequestHandler):
        def do_CONNECT(self):
            with socket.create_connection(("127.0.0.1", urlsplit(url).port)) as registry, suppress(ConnectionError):
                self.send_response_only(200)
                self.end_headers()
                other = {self.connection: registry, registry: self.connection}
                while data := (end := select.select(other, [], [])[0][0]).recv(1 << 16):
                    other[end].sendall(data)

    with ThreadingHTTPServer(("127.0.0.1", 0), Tunnel) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def serving_registry(helm, chart):
    """Yields its URL and its authority."""
    assert shutil.which("docker-registry"), "this test needs Debian's docker-registry"
    folder, address, authority = chart.parent, f"127.0.0.1:{free_port()}", samples.keys().bundle(Trust.KUBERNETES)
    pem, log = str(_server_pem(folder)), folder / "registry.log"
    settings = {
        "version": "0.1",
        "storage": {"inmemory": {}},
        "http": {"addr": address, "tls": {"certificate": pem, "key": pem}},
        "auth": {"htpasswd": {"realm": "charts", "path": str(folder / "htpasswd")}},
    }
    write(folder, {"registry.json": json.dumps(settings), "htpasswd": _HTPASSWD, "ca.crt": authority})
    command = ["docker-registry", "serve", folder / "registry.json"]
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            deadline = time.monotonic() + TIMEOUT
            while "listening on" not in log.read_text():
                assert process.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.05)
            login = [f"--{name}={value}" for name, value in LOGIN.items()]
            push = [helm, "push", _packaged(helm, chart), f"oci://{address}/charts", "--ca-file=ca.crt", *login]
            subprocess.run(push, cwd=folder, env={"HOME": str(folder)}, check=True)
            yield f"oci://{address}/charts", authority
        finally:
            process.kill()
