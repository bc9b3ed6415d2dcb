"""The components' names, and a component as it is installed on a host: its files and binaries."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property

from keelwright.model.catalog.artifacts import Artifact

POD_NETWORK = "pod-network"
POD_RESOLVER = "pod-resolver"
CONTAINERD = "containerd"
ETCD = "etcd"
AUXILIARIES = ("etcd-aux1", "etcd-aux2")
ETCD_BALANCER = "etcd-balancer"
API_SERVER = "kube-apiserver"
# Not `haproxy`: that unit is the system's own, and may be the owner's balancer.
API_BALANCER = "api-balancer"
KEEPALIVED = "keepalived"
CONTROLLER_MANAGER = "kube-controller-manager"
SCHEDULER = "kube-scheduler"
KUBELET = "kubelet"
PROXY = "kube-proxy"
KUBE_ROUTER = "kube-router"
BACKUP = "keelwright-backup"
METRICS = "keelwright-metrics"

# Each is also the name of its systemd unit. Nothing depends on a later one.
COMPONENTS = (
    ETCD,
    *AUXILIARIES,
    ETCD_BALANCER,
    API_SERVER,
    API_BALANCER,
    KEEPALIVED,
    CONTROLLER_MANAGER,
    SCHEDULER,
    POD_NETWORK,
    POD_RESOLVER,
    CONTAINERD,
    PROXY,
    KUBELET,
    KUBE_ROUTER,
    BACKUP,
    METRICS,
)

# Each has a binary of the same name in every Kubernetes release.
KUBERNETES_BINARIES = (API_SERVER, CONTROLLER_MANAGER, SCHEDULER, KUBELET, PROXY)

# What `runtime: pods` runs as static pods.
POD_COMPONENTS = (ETCD, *AUXILIARIES, API_SERVER, CONTROLLER_MANAGER, SCHEDULER)

# What those pods need, in start order. A cluster without DNS has no pod-resolver.
UNDER_PODS = (POD_NETWORK, POD_RESOLVER, CONTAINERD, KUBELET)


class Effect(IntEnum):
    """What a running component needs to pick up a change to a file."""

    NONE = 0
    RELOAD = 1
    RESTART = 2


@dataclass(frozen=True)
class File:
    """A regular file, or with `is_link` a symbolic link to `content`."""

    path: str
    content: str = field(repr=False)
    mode: int = 0o600
    is_link: bool = False
    secret: bool = False
    effect: Effect = Effect.RESTART

    @cached_property
    def fingerprint(self) -> str:
        if self.is_link:
            return link_fingerprint(self.content)
        return f"{self.mode:o}:{hashlib.sha256(self.content.encode()).hexdigest()}"


def parse_fingerprints(lines: Iterable[str]) -> dict[str, str]:
    """Reads the output of hostscripts/files/fingerprints.sh."""
    found, modes, digests = {}, {}, {}
    for line in lines:
        match line.split(None, 2):
            case ["link", path, target]:
                found[path] = link_fingerprint(target)
            case ["mode", path, mode]:
                modes[path] = mode
            case [digest, path]:
                digests[path] = digest
    return found | {path: f"{modes[path]}:{digests[path]}" for path in modes.keys() & digests}


def link_fingerprint(target: str) -> str:
    return f"link:{target}"


@dataclass(frozen=True)
class Service:
    name: str
    files: tuple[File, ...]
    artifacts: tuple[Artifact, ...] = ()

    @cached_property
    def manifest(self) -> frozenset[str]:
        return frozenset(file.path for file in self.files)

    @cached_property
    def fingerprints(self) -> Mapping[str, str]:
        return {file.path: file.fingerprint for file in self.files}
