"""Hosts pass archives on to each other, so that the workstation sends each about once.

A holder serves them over plain HTTP, under their digests. It is not trusted, and all that fails is sent directly.
"""

import asyncio
import shlex
from collections import Counter
from collections.abc import Awaitable, Callable, Hashable, Mapping
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field

from keelwright.errors import KeelwrightError
from keelwright.fleet import Fleet
from keelwright.hoststate.lock import Lock
from keelwright.model import paths, ports
from keelwright.model.reports.events import Emit, Note
from keelwright.model.shell import Dialogue

# A holder's archives, and a sign that it serves, which does not outlast a power cut as they do.
SHELF, SERVING = f"{paths.BINARIES}/.relay", f"{paths.RUN}/relay"
# Up to so many copies all come from the workstation.
MOST_DIRECT_COPIES = 2
TAKERS_FOR_A_HOLDER, TAKERS_AT_ONCE = 16, 4
_UPLOADS_AT_ONCE = 4
# By so many the failures may outnumber the successes.
_FAILURES_TO_GIVE_UP = 3
_SECONDS_TO_CONNECT, _SECONDS_OF_SILENCE, _SECONDS_TO_CLOSE = 2, 15, 5
_SECONDS_BETWEEN_CHECKS = 5

# One read, so that a request can be neither long nor slow.
_ANSWER = r"""
name=$(timeout 5 dd bs=4096 count=1 status=none | sed -n '1s|^GET /\([0-9a-f]\{64\}\) .*|\1|p')
[ -f "$name" ] || { printf 'HTTP/1.0 404 Not Found\r\n\r\n'; exit; }
printf 'HTTP/1.0 200 OK\r\n\r\n'
exec cat "$name"
"""

# Brings the archive to a host from this address, or else from the workstation.
Bring = Callable[[str | None], Awaitable[None]]


def fetching_script(address: str, sha256: str, size: int) -> str:
    """Leaves the file `archive`, checked, in the current folder."""
    return f"""\
curl -q -fsS --noproxy '*' --connect-timeout {_SECONDS_TO_CONNECT} -Y 1024 -y {_SECONDS_OF_SILENCE} \\
  http://{address}:{ports.RELAY}/{sha256} 2>said |
  dd bs=1M count={size} iflag=fullblock,count_bytes status=none >archive
[ "$(sha256sum <archive)" = "{sha256}  -" ] || {{ grep . said >&2 || echo "it had the wrong digest" >&2; exit 1; }}
"""


def shelving_script(sha256: str) -> str:
    """Offers the file `archive` in the current folder, if this host serves."""
    return f"if [ -e {SERVING} ]; then ln -f archive {SHELF}/{sha256} 2>/dev/null || true; else rm -rf {SHELF}; fi\n"


def _serving_script(address: str, lock: Lock) -> str:
    """It ends with our connection, or with our lock if the connection only falls silent."""
    return f"""\
umask 022
: >{SERVING}
rm -rf {SHELF}
mkdir -p {SHELF}
cd {SHELF}
trap 'kill $! 2>/dev/null || true; rm -rf {SHELF} {SERVING}; wait' EXIT
trap exit HUP PIPE TERM
setpriv --reuid 65534 --regid 65534 --clear-groups --no-new-privs --pdeathsig TERM \\
  systemd-socket-activate --accept --inetd -l {address}:{ports.RELAY} sh -c {shlex.quote(_ANSWER)} \\
  </dev/null >/dev/null 2>&1 &
until ss -Hltnp src {address}:{ports.RELAY} | grep -q "pid=$!,"; do
  tries=$((${{tries:-0}} + 1))
  kill -0 $! 2>/dev/null && [ $tries -lt 100 ] || {{ echo "nothing could listen at {ports.RELAY}" >&2; exit 1; }}
  sleep 0.03
done
echo listening
while ({lock.fenced(":")}) 2>/dev/null; do
  if timeout {_SECONDS_BETWEEN_CHECKS} head -n 1; then break; fi
done
"""


@dataclass
class _Demand:
    """For one archive."""

    takers: set[str]
    holders: set[str] = field(default_factory=set)
    # The takers that are to be holders, and whose copies are on their way.
    coming: set[str] = field(default_factory=set)


class Relay:
    def __init__(self, fleet: Fleet, lock: Lock, emit: Emit) -> None:
        self._fleet, self._lock, self._emit = fleet, lock, emit
        self._demands: dict[Hashable, _Demand] = {}
        self._servers: dict[str, asyncio.Task[Dialogue | None]] = {}
        self._sessions = AsyncExitStack()
        self._load: Counter[str] = Counter()
        self._change = asyncio.Condition()
        self._uploads = asyncio.Semaphore(_UPLOADS_AT_ONCE)
        self._credit = _FAILURES_TO_GIVE_UP

    async def expect(self, takers: Mapping[Hashable, set[str]]) -> None:
        """By archive, the hosts that are about to get it."""
        await self.close()
        self._load.clear()
        self._demands = {key: _Demand(set(each)) for key, each in takers.items() if len(each) > MOST_DIRECT_COPIES}

    async def upload(self, key: Hashable, host: str, bring: Bring) -> None:
        if (demand := self._demands.get(key)) is None or host not in demand.takers:
            await self._upload(bring)
            return
        source = await self._source_for(demand, host)
        try:
            will_hold = host in demand.coming and await self._serves(host)
            if not (source and await self._pass_on(demand, source, bring)):
                await self._upload(bring)
            if will_hold:
                demand.holders.add(host)
        finally:
            async with self._change:
                demand.coming.discard(host)
                demand.takers.discard(host)
                self._change.notify_all()
        if not any(each.takers for each in self._demands.values()):
            await self.close()

    async def close(self) -> None:
        servers, self._servers, self._demands = self._servers.values(), {}, {}
        with suppress(TimeoutError):
            async with asyncio.timeout(_SECONDS_TO_CLOSE):
                await asyncio.gather(*map(_stop, servers), return_exceptions=True)
        await self._sessions.aclose()

    async def _source_for(self, demand: _Demand, host: str) -> str | None:
        """A holder with room for one more taker. None: the workstation."""
        async with self._change:
            await self._change.wait_for(
                lambda: self._credit <= 0 or self._with_room(demand) or not (demand.holders or demand.coming)
            )
            if self._credit <= 0:
                return None
            if len(demand.takers) - 1 > TAKERS_FOR_A_HOLDER * len(demand.holders | demand.coming):
                demand.coming.add(host)
            if source := self._with_room(demand):
                self._load[source] += 1
            return source

    def _with_room(self, demand: _Demand) -> str | None:
        """etcd's members come last, since their heartbeats share the link."""
        able = (name for name in demand.holders if self._load[name] < TAKERS_AT_ONCE)
        return min(able, key=lambda name: (self._fleet.hosts[name].is_etcd, self._load[name], name), default=None)

    async def _pass_on(self, demand: _Demand, source: str, bring: Bring) -> bool:
        try:
            await bring(str(self._fleet.hosts[source].address))
        except KeelwrightError as error:
            demand.holders.discard(source)
            self._failed(error)
            return False
        finally:
            self._load[source] -= 1
        self._credit += self._credit > 0
        return True

    async def _upload(self, bring: Bring) -> None:
        async with self._uploads:
            await bring(None)

    async def _serves(self, host: str) -> bool:
        if host not in self._servers:
            self._servers[host] = asyncio.create_task(self._start(host))
        return await asyncio.shield(self._servers[host]) is not None

    async def _start(self, host: str) -> Dialogue | None:
        script = _serving_script(str(self._fleet.hosts[host].address), self._lock)
        try:
            server = await self._sessions.enter_async_context(self._fleet.shell(host).converse(script, "serve others"))
            await server.read_line()
        except KeelwrightError as error:
            self._failed(error)
            return None
        return server

    def _failed(self, error: KeelwrightError) -> None:
        self._credit -= 1
        if self._credit == 0:
            cause = error.message.splitlines()[0].rstrip(".")
            self._emit(Note(f"Hosts cannot pass programs on ({cause}), so each gets them from the workstation."))


async def _stop(starting: asyncio.Task[Dialogue | None]) -> None:
    if server := await starting:
        await server.finish()
