"""Rules that span the fields of `backup`."""

from collections.abc import Iterator
from zoneinfo import available_timezones

from keelwright.config.checks.components import RESERVED_FOLDERS
from keelwright.config.draft import Draft, Mistake, field_path
from keelwright.model.spec import backup as syntax
from keelwright.model.spec.provider import CLOUDS
from keelwright.model.spec.syntax import calendar
from keelwright.model.spec.syntax.scalars import FieldError
from keelwright.model.state.backups import DEFAULT_FOLDER, is_in_state_folder

_WRITING_SCOPES = ("cloud-platform", "devstorage.read_write", "devstorage.full_control")


def check(file: Draft) -> Iterator[Mistake]:
    backup = file["backup"]
    if destination := backup["to"].read(syntax.destination):
        yield from _s3(backup) if destination.startswith(syntax.S3_SCHEME) else _folder(backup["to"], destination)
    if isinstance(backup["s3"].written, dict):
        yield from _credentials(backup["s3"], file["provider"])
    if (event := backup["schedule"].read(calendar.schedule)) and event != calendar.NEVER:
        try:
            zone = calendar.parse(event)[1]
        except FieldError as error:
            yield backup["schedule"].mistake(error.message, error.remedy)
        else:
            if zone and zone.upper() != "UTC" and zone not in available_timezones():
                yield backup["schedule"].mistake("The last word is not a known time zone.", calendar.REMEDY)


def _s3(backup: Draft) -> Iterator[Mistake]:
    if backup["recipients"].absent or backup["recipients"].written == []:
        yield backup["recipients"].mistake(
            "A backup contains every key of the cluster, so a backup to S3 must be encrypted.",
            "List an SSH public key under `recipients`, or the public half of one from `age-keygen -o KEYFILE`.",
        )
    if backup["s3"].absent:
        yield backup["s3"].mistake(
            "An S3 destination needs an access key or the instance's identity.",
            "Add `s3`, with `accessKeyId` and `secretAccessKey`, or with `instanceIdentity`.",
        )


def _credentials(s3: Draft, provider: Draft) -> Iterator[Mistake]:
    identity, key = s3["instanceIdentity"], (s3["accessKeyId"], s3["secretAccessKey"])
    if identity.absent:
        for half in key:
            if half.absent:
                yield half.omission(
                    "This field is required.", "Give both halves of the access key, or `instanceIdentity` instead."
                )
        if s3["metadataEndpoint"].given:
            yield s3["metadataEndpoint"].mistake(
                "No metadata service is asked without `instanceIdentity`.", "Remove this, or add that field."
            )
        return
    if any(half.given for half in key):
        yield identity.mistake(
            "The nodes use either their instance's identity or an access key.",
            "Remove `accessKeyId` and `secretAccessKey`. The workstation takes its own from the environment.",
            *key,
        )
    if (cloud := provider["type"].written) in CLOUDS and identity.written in CLOUDS:
        yield from _identity_of_machines(identity, cloud, provider)
    if identity.written == "gce" and s3["kmsKeyId"].given:
        yield s3["kmsKeyId"].mistake(
            "This names a key of AWS KMS, and the bucket is in Cloud Storage.",
            "Remove it, and set the bucket's default key instead.",
            identity,
        )


def _identity_of_machines(identity: Draft, cloud: str, provider: Draft) -> Iterator[Mistake]:
    """One that was attached by hand does not count, since a replacement machine would not get it."""
    profile, account = provider["instanceProfile"]["controlPlane"], provider["serviceAccount"]
    roles, scopes = account["roles"], account["scopes"]
    if identity.written != cloud:
        yield identity.mistake(
            f"Machines on {cloud} have no identity of {identity.written}.",
            f"Write {cloud} and use a bucket there, or give an access key instead.",
            provider["type"],
        )
    elif (lacking := profile if cloud == "aws" else account).absent:
        yield identity.mistake(
            f"The control-plane nodes have no {'instance profile' if cloud == 'aws' else 'service account'}.",
            f"Name one in `{field_path(lacking.at)}`, or give an access key instead.",
            provider["type"],
        )
    elif roles.items() and "control-plane" not in roles.written:
        yield identity.mistake(
            "The control-plane nodes do not get the service account.",
            "Add control-plane to `provider.serviceAccount.roles`, or give an access key instead.",
            roles,
        )
    elif scopes.items() and not any(str(each).rpartition("/")[2] in _WRITING_SCOPES for each in scopes.written):
        yield identity.mistake(
            "No scope of the service account lets it write to Cloud Storage.",
            "Add devstorage.read_write to `provider.serviceAccount.scopes`.",
            scopes,
        )


def _folder(field: Draft, path: str) -> Iterator[Mistake]:
    if is_in_state_folder(path):
        return
    for folder, reason in RESERVED_FOLDERS.items():
        if f"{path}/".startswith(f"{folder}/"):
            yield field.mistake(
                f"Backups cannot go in {folder}, which {reason}.",
                f"Use a folder such as /var/backups/keelwright, or {DEFAULT_FOLDER} on the state disk.",
            )
