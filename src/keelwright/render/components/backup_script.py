"""The script that takes a backup on a control-plane node, put together from hostscripts/backup/*.sh."""

import json
import shlex
from pathlib import PurePosixPath

from keelwright import hostscripts
from keelwright.model import paths
from keelwright.model.spec.backup import S3, S3_SCHEME
from keelwright.model.spec.cluster import Host
from keelwright.model.state import backups
from keelwright.render.component import host_script
from keelwright.render.context import RenderContext
from keelwright.render.outbound import PROXY_VARIABLES

WORK = f"{paths.STATE}/backup-work"
# The line after which `streaming_script` prints the archive.
ARCHIVE_FOLLOWS = "archive follows"
NOTE_FUNCTIONS = host_script("backup/notes.sh", LAST_BACKUP=backups.LAST_BACKUP)


def streaming_script(context: RenderContext, host: Host, *, is_last_resort: bool = True) -> str:
    """Prints the archive, unencrypted, for the workstation to store."""
    # A host whose own member is damaged may have a bad disk, so it fails if another host can take the backup.
    only_if_sound = "1" if host.is_etcd and not is_last_resort else ""
    values = {"STATE": paths.STATE, "MARKER": ARCHIVE_FOLLOWS, "only_if_sound": only_if_sound}
    return _take_functions(context, host) + hostscripts.call("backup/stream.sh", **values)


def storing_script(
    context: RenderContext,
    host: Host,
    to: str,
    keep: int,
    credentials: str,
    *,
    rank: int = 0,
    turn_seconds: int = 30,
    is_for_change: bool = False,
) -> str:
    """Prints the new backup's location. `credentials` is `rclone_environment`, or a line that sources it.

    A backup that `is_for_change` succeeds even if older ones cannot be pruned.
    """
    recipients, s3 = context.spec.backup.recipients, context.spec.backup.s3
    backups.require_recipients(to, recipients)
    path = PurePosixPath(to.removeprefix(S3_SCHEME))
    if to.startswith(S3_SCHEME):
        destination = f"{S3_SCHEME}{path}"
        identity = s3 and s3.instance_identity
        functions = host_script(
            "backup/bucket.sh",
            # Google's S3 API takes only stored keys, so its own API is used with a service account.
            REMOTE=shlex.quote(f":{'gcs' if identity == 'gce' else 's3'}:{path}"),
            WITH_WHAT=" with the instance's identity" if identity else "",
            TRUSTED_CAS=shlex.quote("".join(context.spec.trust)),
            CREDENTIALS=credentials,
            PROXY_VARIABLES=" ".join(PROXY_VARIABLES),
            RCLONE=paths.unpacked(context.dependency("rclone")),
        )
    else:
        destination = f"{backups.HOST_SCHEME}{host.name}{path}".rstrip("/")
        functions = host_script("backup/folder.sh", FOLDER=shlex.quote(str(path)), WORK=WORK)
    settings = hostscripts.settings(
        series=backups.series_of(context.record),
        suffix=backups.PLAIN + backups.ENCRYPTED * bool(recipients),
        destination=destination,
        destination_json=json.dumps(destination),
        keep=keep,
        is_bounded="1" if to == backups.DEFAULT_FOLDER and not context.spec.backup.to else "",
        prunes="1" if context.spec.backup.may_prune(to) else "",
        is_for_change="1" if is_for_change else "",
        rank=rank,
        turn_seconds=turn_seconds,
    )
    flags = shlex.join(f"--recipient={each}" for each in recipients)
    script = host_script(
        "backup/store.sh",
        TAKE_FUNCTIONS=_take_functions(context, host),
        NOTE_FUNCTIONS=NOTE_FUNCTIONS,
        SETTINGS=settings,
        DESTINATION_FUNCTIONS=functions,
        SEAL=f"{paths.unpacked(context.dependency('age'))}/age {flags}" if recipients else "cat",
        STAMP=backups.STAMP,
        LAST_BACKUP=backups.LAST_BACKUP,
    )
    if not (recipients or backups.is_in_state_folder(to)):
        script += "echo 'warning: the backup holds every key, and is not encrypted' >&2\n"
    return script + """printf '%s\\n' "$destination/$name"\n"""


def rclone_environment(s3: S3, **proxy: str) -> str:
    """As variables, because an older rclone ignores one that it does not know, where it would refuse a flag."""
    variables = _for_cloud_storage(s3) if s3.instance_identity == "gce" else _for_s3(s3)
    return f"set -a\n{hostscripts.settings(**variables, **proxy)}set +a\n"


def _for_s3(s3: S3) -> dict[str, str]:
    variables = {
        "RCLONE_S3_PROVIDER": "Other" if s3.endpoint else "AWS",
        "RCLONE_S3_ENDPOINT": s3.endpoint or "",
        "RCLONE_S3_REGION": s3.region,
        "RCLONE_S3_ACCESS_KEY_ID": s3.access_key_id or "",
        "RCLONE_S3_SECRET_ACCESS_KEY": s3.secret_access_key or "",
    }
    if s3.endpoint:
        # Google's S3 API, and some reverse proxies, break a signature that covers these.
        variables |= {"RCLONE_S3_SIGN_ACCEPT_ENCODING": "false", "RCLONE_S3_USE_X_ID": "false"}
    if s3.kms_key_id:
        variables |= {"RCLONE_S3_SERVER_SIDE_ENCRYPTION": "aws:kms", "RCLONE_S3_SSE_KMS_KEY_ID": s3.kms_key_id}
    if s3.instance_identity:
        variables["RCLONE_S3_ENV_AUTH"] = "true"
        if s3.metadata_endpoint:
            variables["AWS_EC2_METADATA_SERVICE_ENDPOINT"] = s3.metadata_endpoint
    return variables


def _for_cloud_storage(s3: S3) -> dict[str, str]:
    # A bucket with uniform access refuses an object's ACL, and a role for objects may not look at the bucket.
    variables = {f"RCLONE_GCS_{name}": "true" for name in ("ENV_AUTH", "BUCKET_POLICY_ONLY", "NO_CHECK_BUCKET")}
    if s3.endpoint:
        variables["RCLONE_GCS_ENDPOINT"] = f"{s3.endpoint}/storage/v1/"
    if s3.metadata_endpoint:
        variables["GCE_METADATA_HOST"] = s3.metadata_endpoint.removeprefix("http://")
    return variables


def noting_script(good: backups.GoodBackup) -> str:
    """Records on a host that the workstation has stored this backup."""
    return NOTE_FUNCTIONS + shlex.join(("note_good", good.time.isoformat(), json.dumps(good.location)))


def _take_functions(context: RenderContext, host: Host) -> str:
    access, record = context.etcd_access(host), context.record
    tls = {"cacert": access.ca, "cert": access.cert, "key": access.key}
    return host_script(
        "backup/take.sh",
        SETTINGS=hostscripts.settings(cluster_name=record.spec.name, cluster_uid=record.cluster_uid, host=host.name),
        ENDPOINTS=shlex.join(access.endpoints),
        TLS_FLAGS=shlex.join(f"--{flag}={path}" for flag, path in tls.items() if path),
        CURRENT_ETCD=paths.current("etcd"),
        DESIRED_ETCD=paths.unpacked(context.etcd_binary),
        FORMAT=backups.FORMAT,
        WORK=WORK,
    )
