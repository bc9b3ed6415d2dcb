"""A web server for one file, with the faults of real ones."""

import re
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import NamedTuple


class Asked(NamedTuple):
    client: str
    by_curl: bool
    range: str | None
    target: str


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        asked = Asked(self.client_address[0], "curl" in self.headers["User-Agent"], self.headers["Range"], self.path)
        if self.path.startswith("/moved"):
            self._begin(302, 5, Location="/bundle.tar")
            self.wfile.write(b"moved")
            return
        with server.turn:
            server.asked.append(asked)
            fault = server.fault(asked)
        if isinstance(fault, int):
            self._begin(fault, 5)
            self.wfile.write(b"sorry")
            return
        total = server.file.stat().st_size
        first, last = 0, total - 1
        if server.has_ranges and (wanted := re.fullmatch(r"bytes=(\d+)-(\d*)", asked.range or "")):
            first, last = int(wanted[1]), min(int(wanted[2] or last), last)
            if first >= total:
                self._begin(416, 0)
                return
            self._begin(206, last + 1 - first, **{"Content-Range": f"bytes {first}-{last}/{total}"})
        else:
            self._begin(200, total)
        count = last + 1 - first
        with server.file.open("rb") as file, suppress(OSError):
            self.connection.sendfile(file, first, max(1, int(count * fault)) if fault else count)

    def _begin(self, status, length, **headers):
        self.send_response(status)
        for name, value in {"Content-Length": length, **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()

    def log_message(self, *_):
        pass


class BundleServer(ThreadingTCPServer):
    """It refuses connections until `open`. `fault` answers a request with a status, or the share that gets through."""

    daemon_threads = True

    def __init__(self, file, address):
        super().__init__((address, 0), _Handler, bind_and_activate=False)
        self.server_bind()
        self.file, self.has_ranges, self.asked, self.fault = file, True, [], lambda asked: None
        self.turn, self.is_open = threading.Lock(), False
        self.url = f"http://{address}:{self.server_address[1]}/bundle.tar"

    def open(self):
        if not self.is_open:
            self.is_open = True
            self.server_activate()
            threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def fail(self, *faults):
        """The next requests, in turn."""
        left = list(faults)
        self.fault = lambda asked: left.pop(0) if left else None


@contextmanager
def serving(file, address="127.0.0.1"):
    with BundleServer(file, address) as server:
        try:
            yield server
        finally:
            if server.is_open:
                server.shutdown()
