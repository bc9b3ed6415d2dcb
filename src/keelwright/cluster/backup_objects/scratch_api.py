"""A kube-apiserver on the workstation that decodes what a scratch etcd holds."""

import asyncio
import json
import platform
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

from keelwright import pki
from keelwright.artifacts import ArtifactCache
from keelwright.artifacts.sources.package_clients import ProgramError, run
from keelwright.bundle.opened import Bundle
from keelwright.clients.kube import KubeClient
from keelwright.clients.log import tolerating
from keelwright.clients.tls import client_context
from keelwright.cluster.scratch_etcd import ScratchEtcd
from keelwright.errors import KeelwrightError
from keelwright.model import yaml_loader
from keelwright.model.catalog.artifacts import ARCHITECTURES, Artifact
from keelwright.model.catalog.version_rules import kubernetes_version_flags
from keelwright.model.certificates import Leaf
from keelwright.model.services import API_SERVER
from keelwright.model.state.record import EncryptionKey, Keys, Record, Trust
from keelwright.render.components.apiserver import encryption_config
from keelwright.render.context import RenderContext

_LOOPBACK = "127.0.0.1"
_SECONDS_TO_START, _SECONDS_TO_ANSWER = 300, 120
# Of the cluster's own flags, these decide what is served and where it is stored. Others may name a server to dial.
_INHERITED = ("etcd-prefix", "feature-gates", "runtime-config")


@asynccontextmanager
async def scratch_api_server(
    record: Record, binaries: Bundle | ArtifactCache, folder: Path
) -> AsyncIterator[KubeClient]:
    """`folder` is the scratch etcd's. The server has a CA of its own, so no credential of the cluster opens it."""
    release = RenderContext(record).release(API_SERVER, "")
    await binaries.unpack(Artifact(API_SERVER, release.version), folder, ARCHITECTURES[platform.machine()])
    keys, port = _write_keys(folder), _free_port()
    (folder / "encryption.json").write_text(json.dumps(_decryption(record)))
    flags = {
        "etcd-servers": ScratchEtcd.url,
        # Objects are read at the backup's revision, which must stay.
        "etcd-compaction-interval": 0,
        "watch-cache": "false",
        "encryption-provider-config": "encryption.json",
        **dict.fromkeys(("bind-address", "advertise-address"), _LOOPBACK),
        "secure-port": port,
        "endpoint-reconciler-type": "none",
        "service-cluster-ip-range": record.spec.network.service_ranges,
        **dict.fromkeys(("tls-cert-file", "tls-private-key-file"), "server.pem"),
        "client-ca-file": "ca.crt",
        "anonymous-auth": "false",
        "enable-priority-and-fairness": "false",
        "service-account-issuer": "scratch",
        **dict.fromkeys(("service-account-key-file", "service-account-signing-key-file"), "sa.key"),
        **kubernetes_version_flags(API_SERVER, release.version, release.emulated),
    }
    own = release.spec.kubernetes.api_server.extra_args
    pairs = (*flags.items(), *((name, value) for name in _INHERITED for value in own.get(name) or ()))
    argv = ("env", "-i", f"./{API_SERVER}", *(f"--{name}={value}" for name, value in pairs))
    server = asyncio.create_task(run(*argv, scratch=folder))
    tls = client_context(keys, Trust.KUBERNETES)
    client = KubeClient("the backup", f"https://{_LOOPBACK}:{port}", tls, _SECONDS_TO_ANSWER)
    try:
        await _await_ready(client, server)
        yield client
    finally:
        await client.close()
        server.cancel()
        await asyncio.gather(server, return_exceptions=True)


async def _await_ready(client: KubeClient, server: asyncio.Task[str]) -> None:
    remedy = "`keelwright backup verify` tells whether the backup itself is intact."
    try:
        async with asyncio.timeout(_SECONDS_TO_START):
            while not server.done():
                with tolerating(KeelwrightError):
                    await client.text("/readyz")
                    return
                await asyncio.sleep(0.1)
            await server
    except TimeoutError:
        raise KeelwrightError(f"A scratch API server was not ready within {_SECONDS_TO_START} s.", remedy) from None
    except ProgramError as error:
        cause = error.message.splitlines()[-1].strip()
        raise KeelwrightError(f"A scratch API server did not start: {cause}", remedy) from None


def _write_keys(folder: Path) -> Keys:
    now = datetime.now(UTC)
    keys, leaf = pki.new_keys(now), Leaf("server", Trust.KUBERNETES, "server", serves=("kubernetes",))
    serving = pki.issue_fresh(leaf, keys, now, timedelta(days=2))
    (folder / "ca.crt").write_text(keys.bundle(Trust.KUBERNETES))
    (folder / "server.pem").write_text(serving.public + serving.private)
    (folder / "sa.key").write_text(keys.service_account.private)
    return keys


def _free_port() -> int:
    with socket.create_server((_LOOPBACK, 0)) as taken:
        return int(taken.getsockname()[1])


def _decryption(record: Record) -> object:
    """The cluster's own configuration if the file has one, less its KMS plugins, which run only on its hosts."""
    settings = record.spec.kubernetes.api_server
    paths = settings.extra_args.get("encryption-provider-config") or ()
    for file in (each for each in settings.files if each.path in paths):
        document = yaml_loader.load(file.content)
        for entry in document["resources"]:
            entry["providers"] = [*(each for each in entry["providers"] if "kms" not in each), {"identity": {}}]
        return document
    plain = EncryptionKey(name="plain", secret="", provider="identity")
    return encryption_config((*record.keys.encryption, *record.keys.shelved_encryption, plain))
