"""ssh-agent during one login. It may wait for a person, who touches a token or confirms a prompt."""

import asyncio
from weakref import WeakKeyDictionary

from keelwright.clients.ssh.library import asyncssh
from keelwright.clients.waits import waiting

SECONDS_TO_SIGN = 60
# Asked for several signatures at once, ssh-agent may hand out none until it has made them all.
_TURNS: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Lock] = WeakKeyDictionary()


class Agent(asyncssh.SSHAgentClient):
    """The time that it takes to sign does not count against the host's `deadline`."""

    def __init__(self, path: str, deadline: asyncio.Timeout, seconds_for_the_host: float) -> None:
        super().__init__(path)
        self._deadline: asyncio.Timeout | None = deadline
        self._seconds_for_the_host = seconds_for_the_host
        # Whether it was asked for a signature, and has not given it.
        self.has_failed = False

    async def sign(self, key_blob: bytes, data: bytes, flags: int = 0) -> bytes:
        self._allow(None)
        with waiting("ssh-agent has not signed a login yet. If your key needs a touch, touch it for each host"):
            async with _TURNS.setdefault(asyncio.get_running_loop(), asyncio.Lock()):
                self.has_failed = True
                self._allow(SECONDS_TO_SIGN)
                try:
                    signature = await super().sign(key_blob, data, flags)
                finally:
                    self._allow(self._seconds_for_the_host)
        self.has_failed = False
        return signature

    def close(self) -> None:
        self._deadline = None
        super().close()

    def _allow(self, seconds: float | None) -> None:
        if self._deadline and not self._deadline.expired():
            self._deadline.reschedule(seconds and asyncio.get_running_loop().time() + seconds)
