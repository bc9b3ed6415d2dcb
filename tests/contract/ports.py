"""Ports for the servers that tests start."""

import os
import socket
from contextlib import suppress
from itertools import cycle

# Below the kernel's ephemeral range and apart for each test process, so that nobody takes one before its server does.
_FIRST = 20000 + 2000 * (int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw")) % 6)
_CANDIDATES = cycle(range(_FIRST, _FIRST + 2000))


def free_port(address="127.0.0.1"):
    while True:
        with suppress(OSError), socket.socket() as trial:
            trial.bind((address, next(_CANDIDATES)))
            return trial.getsockname()[1]
