"""The SSH connections to a cluster's hosts, and the etcd and API clients that are tunnelled through them.

Nothing here needs the endpoint, or any route from the workstation but SSH.
"""

import asyncio
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from urllib.parse import urlsplit

from keelwright import hostscripts
from keelwright.clients.etcd import EtcdClient
from keelwright.clients.kube import KubeClient
from keelwright.clients.log import cause_of, log_handled, tolerating
from keelwright.clients.ssh import Connection, Dialer, SudoPasswords
from keelwright.clients.ssh.pool import allow_connections
from keelwright.clients.tls import client_context, read_only, tls_context
from keelwright.clients.waits import waiting
from keelwright.errors import Code, KeelwrightError, RefusedError, UnreachableError
from keelwright.model import paths, ports
from keelwright.model.access import Access
from keelwright.model.machines import MachineProvider, NoAccess
from keelwright.model.services import ETCD
from keelwright.model.spec.cluster import Host
from keelwright.model.spec.components import ExternalEtcd
from keelwright.model.state.member_names import component_of, host_of, slot_of
from keelwright.model.state.record import Record, Trust
from keelwright.model.state.snapshot import Unobserved
from keelwright.plan.stand_ins import StandIns
from keelwright.render.context import RenderContext

DIALS_AT_ONCE = 32


class Fleet:
    def __init__(
        self, provider: MachineProvider, *, trust_new_keys: bool = False, passwords: SudoPasswords | None = None
    ) -> None:
        self.provider = provider
        self.hosts: dict[str, Host] = {}
        self.shells: dict[str, Connection] = {}
        self.unobserved: dict[str, Unobserved] = {}
        # Hosts that answered with a key that cannot be trusted. They are also in `unobserved`.
        self.untrusted: dict[str, RefusedError] = {}
        self.images: dict[str, str] = {}
        # The last lease renewal of each unreachable host whose kubelet was seen to have stopped.
        self.last_heartbeats: dict[str, str] = {}
        self.stand_ins = StandIns()
        # By the monotonic clock: when each spare that did not answer is dialled again.
        self.next_dials: dict[str, float] = {}
        self._spares: Fleet | None = None
        self._dropped: set[str] = set()
        self._trust_new_keys = trust_new_keys
        self._passwords = passwords or SudoPasswords()
        self._dialer = Dialer(trust_new_keys=trust_new_keys, passwords=self._passwords)
        self._access: dict[str, Access] = {}
        self._record: Record | None = None
        self._tls: dict[Trust, ssl.SSLContext] = {}
        self._etcd: dict[int, EtcdClient] = {}
        self._to_close: list[EtcdClient | KubeClient] = []
        self._external: dict[tuple[int, str | None, str | None], EtcdClient] = {}
        self._kube: dict[int, KubeClient] = {}

    @property
    def spares(self) -> "Fleet":
        """The connections to the spares. They are apart, so that all that walks over the hosts passes them by."""
        if self._spares is None:
            self._spares = Fleet(self.provider, trust_new_keys=self._trust_new_keys, passwords=self._passwords)
        return self._spares

    def of(self, name: str) -> "Fleet":
        """The fleet that knows this host or spare."""
        return self._spares if self._spares and name in self._spares.hosts and name not in self.hosts else self

    @property
    def record(self) -> Record | None:
        """The last one that was observed."""
        return self._record

    @property
    def dropped(self) -> list[str]:
        """The hosts whose connection has ended without our doing, and that have had none since."""
        return sorted(self._dropped | {name for name, shell in self.shells.items() if not shell.is_open})

    def stop_reconnecting(self) -> None:
        """From now on, those hosts are unreachable like any other."""
        self._dropped.clear()

    async def reach(self, hosts: Sequence[Host]) -> None:
        """Connect to those of `hosts` that have no open connection."""
        known = {host.name: host for host in map(self.stand_ins.known, hosts)}
        for name in known:
            # A spare that joins gives up its own connection, and the lock that goes with that.
            if (fleet := self.of(name)) is not self:
                fleet.forget(name)
        self.hosts |= known
        missing = {
            name: host for name, host in known.items() if not (name in self.shells and self.shells[name].is_open)
        }
        if not missing:
            return
        allow_connections(len(self.hosts))
        turn = asyncio.Semaphore(DIALS_AT_ONCE)
        written = {name: self.stand_ins.written(host) for name, host in missing.items()}
        located = await self.provider.locate(list(written.values()))
        await asyncio.gather(*(self._dial(name, located[host.name], turn) for name, host in written.items()))

    def relabel(self, hosts: Mapping[str, Host]) -> None:
        """Know the hosts of these names by other names or addresses, over the same connections."""
        for old, host in hosts.items():
            del self.hosts[old]
            self.hosts[host.name] = host
            self.shells[host.name], self._access[host.name] = self.shells.pop(old), self._access.pop(old)
            if old in self.images:
                self.images[host.name] = self.images.pop(old)

    @asynccontextmanager
    async def shell_at(self, name: str, address: str) -> AsyncIterator[Connection]:
        """Log in as to this host, but at another address. A key that is not known is never trusted there."""
        dialer = Dialer(passwords=self._passwords)
        try:
            connection = await dialer.dial(name, replace(self._access[name], address=address))
            try:
                yield connection
            finally:
                connection.close()
        finally:
            dialer.close()

    def lose(self, name: str, unobserved: Unobserved) -> None:
        self.unobserved[name] = unobserved
        if connection := self.shells.pop(name, None):
            if not connection.is_open:
                self._dropped.add(name)
            connection.close()
        if unobserved.absent:
            self._dropped.discard(name)

    def forget(self, name: str) -> None:
        self.lose(name, Unobserved("it is not part of the cluster"))
        for known in (self.hosts, self.unobserved, self.untrusted, self.images):
            known.pop(name, None)
        self._dropped.discard(name)

    def shell(self, name: str) -> Connection:
        if name not in self.shells:
            if (fleet := self.of(name)) is not self:
                return fleet.shell(name)
            reason = self.unobserved[name].reason if name in self.unobserved else "it is unknown"
            raise UnreachableError(f"{name}: {reason}.")
        return self.shells[name]

    async def is_ready(self, name: str, component: str, *, within: int = 0) -> bool:
        """Run the component's readiness probe, for up to `within` seconds. For etcd, `name` is the member's."""
        if component == ETCD:
            name, component = host_of(name), component_of(name)
        script = hostscripts.call("observe/ready.sh", PROBE=paths.probe(component), WITHIN=within)
        with tolerating(KeelwrightError):
            await self.shell(name).run(script, f"probe {component}", timeout=20 + within)
            return True
        return False

    async def holders(self, names: Sequence[str], address: str) -> list[str]:
        """Return the hosts that hold `address` on a network. Loopback does not count."""
        script = f"ip -o -4 address show to {address} | awk '$2 != \"lo\"'"
        held = await asyncio.gather(*(self.shell(name).run(script, "list its addresses") for name in names))
        return [name for name, lines in zip(names, held, strict=True) if lines]

    def adopt_record(self, record: Record) -> None:
        """Use its CAs to sign the credentials with which etcd and the API servers are called."""
        before, self._record = self._record, record
        if before and any(_trust(before, trust) != _trust(record, trust) for trust in Trust):
            # Steps that are running may still hold them.
            self._to_close += [*self._etcd.values(), *self._kube.values()]
            self._tls, self._etcd, self._kube = {}, {}, {}

    async def etcd(self, member: str) -> EtcdClient:
        port = await self.shell(host_of(member)).tunnel("127.0.0.1", slot_of(member).client_port)
        if port not in self._etcd:
            self._etcd[port] = EtcdClient(member, f"https://127.0.0.1:{port}", self._context(Trust.ETCD))
        return self._etcd[port]

    async def external_etcd(self, etcd: ExternalEtcd, endpoint: str, control_plane: str) -> EtcdClient:
        """Connect to the endpoint as this control-plane node's API server does."""
        url = urlsplit(endpoint)
        port = await self.shell(control_plane).tunnel(url.hostname or "", url.port or ports.ETCD_CLIENT)
        key = port, etcd.ca, etcd.cert
        if key not in self._external:
            tls = tls_context(etcd.ca, etcd.cert, etcd.key) if etcd.ca and url.scheme == "https" else None
            name = f"{endpoint} (from {control_plane})"
            self._external[key] = EtcdClient(name, f"{url.scheme}://127.0.0.1:{port}", tls, url.hostname)
        return self._external[key]

    async def any_external_etcd(self, etcd: ExternalEtcd, control_plane: str) -> EtcdClient:
        return await _first_with_a_leader(
            partial(self.external_etcd, etcd, each, control_plane) for each in etcd.endpoints
        )

    async def etcd_cluster(self, record: Record) -> EtcdClient:
        """A member, with a leader, of the etcd that this record names."""
        if external := record.spec.etcd.external:
            reached = (name for name in record.state_replicas if name in self.shells)
            return await self.any_external_etcd(external, next(reached, record.state_replicas[0]))
        return await _first_with_a_leader(partial(self.etcd, member) for member in RenderContext(record).member_names)

    async def kube(self, name: str) -> KubeClient:
        """Connect to this control-plane node's own API server."""
        assert self._record
        port = await self.shell(name).tunnel(
            str(self.hosts[name].address), self._record.spec.kubernetes.api_server.port
        )
        if port not in self._kube:
            self._kube[port] = KubeClient(name, f"https://127.0.0.1:{port}", self._context(Trust.KUBERNETES))
        return self._kube[port]

    async def served_certificate(self, name: str, port: int, address: str | None = None) -> bytes:
        """The certificate, as DER, that a server on this host, or at `address`, shows. It is not verified here."""
        tunnel = self.shell(name).brief_tunnel(address or str(self.hosts[name].address), port)
        try:
            async with tunnel as near_end, asyncio.timeout(10):
                _, writer = await asyncio.open_connection("127.0.0.1", near_end, ssl=read_only())
        except OSError as error:
            raise UnreachableError(f"{name}: nothing answered at port {port} ({cause_of(error)}).") from error
        certificate: bytes = writer.get_extra_info("ssl_object").getpeercert(binary_form=True)
        # A graceful close reads etcd's alert that no certificate was shown, and leaves it in OpenSSL's queue of errors.
        # That queue is the thread's, so the next read on any other connection would fail with it.
        writer.transport.abort()
        return certificate

    async def any_api_server(self, control_planes: Sequence[str]) -> KubeClient:
        """Connect to the first of these API servers that is ready."""
        errors = []
        for name in control_planes:
            try:
                client = await self.kube(name)
                await client.text("/readyz")
            except KeelwrightError as error:
                errors.append(noted(error))
            else:
                return client
        raise UnreachableError(" ".join(("No API server is ready.", *errors)))

    async def kube_at(self, name: str, address: str, port: int) -> KubeClient:
        """Whichever API server this host reaches at an address. The caller closes it."""
        port = await self.shell(name).tunnel(address, port)
        return KubeClient(name, f"https://127.0.0.1:{port}", self._context(Trust.KUBERNETES))

    async def close(self) -> None:
        self._to_close += [*self._etcd.values(), *self._external.values(), *self._kube.values()]
        await asyncio.gather(*(client.close() for client in self._to_close), return_exceptions=True)
        for connection in self.shells.values():
            connection.close()
        self._dialer.close()
        if self._spares:
            await self._spares.close()

    async def _dial(self, name: str, access: Access | NoAccess, turn: asyncio.Semaphore) -> None:
        self.untrusted.pop(name, None)
        if isinstance(access, NoAccess):
            is_absent = access in (NoAccess.ABSENT, NoAccess.DETACHED)
            self.lose(name, Unobserved(access.value, is_absent, access is NoAccess.DETACHED))
            return
        if self._record and name in self._record.hosts:
            recorded, written = self._record.hosts[name].host.address, self.stand_ins.written(self.hosts[name]).address
            access = replace(access, former_address=str(recorded)) if recorded != written else access
        self._access[name] = access
        if access.image:
            self.images[name] = access.image
        try:
            async with turn:
                with waiting(f"{name} has not answered over SSH yet"):
                    self.shells[name] = await self._dialer.dial(name, access)
            self.unobserved.pop(name, None)
            self._dropped.discard(name)
        except (RefusedError, UnreachableError) as error:
            if isinstance(error, RefusedError):
                self.untrusted[name] = error
            self.lose(name, unobserved_after(name, error))

    def _context(self, trust: Trust) -> ssl.SSLContext:
        assert self._record
        if trust not in self._tls:
            self._tls[trust] = client_context(self._record.keys, trust)
        return self._tls[trust]


def _trust(record: Record, trust: Trust) -> tuple[str, str]:
    return record.keys.bundle(trust), record.keys.authorities[trust].public


def noted(error: KeelwrightError) -> str:
    """Log an error that is handled, and return its message as one sentence for a snapshot or another message."""
    log_handled(error)
    return " ".join(error.message.split()).rstrip(".") + "."


def unobserved_because(name: str, message: str) -> Unobserved:
    return Unobserved(message.removeprefix(f"{name}: ").rstrip("."))


def unobserved_after(name: str, error: KeelwrightError) -> Unobserved:
    log_handled(error)
    unobserved = unobserved_because(name, error.message)
    if error.code == Code.LOGIN:
        # Each of these ends with its own advice.
        advice = unobserved.reason.rpartition(": ")[2]
        return replace(unobserved, alive=True, remedy=f"{advice[:1].upper()}{advice[1:]}.")
    if isinstance(error, UnreachableError):
        return unobserved
    return replace(unobserved, remedy=error.remedy or f"Fix that on {name}.")


async def _first_with_a_leader(candidates: Iterable[Callable[[], Awaitable[EtcdClient]]]) -> EtcdClient:
    errors = []
    for connect in candidates:
        try:
            client = await connect()
            status = await client.status()
        except KeelwrightError as error:
            errors.append(noted(error))
            continue
        if status.leader_id and not status.learner:
            return client
        errors.append(f"{client.host}: it has no leader, or does not vote.")
    raise UnreachableError(" ".join(("No etcd member can serve requests.", *errors)))
