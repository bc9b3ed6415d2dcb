"""Reads a backup's objects through a scratch etcd and API server.

The API server must not act on the cluster's data: it would call webhooks and aggregated APIs, and load every Secret
and pod into memory. So all but the CustomResourceDefinitions is deleted from the scratch etcd first, and the objects
are read at the revision before that. This also hides what the API server writes as it starts.
"""

import json
import re
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import Self

from keelwright.artifacts import default_cache_folder
from keelwright.artifacts.scratch import ScratchFolders
from keelwright.clients.kube import ApiError, KubeClient
from keelwright.cluster.backup_objects.resources import SMALL_PAGE, Resource, listed, resources_of
from keelwright.cluster.backup_objects.scratch_api import scratch_api_server
from keelwright.cluster.bundles import binaries_for
from keelwright.cluster.scratch_etcd import ScratchEtcd, restored_etcd
from keelwright.errors import InputError, KeelwrightError
from keelwright.model.reports.events import Emit, Note, activity
from keelwright.model.spec.cluster import ClusterSpec
from keelwright.model.spec.syntax.values import DNS_LABEL
from keelwright.model.state.backups import OpenBackup
from keelwright.model.state.kube import KubeObject
from keelwright.render.context import RenderContext

_ENCRYPTED = "If a KMS plugin encrypts them, only a cluster with that plugin can read them: use `backup restore`."


@dataclass(frozen=True)
class Selection:
    """None stands for all."""

    kind: str | None
    name: str | None
    namespace: str | None

    @classmethod
    def of(cls, kind: str | None, name: str | None, namespace: str | None) -> Self:
        if kind and name is None and "/" in kind:
            kind, _, name = kind.partition("/")
        if namespace is not None and not re.fullmatch(DNS_LABEL, namespace):
            raise InputError(f"{namespace!r} is not the name of a namespace.", "Use lower-case letters, digits and -.")
        if name is not None and (not name or "/" in name):
            raise InputError(f"{name!r} is not the name of an object.", "Give its namespace with -n.")
        return cls(kind, name, namespace)


@dataclass(frozen=True)
class StoredObjects:
    backup: OpenBackup
    # By their full names.
    resources: dict[str, Resource]
    etcd: ScratchEtcd
    api: KubeClient
    revision: int

    async def read(
        self, resource: Resource, namespace: str | None, name: str | None = None
    ) -> AsyncIterator[KubeObject]:
        try:
            if resource.needs_webhook:
                found = self._as_stored(resource, namespace, name)
            else:
                found = listed(self.api, resource, namespace, name, revision=self.revision)
            async for body in found:
                yield body
        except (ApiError, ValueError) as error:
            cause = error.output if isinstance(error, ApiError) else "they are not stored as JSON"
            raise KeelwrightError(f"The backup's {resource} cannot be read: {cause}.", _ENCRYPTED) from None

    async def _as_stored(
        self, resource: Resource, namespace: str | None, name: str | None
    ) -> AsyncIterator[KubeObject]:
        """The API server would call the conversion webhook. Each object comes in the version that it was written in."""
        folder = f"{RenderContext(self.backup.record).etcd_prefix}{resource.group}/{resource.plural}/"
        folder += f"{namespace}/" if namespace and resource.is_namespaced else ""
        async for key, value in self.etcd.all_under(folder, revision=self.revision, page_size=SMALL_PAGE):
            if name in (None, key.rpartition("/")[2]):
                yield json.loads(value)


@asynccontextmanager
async def stored_objects(backup: OpenBackup, spec: ClusterSpec | None, emit: Emit) -> AsyncIterator[StoredObjects]:
    """`spec` is the operator's file, which may name a mirror."""
    record, folders = backup.record, ScratchFolders(default_cache_folder())
    async with AsyncExitStack() as stack:
        folder = await stack.enter_async_context(
            folders.exclusive("objects", lambda: emit(Note("Waiting for another command that reads a backup")))
        )
        with activity(emit, "Restore it into a scratch etcd"):
            etcd = await restored_etcd(backup, spec, emit, folder)
            await stack.enter_async_context(etcd.serving(backup))
            revision = int((await etcd.first_under("", "--keys-only"))["header"]["revision"])
            await etcd.keep_only(f"{RenderContext(record).etcd_prefix}apiextensions.k8s.io/")
        with activity(emit, "Start a scratch API server"):
            binaries = binaries_for(spec or record.spec, emit, lambda: record)
            api = await stack.enter_async_context(scratch_api_server(record, binaries, folder))
            resources = await resources_of(api)
        yield StoredObjects(backup, resources, etcd, api, revision)
