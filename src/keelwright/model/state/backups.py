"""Backups: their names, what they hold, and what the commands report about them."""

import re
from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Annotated, Literal, Self

from pydantic import AwareDatetime, Field, TypeAdapter, ValidationError

from keelwright.errors import Code, InputError
from keelwright.model import paths
from keelwright.model.reports.plans import UnreachableHost
from keelwright.model.spec.backup import S3_SCHEME, Backup
from keelwright.model.state.record import Record

FORMAT = 2
# The members of the archive, in their order.
MANIFEST, RECORD, CLUSTER_FILE, SNAPSHOT = "manifest.json", "record", "cluster.yaml", "snapshot.db"
# The entries of the history's log, one a line. Format 1 lacks it.
HISTORY = "history.jsonl"

HOST_SCHEME = "host://"
DEFAULT_FOLDER = f"{paths.STATE}/backups"
LAST_BACKUP = f"{paths.STATE}/last-backup"
SEAL_OR_CONSENT = "list an age or SSH public key under backup.recipients, or set backup.unencrypted"

PLAIN, ENCRYPTED, PARTIAL = ".tar.zst", ".age", ".partial"
# A younger partial file or multipart upload may still have its writer.
ABANDONED_AFTER = timedelta(days=1)
# Python and `grep -E` both read it. Stamps sort as the times do.
# An earlier Keelwright wrote nine digits on hosts with the coreutils of uutils.
STAMP = r"[0-9]{8}T[0-9]{6}\.[0-9]{3,9}Z"
_NAME = re.compile(rf"([-a-z0-9]+-[0-9a-f]{{8}})-({STAMP})\.tar\.zst(\.age)?(\.partial)?")


def series_of(record: Record) -> str:
    """How the names of a cluster's backups begin. The UID tells apart two clusters of one name."""
    return f"{record.spec.name}-{record.cluster_uid[:8]}"


@dataclass(frozen=True)
class BackupName:
    series: str
    taken: datetime
    encrypted: bool
    # It is being written, or its writer died.
    partial: bool = False
    # The digits that its stamp has after the milliseconds.
    more_digits: str = ""

    @classmethod
    def parse(cls, name: str) -> Self | None:
        """None for a file that is not ours."""
        if not (match := _NAME.fullmatch(name)):
            return None
        seconds, _, fraction = match[2].removesuffix("Z").partition(".")
        try:
            taken = datetime.strptime(f"{seconds}.{fraction[:3]}Z", "%Y%m%dT%H%M%S.%f%z")
        except ValueError:
            return None
        return cls(match[1], taken, bool(match[3]), bool(match[4]), fraction[3:])

    @property
    def cluster(self) -> str:
        return self.series.rpartition("-")[0]

    def __str__(self) -> str:
        stamp = self.taken.astimezone(UTC).strftime("%Y%m%dT%H%M%S.%f")[:-3]
        return f"{self.series}-{stamp}{self.more_digits}Z{PLAIN}{ENCRYPTED * self.encrypted}{PARTIAL * self.partial}"


def require_recipients(destination: str, recipients: tuple[str, ...]) -> None:
    if destination.startswith(S3_SCHEME) and not recipients:
        raise InputError(
            f"A backup holds every key of the cluster, and does not go to {destination} unencrypted.",
            "Name an age or SSH public key with --recipient, or under `backup.recipients`.",
            code=Code.NO_RECIPIENTS,
        )


def is_in_state_folder(path: str) -> bool:
    """Where the record is anyway, with the same keys."""
    return f"{path}/".startswith(f"{DEFAULT_FOLDER}/")


def is_held_back(settings: Backup) -> bool:
    """Whether the file's destination would get the keys in the clear, and nobody has said that it may."""
    return not (is_in_state_folder(settings.to or DEFAULT_FOLDER) or settings.recipients or settings.unencrypted)


def held_back_message(settings: Backup) -> str:
    return f"backups would reach {settings.to} unencrypted, so `apply` keeps them in {DEFAULT_FOLDER}"


def destination_of(settings: Backup) -> str:
    """Where the control-plane nodes themselves store backups."""
    return DEFAULT_FOLDER if is_held_back(settings) else settings.to or DEFAULT_FOLDER


@dataclass(frozen=True)
class OpenBackup:
    """A backup that has been read to its end and found whole."""

    location: str
    record: Record = field(repr=False)
    taken: datetime
    revision: int
    etcd_version: str
    snapshot_bytes: int
    snapshot_sha256: str
    # Streams it again. If the backup has changed meanwhile, the stream raises instead of ending.
    snapshot: Callable[[], AsyncGenerator[bytes, None]] = field(repr=False)
    history: tuple[str, ...] = field(default=(), repr=False)


@dataclass(frozen=True)
class GoodBackup:
    time: AwareDatetime
    location: str


@dataclass(frozen=True)
class FailedBackup:
    time: AwareDatetime
    cause: str


@dataclass(frozen=True)
class LastBackup:
    """One control-plane node's last backup. `failure` is of a run since the good one."""

    format: Literal[1]
    good: GoodBackup | None = None
    failure: FailedBackup | None = None
    # When its timer was first started. No backup was due before.
    scheduled_since: Annotated[AwareDatetime | None, Field(validation_alias="scheduledSince")] = None


def parse_last_backup(text: str) -> LastBackup | None:
    """It is only a hint, so one that is damaged or of a newer format is ignored."""
    try:
        return TypeAdapter(LastBackup).validate_json(text)
    except ValidationError:
        return None


@dataclass(frozen=True)
class CreatedBackup:
    location: str
    taken: datetime
    # The control-plane node that took it.
    host: str
    revision: int
    bytes: int
    encrypted: bool
    pruned: tuple[str, ...] = ()


@dataclass(frozen=True)
class ListedBackup:
    location: str
    cluster: str
    taken: datetime
    bytes: int
    encrypted: bool


@dataclass(frozen=True)
class BackupList:
    backups: tuple[ListedBackup, ...]
    unreachable: tuple[UnreachableHost, ...] = ()


@dataclass(frozen=True)
class VerifiedBackup:
    location: str
    cluster: str
    cluster_uid: str
    taken: datetime
    kubernetes_version: str
    etcd_version: str
    snapshot_bytes: int
    # The rest is what the scratch etcd served.
    revision: int
    keys: int
    secrets: int
    # As NAMESPACE/NAME. If there is none, `caveat` says why.
    decrypted_secret: str | None
    caveat: str | None = None
