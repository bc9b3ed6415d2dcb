"""What `backup diff` reports."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Literal


@dataclass(frozen=True)
class ObjectDifference:
    # What has happened to it since the backup.
    change: Literal["added", "changed", "deleted"]
    # Such as `deployments.apps`, which `backup get` and kubectl both take.
    resource: str
    namespace: str | None
    name: str
    # Their values are left out, since any of them may be a secret.
    fields: tuple[str, ...] = ()


@dataclass(frozen=True)
class BackupDiff:
    location: str
    taken: datetime
    differences: tuple[ObjectDifference, ...]
    unchanged: int
    # By resource: why it could not be read.
    not_compared: Mapping[str, str]
