"""An admission webhook on the workstation, which marks each pod that it admits. The probe image cannot serve TLS."""

import base64
import json
import ssl
import tempfile
import threading
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

from keelwright import pki
from keelwright.model.certificates import Leaf
from keelwright.model.state.kube import KubeObject
from keelwright.model.state.record import Trust

MARK = "keelwright.local/admitted"


class Webhook:
    """It serves from threads of its own, and has a CA of its own."""

    def __init__(self, address: str) -> None:
        now = datetime.now(UTC)
        keys = pki.new_keys(now)
        pair = pki.issue_fresh(
            Leaf("webhook", Trust.KUBERNETES, "webhook", serves=(address,)), keys, now, timedelta(90)
        )
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        with tempfile.NamedTemporaryFile("w") as file:
            file.write(pair.public + pair.private)
            file.flush()
            tls.load_cert_chain(file.name)
        self._server = ThreadingTCPServer((address, 0), _Handler)
        self._server.daemon_threads = True
        # A host that is cut off in the middle of a handshake must not hold up the others.
        self._server.socket = tls.wrap_socket(self._server.socket, server_side=True, do_handshake_on_connect=False)
        ca = base64.b64encode(keys.authorities[Trust.KUBERNETES].public.encode()).decode()
        self.client_config = {"url": f"https://{address}:{self._server.server_address[1]}/", "caBundle": ca}
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()


def review(request: KubeObject) -> KubeObject:
    annotations = (request["object"]["metadata"].get("annotations") or {}) | {MARK: "true"}
    patch = json.dumps([{"op": "add", "path": "/metadata/annotations", "value": annotations}]).encode()
    response = {"uid": request["uid"], "allowed": True, "patchType": "JSONPatch"}
    response["patch"] = base64.b64encode(patch).decode()
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}


class _Handler(BaseHTTPRequestHandler):
    timeout = 30

    def handle(self) -> None:
        # API servers lose power in the middle of a call.
        with suppress(OSError, ValueError):
            super().handle()

    def do_POST(self) -> None:
        asked = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))))
        body = json.dumps(review(asked["request"])).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        """The terminal is the drill's."""
