"""Verifies a backup by restoring it into a scratch etcd on the workstation and reading it."""

from keelwright.artifacts import default_cache_folder
from keelwright.artifacts.scratch import ScratchFolders
from keelwright.backup.stored_secrets import decrypts, is_encrypted
from keelwright.cluster.scratch_etcd import ScratchEtcd, does_not_restore, restored_etcd
from keelwright.model.reports.events import Emit, Note
from keelwright.model.spec.cluster import ClusterSpec
from keelwright.model.state.backups import OpenBackup, VerifiedBackup
from keelwright.render.context import RenderContext


async def verify_backup(backup: OpenBackup, spec: ClusterSpec | None, emit: Emit) -> VerifiedBackup:
    """`spec` is the operator's file, which may name a mirror."""
    cache = default_cache_folder()
    # In the cache, because /tmp may be memory, and because what a killed run leaves there is swept away.
    async with ScratchFolders(cache).exclusive("verify", lambda: emit(Note("Waiting for another verify"))) as folder:
        scratch = await restored_etcd(backup, spec, emit, folder)
        async with scratch.serving(backup):
            return await _examine(backup, scratch)


async def _examine(backup: OpenBackup, etcd: ScratchEtcd) -> VerifiedBackup:
    record, prefix = backup.record, f"{RenderContext(backup.record).etcd_prefix}secrets/"
    everything, secrets = await etcd.first_under("", "--keys-only"), await etcd.first_under(prefix, "--keys-only")
    revision = int(everything["header"]["revision"])
    if revision < backup.revision:
        raise does_not_restore(backup, f"it ends at revision {revision}, and was taken at {backup.revision}.")
    decrypted, caveat = await _try_keys(backup, etcd, prefix)
    return VerifiedBackup(
        location=backup.location,
        cluster=record.spec.name,
        cluster_uid=record.cluster_uid,
        taken=backup.taken,
        kubernetes_version=RenderContext(record).stored_version,
        etcd_version=backup.etcd_version,
        snapshot_bytes=backup.snapshot_bytes,
        revision=revision,
        keys=int(everything.get("count", 0)),
        secrets=int(secrets.get("count", 0)),
        decrypted_secret=decrypted,
        caveat=caveat,
    )


async def _try_keys(backup: OpenBackup, etcd: ScratchEtcd, prefix: str) -> tuple[str | None, str | None]:
    """A Secret that was decrypted, and a caveat. All are tried, since a rotation leaves them under several keys."""
    record = backup.record
    keys = (*record.keys.encryption, *record.keys.shelved_encryption)
    is_foreign = "encryption-provider-config" in record.spec.kubernetes.api_server.extra_args
    inherited = tuple(f"k8s:enc:{key.provider}:v1:{key.name}:".encode() for key in keys if key.provider != "secretbox")
    decrypted, caveat = None, None
    async for key, value in etcd.all_under(prefix):
        name = key.removeprefix(prefix)
        if decrypts(value, keys):
            decrypted = decrypted or name
        elif not is_encrypted(value):
            caveat = caveat or f"The Secret {name} is stored unencrypted, so the encryption keys were not tried on it."
        elif is_foreign or value.startswith(inherited):
            caveat = f"The Secret {name} was not decrypted: the cluster has an encryption configuration of its own."
        else:
            raise does_not_restore(backup, f"none of its encryption keys opens the Secret {name}.")
    if not (decrypted or caveat):
        caveat = "The cluster held no Secret, so its encryption keys were not tried."
    return decrypted, caveat
