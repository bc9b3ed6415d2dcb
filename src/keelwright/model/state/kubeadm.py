"""A cluster that kubeadm runs, as it is found on the hosts."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

from keelwright.model import paths
from keelwright.model.services import API_SERVER, CONTROLLER_MANAGER, ETCD, SCHEDULER
from keelwright.model.state.record import Keys

# In the order in which they are taken over. kubeadm's API server knows only the member beside it, so it goes first.
POD_NAMES = (API_SERVER, CONTROLLER_MANAGER, SCHEDULER, ETCD)
# kubeadm's manifests, the kubelet's unit and the certificates wait here for a `rollback`.
PARKED = f"{paths.STATE}/kubeadm"
# Lists the folders of keys that stay where they are, until the host is reset.
LEFT_KEYS = f"{PARKED}/.left-keys"
ETCD_ENVIRONMENT = "/etc/etcd.env"
# A pattern for grep: the line by which Kubespray's etcd.service is known.
ETCD_UNIT_SIGN = f"EnvironmentFile=-\\?{ETCD_ENVIRONMENT}"
# Kubespray's nodes reach the API on localhost, through one of these.
PROXY_MANIFESTS = (f"{paths.STATIC_PODS}/nginx-proxy.yml", f"{paths.STATIC_PODS}/haproxy.yml")


def manifest_path(component: str) -> str:
    return f"{paths.STATIC_PODS}/{component}.yaml"


@dataclass(frozen=True)
class EtcdUnit:
    """A member that systemd runs, as Kubespray sets it up."""

    version: str
    command: tuple[str, ...]
    environment: tuple[str, ...] = field(repr=False)


@dataclass(frozen=True)
class KubeadmHost:
    # By path: the manifests, the CA of `etcd_unit`, and the certificates as if they were in kubeadm's usual folder.
    files: Mapping[str, str] = field(repr=False)
    # By component, then by the path that it sees: the text files that it reads.
    named_files: Mapping[str, Mapping[str, str]] = field(repr=False)
    # Those of kubeadm's pods that run.
    running: frozenset[str]
    # Empty if it does not run.
    kubelet_command: tuple[str, ...]
    kubelet_config: str
    # As the administrator's kubeconfig has it.
    server_url: str
    kubelet_server_url: str = ""
    # Where the certificates really are.
    pki_folder: str = paths.KUBEADM_PKI
    etcd_unit: EtcdUnit | None = None

    def in_pki(self, path: str) -> str | None:
        """The name of `path` below the certificates' folder, if that is where it is."""
        folders = (f"{self.pki_folder}/", f"{paths.KUBEADM_PKI}/")
        return next((path.removeprefix(each) for each in folders if path.startswith(each)), None)


@dataclass(frozen=True)
class Inheritance:
    """What a takeover needs, and a cluster file must not hold."""

    digest: str
    keys: Keys = field(repr=False)
    etcd_data: str
    first_expiry: datetime


def digest_of(hosts: Mapping[str, KubeadmHost]) -> str:
    """A digest of everything that `adopt` wrote the cluster file from."""
    read = [
        (
            name,
            [host.files.get(path) for path in (*map(manifest_path, POD_NAMES), f"{paths.KUBEADM_PKI}/ca.crt")],
            host.kubelet_command,
            host.kubelet_config,
            *([unit.version, unit.command, sorted(unit.environment)] if (unit := host.etcd_unit) else ()),
        )
        for name, host in sorted(hosts.items())
    ]
    return hashlib.sha256(repr(read).encode()).hexdigest()[:32]
