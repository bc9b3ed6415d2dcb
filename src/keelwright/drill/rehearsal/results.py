"""What a rehearsal reports. With its field names in camel case, it is the command's JSON."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from keelwright.drill.witness.results import Report
from keelwright.model.field_changes import FieldChange
from keelwright.model.reports.events import Ending


@dataclass(frozen=True)
class RehearsedBackup:
    # None: it was taken for this rehearsal, and erased with it.
    location: str | None
    taken: datetime
    kubernetes_version: str
    snapshot_bytes: int


@dataclass(frozen=True)
class CopiedHost:
    name: str
    roles: tuple[str, ...]
    pool: str | None
    # How many of production's hosts it stands for, itself included.
    stands_for: int


@dataclass(frozen=True)
class RehearsedChange(FieldChange):
    # False: the field is set aside in the copy, or its host is not in the sample.
    rehearsed: bool = True


@dataclass(frozen=True)
class TimedPhase:
    title: str
    seconds: float
    outcome: Ending
    # The phases of a restore or a change. They may overlap.
    parts: tuple["TimedPhase", ...] = ()


@dataclass(frozen=True)
class ObjectChange:
    change: Literal["added", "changed", "removed"]
    # As kubectl takes it, such as `deployments.apps`.
    resource: str
    # As NAMESPACE/NAME.
    name: str
    # Two levels deep, and never with their values.
    fields: tuple[str, ...] = ()


@dataclass(frozen=True)
class Unloadable:
    resource: str
    after: Literal["restore", "change"]
    cause: str


@dataclass(frozen=True)
class RemovedApiUse:
    # helm: in a release's manifest. client: the object was last written through it. storage: etcd holds it so.
    source: Literal["helm", "client", "storage"]
    api_version: str
    kind: str
    name: str
    # The minor of Kubernetes. None: the copy served it before the change, and no longer does.
    removed_in: str | None
    # The Helm release as NAMESPACE/NAME, or the client.
    used_by: str | None = None
    # Whether it fails the rehearsal.
    blocks: bool = False


@dataclass(frozen=True)
class SetAside:
    what: str
    reason: str
    count: int
    # Fields of the cluster file, or objects. Empty where there would be too many to be of use.
    names: tuple[str, ...] = ()


@dataclass(frozen=True)
class KeptCopy:
    lab: str
    file: str
    # None: the restore did not finish.
    kubeconfig: str | None = None


@dataclass(frozen=True, kw_only=True)
class Rehearsal:
    format: Literal[1] = 1
    passed: bool
    cluster: str
    # Why it failed.
    problems: tuple[str, ...] = ()
    # None: it could not be read.
    backup: RehearsedBackup | None = None
    hosts: tuple[CopiedHost, ...] = ()
    # Against the file in the backup. With none, the rehearsal is a restore drill.
    changes: tuple[RehearsedChange, ...] = ()
    # From blank hosts to a verified cluster. None: the restore did not finish.
    recovery_seconds: float | None = None
    phases: tuple[TimedPhase, ...] = ()
    # None: no change was applied.
    witness: Report | None = None
    # The options of consent that the change needed in the copy.
    consent: tuple[str, ...] = ()
    # How many objects the restored copy served.
    objects: int = 0
    changed_objects: tuple[ObjectChange, ...] = ()
    unloadable: tuple[Unloadable, ...] = ()
    removed_apis: tuple[RemovedApiUse, ...] = ()
    set_aside: tuple[SetAside, ...] = ()
    # What else the copy cannot show.
    limits: tuple[str, ...] = ()
    kept: KeptCopy | None = None
