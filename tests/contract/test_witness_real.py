"""The witness against a real etcd and kube-apiserver on loopback."""

import asyncio
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime, timedelta

import httpx2
import pytest

from keelwright import pki
from keelwright.artifacts import ArtifactCache, default_cache_folder
from keelwright.drill.credentials import Credentials
from keelwright.drill.history import Protocol, from_json, to_json
from keelwright.drill.judge import judge
from keelwright.drill.keys import KEYS, LABEL
from keelwright.drill.routes import DirectRoute
from keelwright.drill.wiring import NodeRoute
from keelwright.drill.witness import witness
from keelwright.errors import UnreachableError
from keelwright.model.artifacts import Artifact
from keelwright.model.certificates import Leaf
from keelwright.model.record import Trust
from keelwright.render.credentials import portable_kubeconfig
from keelwright.ssh.connection import Connection, asyncssh

LOOPBACK = "127.0.0.1"
CONFIG_MAPS = "/api/v1/namespaces/default/configmaps"


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server((LOOPBACK, 0))).getsockname()[1] for _ in range(count)]


@contextmanager
def running(program, flags):
    with program.with_suffix(".log").open("w") as log:
        argv = [program, *(f"--{name}={value}" for name, value in flags.items())]
        process = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd=program.parent)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


class Api:
    def __init__(self, folder, stack):
        self._folder, self._stack = folder, stack
        self.port, self._etcd_port, self._peer_port = free_ports(3)
        now, day = datetime.now(UTC), timedelta(days=1)
        keys = pki.new_keys(now)
        serving = pki.issue_fresh(Leaf("server", Trust.KUBERNETES, "server", serves=(LOOPBACK,)), keys, now, day)
        admin = pki.issue_fresh(Leaf("admin", Trust.KUBERNETES, "admin", ("system:masters",)), keys, now, day)
        (folder / "ca.crt").write_text(keys.authorities[Trust.KUBERNETES].public)
        (folder / "server.pem").write_text(serving.public + serving.private)
        (folder / "sa.key").write_text(keys.service_account.private)
        url = f"https://{LOOPBACK}:{self.port}"
        self.credentials = Credentials.from_kubeconfig(portable_kubeconfig("test", url, keys, "admin", admin))
        self.http = stack.enter_context(httpx2.Client(base_url=url, verify=self.credentials.http1, trust_env=False))
        self.server = None

    def start_etcd(self):
        clients, peers = f"http://{LOOPBACK}:{self._etcd_port}", f"http://{LOOPBACK}:{self._peer_port}"
        flags = {
            "listen-client-urls": clients,
            "advertise-client-urls": clients,
            "listen-peer-urls": peers,
            "initial-advertise-peer-urls": peers,
            "initial-cluster": f"default={peers}",
            "unsafe-no-fsync": "true",
        }
        self._stack.enter_context(running(self._folder / "etcd", flags))

    def start_server(self):
        flags = {
            "etcd-servers": f"http://{LOOPBACK}:{self._etcd_port}",
            "bind-address": LOOPBACK,
            "advertise-address": LOOPBACK,
            "secure-port": self.port,
            "endpoint-reconciler-type": "none",
            "service-cluster-ip-range": "10.96.0.0/24",
            "tls-cert-file": "server.pem",
            "tls-private-key-file": "server.pem",
            "client-ca-file": "ca.crt",
            "service-account-issuer": "test",
            "service-account-key-file": "sa.key",
            "service-account-signing-key-file": "sa.key",
            # Its highest value: real GOAWAYs in the middle of the traffic.
            "goaway-chance": 0.02,
        }
        self.server = self._stack.enter_context(running(self._folder / "kube-apiserver", flags))
        while not self._is_ready():
            assert self.server.poll() is None, (self._folder / "kube-apiserver.log").read_text()[-2000:]
            time.sleep(0.2)

    def kill_server(self):
        self.server.kill()
        self.server.wait()

    def route(self, name="endpoint"):
        return DirectRoute(name, [(LOOPBACK, self.port)])

    def leftovers(self):
        return self.http.get(CONFIG_MAPS, params={"labelSelector": LABEL}).json()["items"]

    def _is_ready(self):
        with suppress(httpx2.TransportError):
            return all(self.http.get(path).is_success for path in ("/readyz", "/api/v1/namespaces/default"))
        return False


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    folder = tmp_path_factory.mktemp("api")
    for artifact in (Artifact("kube-apiserver", "1.34.3"), Artifact("etcd", "3.5.16")):
        asyncio.run(ArtifactCache(default_cache_folder()).unpack(artifact, folder))
    with ExitStack() as stack:
        api = Api(folder, stack)
        api.start_etcd()
        api.start_server()
        yield api
    for program in ("kube-apiserver", "etcd", "etcdctl", "etcdutl"):
        (folder / program).unlink(missing_ok=True)


async def nothing():
    return 0


def witnessed_with_a_node(api, action):
    """The second route leads through an SSH server. `action` is given the connection to that."""

    class Forwarder(asyncssh.SSHServer):
        def begin_auth(self, username):
            return False

        def connection_requested(self, host, port, *origin):
            return (host, port) == (LOOPBACK, api.port)

    async def pretend_shell(process):
        await process.stdin.readuntil("\n}\n")
        process.stdout.write("--keelwright-begins--\n")
        await process.stdin.read()
        process.exit(0)

    async def run():
        key = asyncssh.generate_private_key("ssh-ed25519")
        serving = {"server_factory": Forwarder, "server_host_keys": [key], "process_factory": pretend_shell}
        alone = {"known_hosts": None, "config": None, "client_keys": None, "agent_path": None, "username": "root"}
        async with (
            asyncssh.listen(LOOPBACK, 0, **serving) as server,
            asyncssh.connect(LOOPBACK, server.get_port(), **alone) as ssh,
        ):
            routes = [api.route(), NodeRoute("service", Connection("w1", ssh), (LOOPBACK, api.port))]
            return await witness(routes, api.credentials, lambda: action(ssh))

    return asyncio.run(run())


def test_a_quiet_run_is_clean_and_uses_every_protocol_on_every_route(api):
    history = witnessed_with_a_node(api, lambda ssh: nothing())
    report = judge(history)
    assert report.passed, (report.incidents, report.troubles)
    for figures in report.routes.values():
        assert all(figures.acknowledged_by_protocol[protocol] for protocol in Protocol)
        assert figures.reads
        assert figures.events
    assert len(history.final) == KEYS
    assert from_json(to_json(history)) == history
    assert api.leftovers() == []


def test_a_lost_ssh_connection_is_the_witness_s_own_trouble(api):
    async def hang_up(ssh):
        ssh.abort()
        return 0

    report = judge(witnessed_with_a_node(api, hang_up))
    assert [(each.route, "SSH" in each.message) for each in report.troubles] == [("service", True)]
    assert (report.passed, report.failed, report.lost, report.missed_events) == (False, 0, 0, 0)


def test_a_write_that_is_undone_behind_its_back_is_lost(api):
    def undo_one():
        written = next(each for each in api.leftovers() if each["data"]["value"] != "0")
        blank = [{"op": "replace", "path": "/data", "value": {"value": "0", "replaced": "0"}}]
        path = f"{CONFIG_MAPS}/{written['metadata']['name']}"
        api.http.patch(path, json=blank, headers={"Content-Type": "application/json-patch+json"}).raise_for_status()
        return 0

    report = judge(asyncio.run(witness([api.route()], api.credentials, lambda: asyncio.to_thread(undo_one))))
    assert report.lost
    assert not report.passed


def test_the_action_does_not_run_unless_every_route_works(api):
    async def never():
        pytest.fail("the action ran")

    routes = [api.route(), DirectRoute("service", [(LOOPBACK, *free_ports(1))])]
    with pytest.raises(UnreachableError, match="service: cannot connect: Connection refused"):
        asyncio.run(witness(routes, api.credentials, never, patience=0))
    assert api.leftovers() == []


def test_a_killed_server_fails_requests_and_loses_nothing(api):
    def kill_and_start():
        api.kill_server()
        # A new server listens almost at once, and clients would merely wait for it.
        time.sleep(1)
        api.start_server()
        return 0

    report = judge(asyncio.run(witness([api.route()], api.credentials, lambda: asyncio.to_thread(kill_and_start))))
    assert not report.passed
    assert report.failed == sum(each.count for each in report.failures) > 0
    assert (report.lost, report.stale_reads, report.missed_events, report.reordered_events) == (0, 0, 0, 0)
    assert report.troubles == ()
    assert api.leftovers() == []
