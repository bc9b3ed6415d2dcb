"""What both stand-ins share: an HTTP server on loopback, and the troubles that it can make."""

import random
import socket
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Weather:
    """Calm unless told otherwise. Time is counted in calls, so that nothing here sleeps."""

    def __init__(self):
        self.calls, self.changes = [], []
        self.lag, self.failure_rate, self.random = 0, 0.0, random.Random(0)
        self.kill_at, self.on_kill, self.is_killed = None, None, False
        # From the name of a call to "denied", "quota" or "failed", for as long as it is here.
        self.refusals = {}

    @property
    def now(self):
        return len(self.calls)

    def storm(self, seed, lag=6, failure_rate=0.08):
        self.random, self.lag, self.failure_rate = random.Random(seed), lag, failure_rate

    def delay(self):
        return self.now + self.random.randint(0, self.lag)

    def trouble(self, call, is_change):
        """One of None, "throttled", "broken", "lost" (done, but not answered), "dead" and the refusals."""
        if self.is_killed:
            return "dead"
        self.calls.append(call)
        if is_change:
            self.changes.append(self.now)
        if self.now == self.kill_at:
            self.is_killed = True
            self.on_kill()
            return "lost"
        if call in self.refusals:
            return self.refusals[call]
        if self.random.random() < self.failure_rate * (3 if is_change else 0.5):
            return self.random.choice(("throttled", "broken", "lost", "failed" if is_change else "lost"))
        return None


class Server:
    """`answer(method, target, headers, body)` gives a status and a body, or None to hang up."""

    content_type = "application/json"
    # A test that promises this lets the stand-in answer a listing from memory.
    changes_only_by_calls = False

    def __init__(self):
        self.weather, self.lock = Weather(), threading.RLock()
        # Requests that the real cloud's description does not allow, and faults of the stand-in itself.
        self.errors = []
        self._connections = {}
        outer = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version, disable_nagle_algorithm, wbufsize = "HTTP/1.1", True, -1

            def setup(self):
                super().setup()
                outer._connections[self.connection] = threading.current_thread()

            def serve(self):
                body = self.rfile.read(int(self.headers.get("Content-Length") or 0))
                try:
                    with outer.lock:
                        answer = outer.answer(self.command, self.path, self.headers, body)
                except Exception as error:
                    outer.errors.append(f"{self.command} {self.path} {body[:200]}: {error!r}")
                    answer = 418, b"{}"
                if answer is None:
                    self.close_connection = True
                    return
                self.send_response(answer[0])
                self.send_header("Content-Type", outer.content_type)
                self.send_header("Content-Length", str(len(answer[1])))
                self.end_headers()
                self.wfile.write(answer[1])

            do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = serve  # noqa: N815

            def log_message(self, *_):
                pass

        self._http = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._http.handle_error = lambda *_: None
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        self.start()

    def start(self):
        self._thread = threading.Thread(target=self._http.serve_forever, args=(0.02,), daemon=True)
        self._thread.start()

    @contextmanager
    def paused(self):
        """With no thread and no connection, so that a forked process can `start` its own copy on the same port."""
        self._http.shutdown()
        self._thread.join()
        while self._connections:
            connection, thread = self._connections.popitem()
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            thread.join()
        try:
            yield
        finally:
            self.start()

    def forget_the_past(self):
        """Whatever is kept of deleted resources, which would slow a long test down."""

    def close(self):
        self._http.shutdown()
        self._http.server_close()
