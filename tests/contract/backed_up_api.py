"""A cluster as far as `backup get` and `backup diff` need one: a real etcd, API server and sshd, and no nodes."""

import asyncio
import json
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx2

from keelwright import pki
from keelwright.artifacts import ArtifactCache, default_cache_folder
from keelwright.model.catalog.artifacts import Artifact
from keelwright.model.services import API_SERVER
from keelwright.render.credentials import portable_kubeconfig
from tests.contract.backup_node import ETCD, BackupNode, running_etcd, unpack_programs
from tests.contract.bare_processes import ADMIN, API_PORT, LOOPBACK, BareControlPlane, rendered
from tests.contract.sshd import running_sshd
from tests.unit import samples


class _OnLoopback(BackupNode):
    @property
    def as_host(self):
        return super().as_host | {"address": LOOPBACK}


@dataclass
class BackedUpApi:
    folder: Path
    node: BackupNode
    http: httpx2.Client

    def kubectl(self, *words, stdin=""):
        command = [self.folder / "kubectl", "--kubeconfig=kubeconfig", "--cache-dir=kubectl-cache", *words]
        done = subprocess.run(command, cwd=self.folder, env={}, input=stdin, text=True, capture_output=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def back_up(self):
        """Returns a copy on the workstation."""
        on_host = self.node.file_at(self.node.back_up())
        subprocess.run(["cp", on_host, self.folder], check=True)
        return str(self.folder / on_host.name)


@contextmanager
def backed_up_api(folder, *api_server_flags):
    for name in ("programs", "etcd", "sshd", "api"):
        (folder / name).mkdir()
    binaries, bare = unpack_programs(folder / "programs"), BareControlPlane(folder / "api")
    asyncio.run(ArtifactCache(default_cache_folder()).unpack(Artifact("kubectl", "1.34.3"), folder))
    port, keys = bare.ports[API_PORT], samples.keys()
    kubeconfig = portable_kubeconfig("t", f"https://{LOOPBACK}:{port}", keys, "a", pki.derive(ADMIN, keys, "host"))
    (folder / "kubeconfig").write_text(json.dumps(kubeconfig))
    flags = (f"--secure-port={port}", "--endpoint-reconciler-type=none", "--disable-admission-plugins=ServiceAccount")
    with (
        running_etcd(binaries / "etcd" / ETCD.version, folder / "etcd", "https", "--unsafe-no-fsync") as etcd,
        bare.running(rendered(API_SERVER), *flags, f"--etcd-servers={etcd.url}", *api_server_flags),
        running_sshd(folder / "sshd") as server,
        bare.client() as http,
    ):
        node = _OnLoopback(server, binaries)
        node.found(etcd, kubernetes={"version": "1.34.3", "apiServer": {"port": port}})
        yield BackedUpApi(folder, node, http)
