"""A TCP balancer in a few threads."""

import itertools
import socket
import threading
from contextlib import suppress


class Forwarder:
    """A connection stays with its target when that is taken out of `targets`."""

    def __init__(self, address):
        self.targets, self._turns = [], itertools.count()
        self._listener = socket.create_server(address)
        self.address = self._listener.getsockname()
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=(self._listener.accept()[0],), daemon=True).start()

    def _serve(self, client):
        targets, turn = list(self.targets), next(self._turns)
        with client:
            for index in range(len(targets)):
                try:
                    server = socket.create_connection(targets[(turn + index) % len(targets)], timeout=1)
                except OSError:
                    continue
                with server:
                    server.settimeout(None)
                    upstream = threading.Thread(target=_pump, args=(client, server), daemon=True)
                    upstream.start()
                    _pump(server, client)
                    upstream.join()
                return


def _pump(source, sink):
    with suppress(OSError):
        while chunk := source.recv(1 << 16):
            sink.sendall(chunk)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
