"""A real etcd on loopback without TLS, and a way to look into it that shares no code with the copies under test."""

import asyncio
import json
import subprocess
import time
import urllib.request
from base64 import b64decode, b64encode
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from keelwright.artifacts import ArtifactCache, default_cache_folder
from keelwright.clients.etcd import EtcdClient
from keelwright.model.catalog.artifacts import Artifact
from tests.contract.ports import free_port
from tests.contract.sshd import TIMEOUT

VERSION, OLD_VERSION = "3.5.16", "3.4.23"
_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def b64(raw):
    return b64encode(raw).decode()


def until(condition):
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


class HookedClient(EtcdClient):
    """Calls `hook(route, request)` before each request, so that a test can interfere at an exact moment."""

    def __init__(self, host, url, hook=None):
        super().__init__(host, url, None)
        self.hook = hook

    async def call(self, route, request, *timeout, **limits):
        if self.hook:
            self.hook(route, request)
        answer = await super().call(route, request, *timeout, **limits)
        # As etcd 3.7 answers, which `source: packages` does not have.
        for pair in answer.get("kvs", ()) if is_listing(route, request) else ():
            pair.pop("lease", None)
        return answer


def at(is_moment, action, nth=1):
    """A hook that acts once, before the nth request that fits."""
    seen = 0

    def hook(route, request):
        nonlocal seen
        if is_moment(route, request):
            seen += 1
            if seen == nth:
                action()

    return hook


def is_page(route, request):
    return route == "kv/range" and "range_end" in request and not request["keys_only"]


def is_listing(route, request):
    return route == "kv/range" and request.get("keys_only")


def is_batch(route, request):
    return route == "kv/txn" and "request_put" in request["success"][0]


class KilledError(Exception):
    pass


def kill():
    raise KilledError


@dataclass
class PlainEtcd:
    url: str

    def post(self, route, **request):
        with _OPENER.open(f"{self.url}/v3/{route}", json.dumps(request).encode(), TIMEOUT) as answer:
            return json.loads(answer.readline() if route == "lease/keepalive" else answer.read())

    def put(self, key, value=b"", lease=0):
        self.post("kv/put", key=b64(key), value=b64(value), lease=str(lease))

    def put_many(self, values):
        puts = [{"request_put": {"key": b64(key), "value": b64(value)}} for key, value in values.items()]
        for start in range(0, len(puts), 100):
            self.post("kv/txn", success=puts[start : start + 100])

    def delete(self, key):
        self.post("kv/deleterange", key=b64(key))

    def grant(self, lease, seconds):
        self.post("lease/grant", ID=str(lease), TTL=seconds)

    def revoke(self, lease):
        self.post("lease/revoke", ID=str(lease))

    def seconds_left(self, lease):
        return int(self.post("lease/timetolive", ID=str(lease)).get("TTL", 0))

    def compact(self):
        self.post("kv/compaction", revision=self.revision())

    def revision(self):
        return int(self.post("kv/range", key=b64(b"none"))["header"]["revision"])

    def held(self, prefix=b"/registry/"):
        """Each key's value and lease."""
        return {key: (b64decode(kv.get("value", "")), int(kv.get("lease", 0))) for key, kv in self._range(prefix)}

    def revisions(self, prefix=b"/registry/"):
        return {key: int(kv["mod_revision"]) for key, kv in self._range(prefix)}

    def first_watch_event(self, start):
        request = {"create_request": {"key": b64(b"/"), "range_end": b64(b"0"), "start_revision": start}}
        with _OPENER.open(f"{self.url}/v3/watch", json.dumps(request).encode(), TIMEOUT) as answer:
            assert json.loads(answer.readline())["result"]["created"]
            return json.loads(answer.readline())["result"]

    def answers(self):
        with suppress(OSError):
            return "leader" in self.post("maintenance/status")
        return False

    def _range(self, prefix):
        answer = self.post("kv/range", key=b64(prefix), range_end=b64(prefix[:-1] + b"0"))
        return [(b64decode(kv["key"]), kv) for kv in answer.get("kvs", ())]


def etcd_programs(folder, version=VERSION):
    binaries = folder / f"etcd-{version}"
    if not binaries.exists():
        asyncio.run(ArtifactCache(default_cache_folder()).unpack(Artifact("etcd", version), binaries))
    return binaries


@contextmanager
def running_etcd(binaries, data, *extra_flags):
    store, peer_url = PlainEtcd(f"http://127.0.0.1:{free_port()}"), f"http://127.0.0.1:{free_port()}"
    flags = {
        "data-dir": data,
        **dict.fromkeys(("listen-client-urls", "advertise-client-urls"), store.url),
        **dict.fromkeys(("listen-peer-urls", "initial-advertise-peer-urls"), peer_url),
        "initial-cluster": f"default={peer_url}",
        "heartbeat-interval": 5,
        "election-timeout": 25,
        "logger": "zap",
        "log-level": "error",
    }
    command = [binaries / "etcd", *(f"--{name}={value}" for name, value in flags.items()), *extra_flags]
    with subprocess.Popen(command) as process:
        try:
            until(store.answers)
            yield store
        finally:
            process.kill()


def fill_awkwardly(store):
    """With neighbours of the prefix, which no copy may touch."""
    store.put_many({b"/registry/pods/%04d" % number: b"pod %d" % number for number in range(300)})
    store.put_many({b"/registry/\0": b"", b"/registry/\xff\xff": bytes(range(256)), b"/registry/a\n/\xff/b": b"\0"})
    store.put_many({b"/registry/": b"the folder", b"/registry": b"no", b"/registry0": b"no", b"/registry2/a": b"no"})
    store.grant(2**63 - 1, 600)
    store.put(b"/registry/events/a", b"leased", 2**63 - 1)
    store.put(b"/registry/events/b", b"leased too", 2**63 - 1)
