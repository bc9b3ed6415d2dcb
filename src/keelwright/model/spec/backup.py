"""The cluster file's `backup`."""

import re
from typing import Annotated, Literal

import pyrage
from pydantic import BeforeValidator, ConfigDict, Field

from keelwright.model.spec import fields
from keelwright.model.spec.fields import written_as
from keelwright.model.spec.pools import optional
from keelwright.model.spec.section import Section
from keelwright.model.spec.syntax import calendar
from keelwright.model.spec.syntax.scalars import FieldError, Matching, WholeNumber, matching, text
from keelwright.model.spec.syntax.values import HOST_PATH, SERVER_URL, host_path, server_url, ssh_key_fields

S3_SCHEME = "s3://"

_BECH32_DIGITS = "qpzry9x8gf2tvdw0s3jn54khce6mua7l"
_BUCKET = "[a-z0-9][-a-z0-9.]{1,61}[a-z0-9]"

DESTINATION = f"({HOST_PATH}|{S3_SCHEME}{_BUCKET}({HOST_PATH})?)/?"
# 32 bytes leave one bit for the 52nd digit. Six digits of checksum follow.
_X25519_KEY = f"age1[{_BECH32_DIGITS}]{{51}}[qs][{_BECH32_DIGITS}]{{6}}"
_SSH_KEY = "(ssh-ed25519|ssh-rsa) +([A-Za-z0-9+/]+=*)( .*)?"
AGE_RECIPIENT = f"{_X25519_KEY}|{_SSH_KEY}"
_MIN_RSA_BITS = 2048


def destination(value: object) -> str:
    written = text(value)
    if written.startswith("/"):
        return host_path(written.removesuffix("/"))
    if not written.startswith(S3_SCHEME):
        raise FieldError(
            "This is neither an absolute path nor an s3:// URL.",
            "Write a folder on the control-plane nodes, such as /var/backups/keelwright, or s3://BUCKET/PREFIX. "
            "The URL of an S3 server goes in `s3.endpoint`.",
        )
    bucket, slash, prefix = written.removeprefix(S3_SCHEME).removesuffix("/").partition("/")
    remedy = "Use 3 to 63 lower-case letters, digits, inner hyphens and dots. Keys and the server go under `s3`."
    matching(bucket, _BUCKET, "This is not the name of a bucket.", remedy)
    try:
        return f"{S3_SCHEME}{bucket}{host_path(slash + prefix) if slash else ''}"
    except FieldError:
        raise FieldError(
            "The prefix is not a plain path.", "Use letters, digits and - _ . + @, without '//', '.' and '..'."
        ) from None


def age_recipient(value: object) -> str:
    written = text(value).strip()
    if "AGE-SECRET-KEY-" in written.upper():
        raise FieldError(
            "This is a secret age key, and only the public one belongs here.",
            "`age-keygen -y KEYFILE` prints it. If others have seen this file, make a new pair.",
        )
    if "PRIVATE KEY" in written:
        raise FieldError(
            "This is a private key, and only an age X25519 or SSH public key belongs here.",
            "`ssh-keygen -y -f KEYFILE` prints it. If others have seen this file, make a new pair.",
        )
    if match := re.fullmatch(_SSH_KEY, written):
        return _ssh_recipient(match[1], match[2])
    remedy = "Paste what `age-keygen -y KEYFILE` prints, or the line of an ssh-ed25519 or ssh-rsa key's .pub file."
    if not re.fullmatch(_X25519_KEY, written):
        raise FieldError("This is neither an age X25519 public key nor an SSH one that age can use.", remedy)
    try:
        pyrage.x25519.Recipient.from_str(written)
    except pyrage.RecipientError:
        raise FieldError("This age key has a mistyped character: its checksum is wrong.", remedy) from None
    return written


def _ssh_recipient(kind: str, encoded: str) -> str:
    """Drops the key's comment."""
    fields, is_rsa = ssh_key_fields(kind, encoded), kind == "ssh-rsa"
    if not fields or not (is_rsa or len(fields[1]) == 32):
        raise FieldError("This SSH public key is damaged.", "Paste the whole line of its .pub file.")
    if is_rsa and int.from_bytes(fields[2]).bit_length() < _MIN_RSA_BITS:
        raise FieldError(f"age takes no RSA key of less than {_MIN_RSA_BITS} bits.", "Use an ssh-ed25519 key.")
    return f"{kind} {encoded}"


def _metadata_url(value: object) -> str:
    url = server_url(value, "http://127.0.0.1:8181")
    if not url.startswith("http://"):
        raise FieldError("A metadata service has no TLS.", "Write http://.")
    return url


_Url = Annotated[str, BeforeValidator(lambda url: server_url(url, "https://s3.example.com")), written_as(SERVER_URL)]
_Region = Annotated[str, Matching("[A-Za-z0-9][-A-Za-z0-9_]{0,62}", "region", "Write one such as eu-central-1.")]
_MetadataUrl = Annotated[str, BeforeValidator(_metadata_url), written_as(SERVER_URL)]
_KmsKey = Annotated[str, Matching("[A-Za-z0-9][-A-Za-z0-9_:/]{0,2047}", "KMS key", "Write its ARN, id or alias/NAME.")]
_Destination = Annotated[str, BeforeValidator(destination), written_as(DESTINATION)]
_Schedule = Annotated[str, BeforeValidator(calendar.schedule), written_as(calendar.CHARACTERS)]
_Recipient = Annotated[str, BeforeValidator(age_recipient), written_as(AGE_RECIPIENT)]


class S3(Section):
    model_config = ConfigDict(
        json_schema_extra={
            "anyOf": [{"required": ["accessKeyId", "secretAccessKey"]}, {"required": ["instanceIdentity"]}]
        }
    )

    endpoint: _Url | None = Field(default=None, description="The server's URL. Default: AWS.")
    region: _Region = Field(default="us-east-1", description="The bucket's region.")
    access_key_id: fields.Secret | None = Field(
        default=None, repr=False, description="The id of the access key. Required without `instanceIdentity`."
    )
    secret_access_key: fields.Secret | None = Field(
        default=None, repr=False, description="The secret of the access key."
    )
    instance_identity: Literal["aws", "gce"] | None = optional(
        None, "The cloud whose instance profile or service account the control-plane nodes use instead of a key."
    )
    metadata_endpoint: _MetadataUrl | None = optional(
        None, "The URL of the metadata service for `instanceIdentity`. Default: the cloud's own."
    )
    kms_key_id: _KmsKey | None = optional(
        None, "The KMS key that each upload names. Default: the bucket's own encryption."
    )
    prune: fields.Switch = Field(
        default=True,
        description="Whether backups beyond `keep` are deleted. Turn it off where deletes are refused.",
        exclude_if=bool,
    )


class Backup(Section):
    to: _Destination | None = Field(
        default=None,
        description="A folder on the control-plane nodes, or s3://BUCKET/PREFIX. Default: their state folder.",
    )
    schedule: _Schedule | None = Field(
        default=None, description="When to back up, as a systemd calendar event, or never. Default: daily."
    )
    keep: Annotated[int, WholeNumber(1, 1000)] = Field(
        default=7, description="How many good backups a destination keeps."
    )
    recipients: tuple[_Recipient, ...] = Field(default=(), description="The age or SSH public keys to encrypt for.")
    unencrypted: fields.Switch = Field(
        default=False, description="Whether backups may go to a folder outside the state folder with no recipients."
    )
    s3: S3 | None = Field(default=None, description="How to reach an S3 destination.")

    def may_prune(self, destination: str) -> bool:
        return not (destination.startswith(S3_SCHEME) and self.s3 and not self.s3.prune)

    @property
    def effective_schedule(self) -> str | None:
        """`daily` is not the field's default, so that an older record still equals its unchanged cluster file."""
        return None if self.schedule == calendar.NEVER else self.schedule or "daily"
