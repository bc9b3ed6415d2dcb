"""A ProxyCommand. asyncssh would run it without a shell, and take its complaints for the host's words."""

import socket
import subprocess
import tempfile
from contextlib import suppress

from keelwright.clients.ssh.obstacles import last_words


class ProxyCommand:
    def __init__(self, command: str) -> None:
        self.socket, far_end = socket.socketpair()
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 - it lasts until `close`
        with far_end:
            # In a session of its own, since the first Ctrl-C lets running steps finish.
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", f"exec {command}"],
                stdin=far_end.fileno(),
                stdout=far_end.fileno(),
                stderr=self._errors,
                start_new_session=True,
            )

    def error_text(self) -> str:
        self._errors.seek(0)
        return last_words(self._errors.read(65536).decode(errors="replace"))

    def close(self) -> None:
        self._process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(0.1)
        self._process.kill()
        self._process.wait()
        self._errors.close()
