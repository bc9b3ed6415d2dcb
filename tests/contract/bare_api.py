"""A real etcd and kube-apiserver on loopback, without nodes."""

import asyncio
import json
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime, timedelta

import httpx2

from keelwright import pki
from keelwright.artifacts import ArtifactCache, default_cache_folder
from keelwright.drill.witness.keys import LABEL
from keelwright.drill.witness.routes import DirectRoute
from keelwright.drill.witness.wire import Credentials
from keelwright.model.catalog.artifacts import Artifact
from keelwright.model.certificates import Leaf
from keelwright.model.state.record import Trust
from keelwright.render.credentials import portable_kubeconfig
from tests.contract.ports import free_port

LOOPBACK = "127.0.0.1"
CONFIG_MAPS = "/api/v1/namespaces/default/configmaps"


def free_ports(count):
    return [free_port() for _ in range(count)]


@contextmanager
def running(binary, flags):
    with binary.with_suffix(".log").open("w") as log:
        argv = [binary, *(f"--{name}={value}" for name, value in flags.items())]
        process = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd=binary.parent)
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
        serving = pki.issue_fresh(
            Leaf("server", Trust.KUBERNETES, "server", serves=(LOOPBACK, "kubernetes")), keys, now, day
        )
        admin = pki.issue_fresh(Leaf("admin", Trust.KUBERNETES, "admin", ("system:masters",)), keys, now, day)
        (folder / "ca.crt").write_text(keys.authorities[Trust.KUBERNETES].public)
        (folder / "server.pem").write_text(serving.public + serving.private)
        (folder / "sa.key").write_text(keys.service_account.private)
        url = f"https://{LOOPBACK}:{self.port}"
        self.kubeconfig = portable_kubeconfig("test", url, keys, "admin", admin)
        self.credentials = Credentials.from_kubeconfig(self.kubeconfig)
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
            "allow-privileged": "true",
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

    def start_controllers(self, *names):
        (self._folder / "kubeconfig").write_text(json.dumps(self.kubeconfig))
        flags = {"kubeconfig": "kubeconfig", "controllers": ",".join(names), "leader-elect": "false", "secure-port": 0}
        self._stack.enter_context(running(self._folder / "kube-controller-manager", flags))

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


@contextmanager
def serving_api(folder, *controllers):
    binaries = ["kube-apiserver", *(["kube-controller-manager"] if controllers else [])]
    for artifact in (*(Artifact(name, "1.34.3") for name in binaries), Artifact("etcd", "3.5.16")):
        asyncio.run(ArtifactCache(default_cache_folder()).unpack(artifact, folder))
    with ExitStack() as stack:
        api = Api(folder, stack)
        api.start_etcd()
        api.start_server()
        if controllers:
            api.start_controllers(*controllers)
        yield api
    for binary in (*binaries, "etcd", "etcdctl", "etcdutl"):
        (folder / binary).unlink(missing_ok=True)
