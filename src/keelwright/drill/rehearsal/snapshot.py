"""Makes the backup's data harmless in a scratch etcd, before any API server, controller or kubelet has seen it."""

import json
import re
import uuid
from collections.abc import AsyncGenerator, Collection
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from keelwright.backup.stored_secrets import is_encrypted
from keelwright.backup.streams import CHUNK
from keelwright.clients.tasks import in_thread
from keelwright.cluster.scratch_etcd import ScratchEtcd
from keelwright.drill.rehearsal.guard import guard_objects
from keelwright.drill.rehearsal.set_aside import Omissions, Why
from keelwright.files import sha256_of
from keelwright.model.state.backups import OpenBackup
from keelwright.model.state.kube import KubeObject
from keelwright.model.state.record import Keys, Record

# Folders of keys, below the API servers' prefix. Controllers make these again for the lab's own hosts.
_DELETED = {
    "pods/": Why.PODS,
    "minions/": Why.NODES,
    "services/endpoints/": Why.ENDPOINTS,
    "endpointslices/": Why.ENDPOINTS,
    **dict.fromkeys(("csinodes/", "leases/kube-node-lease/", "masterleases/", "peerserverleases/")),
}
_WEBHOOKS = ("mutatingwebhookconfigurations/", "validatingwebhookconfigurations/")
_API_SERVICES = "apiregistration.k8s.io/apiservices/"
_DEFINITIONS = "apiextensions.k8s.io/customresourcedefinitions/"
_DNS = re.compile(r"(deployments|configmaps)/kube-system/coredns(-canary)?|replicasets/kube-system/coredns-[a-z0-9]+")


class SnapshotEditor:
    def __init__(self, etcd: ScratchEtcd, prefix: str, omitted: Omissions) -> None:
        self._etcd, self._prefix, self._omitted = etcd, prefix, omitted

    async def remove_production(self) -> None:
        """Without Pods, no kubelet has anything of production's to run, whatever its node is called."""
        for folder, why in _DELETED.items():
            count = await self._etcd.delete_under(self._prefix + folder)
            if why:
                self._omitted.count(why, count)
        for folder in _WEBHOOKS:
            keys = await self._etcd.keys_under(self._prefix + folder)
            self._omitted.name(Why.WEBHOOKS, *(key.removeprefix(self._prefix) for key in keys))
        async for key, body in self._objects(_API_SERVICES):
            if body["spec"].get("service"):
                await self._etcd.delete(key)
                self._omitted.name(Why.AGGREGATED, body["metadata"]["name"])
        async for key, body in self._objects(_DEFINITIONS):
            if body["spec"].get("conversion", {}).get("strategy") == "Webhook":
                body["spec"]["conversion"] = {"strategy": "None"}
                await self._etcd.put(key, json.dumps(body, separators=(",", ":"), ensure_ascii=False).encode())
                self._omitted.name(Why.CONVERSIONS, body["metadata"]["name"])

    async def remove_dns(self) -> None:
        """The restore makes it anew, without the manual edits that could keep it from passing the guard."""
        for resource in ("deployments", "replicasets", "configmaps"):
            for key in await self._etcd.keys_under(f"{self._prefix}{resource}/kube-system/coredns"):
                if _DNS.fullmatch(key.removeprefix(self._prefix)):
                    await self._etcd.delete(key)

    async def remove_undecryptable(self, keys: Keys) -> None:
        """One such object keeps an API server from listing its whole resource."""
        readable = tuple(
            f"k8s:enc:{key.provider}:v1:{key.name}:".encode() for key in (*keys.encryption, *keys.shelved_encryption)
        )
        resources = set()
        async for key, value in self._etcd.all_under(self._prefix):
            if is_encrypted(value) and not value.startswith(readable):
                first, second, *_ = key.removeprefix(self._prefix).split("/")
                # Only the resources of a group with a dot in its name are in a folder of the group's.
                resources.add(f"{first}/{second}" if "." in first else first)
        for resource in resources:
            await self._etcd.delete_under(f"{self._prefix}{resource}/")
            self._omitted.name(Why.ENCRYPTED, resource)

    async def add_guard(self, name: str, prefixes: Collection[str]) -> None:
        """Under every prefix that the API servers have before or after the change. They read JSON as well."""
        now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
        for resource, body in guard_objects(name).items():
            body["metadata"] |= {"uid": str(uuid.uuid4()), "creationTimestamp": now, "generation": 1}
            for prefix in prefixes:
                await self._etcd.put(f"{prefix}{resource}/{name}", json.dumps(body).encode())

    async def _objects(self, folder: str) -> AsyncGenerator[tuple[str, KubeObject], None]:
        """Both of these resources are stored as JSON, unless the cluster encrypts them."""
        async for key, value in self._etcd.all_under(self._prefix + folder):
            with suppress(ValueError):
                yield key, json.loads(value)


async def backup_of_copy(original: OpenBackup, record: Record, snapshot: Path) -> OpenBackup:
    async def chunks() -> AsyncGenerator[bytes, None]:
        with snapshot.open("rb") as file:
            while chunk := await in_thread(file.read, CHUNK):
                yield chunk

    return replace(
        original,
        location="the prepared snapshot",
        record=record,
        snapshot_bytes=snapshot.stat().st_size,
        snapshot_sha256=await in_thread(sha256_of, snapshot),
        snapshot=chunks,
        history=(),
    )
