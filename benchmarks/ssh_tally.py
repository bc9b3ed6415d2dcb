"""`python ssh_tally.py FILE WORD...` runs Keelwright, and writes its SSH traffic and its peak memory to FILE."""

import json
import re
import sys
from collections import Counter, defaultdict
from pathlib import Path

from keelwright.cli import main
from keelwright.clients.ssh.library import asyncssh

tallies = defaultdict(Counter)
awaiting_an_answer = set()


def watch(method, note):
    original = getattr(asyncssh.SSHClientConnection, method)

    def watched(connection, *arguments, **options):
        # A connection that was lost has no peer, and carries nothing.
        if peer := connection.get_extra_info("peername"):
            note(tallies[peer[0]], connection, *arguments)
        return original(connection, *arguments, **options)

    setattr(asyncssh.SSHClientConnection, method, watched)


def sent(tally, connection, data):
    tally["sent"] += len(data)
    awaiting_an_answer.add(connection)


def received(tally, connection, data, *_):
    tally["received"] += len(data)
    tally["turns"] += connection in awaiting_an_answer
    awaiting_an_answer.discard(connection)


if __name__ == "__main__":
    watch("_send", sent)
    watch("data_received", received)
    watch("create_session", lambda tally, *_: tally.update(["scripts"]))
    watch("create_connection", lambda tally, *_: tally.update(["tunnels"]))
    result = Path(sys.argv.pop(1))
    try:
        main()
    finally:
        peak = int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1]) << 10
        result.write_text(json.dumps({"peak": peak, "hosts": tallies}))
