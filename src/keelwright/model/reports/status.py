"""What `status` returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

Severity = Literal["error", "warning"]


@dataclass(frozen=True)
class Cause:
    """Names the finding that another one follows from."""

    code: str
    host: str | None


@dataclass(frozen=True)
class Alternative:
    """Another command than the finding's own. The fields mean what they do there."""

    next: str
    precondition: str = ""
    advice: str = ""


@dataclass(frozen=True)
class Finding:
    severity: Severity
    code: str
    host: str | None
    message: str
    # One shell command, complete with the cluster's files. A consequence has that of its cause.
    next: str
    # What must be true before that command is run. Empty: nothing.
    precondition: str = ""
    advice: str = ""
    alternatives: tuple[Alternative, ...] = ()
    # None for a cause. Its consequences follow it directly.
    caused_by: Cause | None = None


@dataclass(frozen=True)
class MaintenanceStatus:
    operator: str
    reason: str
    since: datetime


@dataclass(frozen=True)
class HostStatus:
    name: str
    address: str
    roles: tuple[str, ...]
    reachable: bool
    components: Mapping[str, str] = field(default_factory=dict)
    # By component: the version of its running process.
    versions: Mapping[str, str] = field(default_factory=dict)
    node_ready: bool | None = None
    kubelet_version: str | None = None
    free_state_bytes: int | None = None
    clock_offset_seconds: int | None = None
    maintenance: MaintenanceStatus | None = None
    cordoned: bool | None = None
    # Why it needs a reboot, if it does.
    pending_reboot: str | None = None
    # By component: how often systemd has restarted it in the last five minutes, if at all.
    restarts: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class SpareStatus:
    """A host that the file marks as a spare. One that stands in is also among the hosts."""

    name: str
    address: str
    roles: tuple[str, ...]
    state: Literal["ready", "not prepared", "unreachable", "unusable", "standing in"]
    # Why it is not ready.
    detail: str = ""
    stands_in_for: str | None = None
    since: datetime | None = None


@dataclass(frozen=True)
class EndpointStatus:
    address: str
    port: int
    holders: tuple[str, ...]


@dataclass(frozen=True)
class MemberReport:
    id: str
    name: str
    host: str | None
    leader: bool
    learner: bool
    healthy: bool
    version: str | None
    database_bytes: int | None


@dataclass(frozen=True)
class EtcdStatus:
    cluster_id: str | None
    members: tuple[MemberReport, ...]
    # There are members, all of them vote and have a leader, and no alarm is raised.
    healthy: bool
    alarms: tuple[str, ...]
    # Why members that were asked did not answer.
    errors: tuple[str, ...] = ()


@dataclass(frozen=True)
class Leaders:
    controller_manager: str | None
    scheduler: str | None


@dataclass(frozen=True)
class CertificateStatus:
    leaves_expire: datetime
    authorities_expire: datetime


@dataclass(frozen=True)
class BackupStatus:
    taken: datetime
    age_seconds: int
    location: str


@dataclass(frozen=True)
class Tolerance:
    """How many more hosts can fail before the API does, if the worst ones fail. Only what was seen to work counts."""

    failures: int
    # Whether the API is seen to work now.
    serving: bool
    # The component that runs out first.
    limited_by: str
    # Both are None for an external etcd, which is not counted.
    etcd_working: int | None
    etcd_voters: int | None
    api_servers_working: int
    api_servers: int
    # Hosts that run and could not be asked. With them, the true figures may be higher.
    unasked: tuple[str, ...] = ()


@dataclass(frozen=True)
class OperationStatus:
    """A run that has not reached its end, whether it is still running, has paused, has failed or was killed."""

    command: str
    operator: str
    started: datetime
    summary: str
    # As `history` gives them. None: the log could not be read.
    outcome: str | None = None
    reason: str | None = None


@dataclass(frozen=True)
class Status:
    name: str
    healthy: bool
    hosts: tuple[HostStatus, ...]
    endpoint: EndpointStatus
    etcd: EtcdStatus
    leaders: Leaders
    certificates: CertificateStatus | None
    last_backup: BackupStatus | None
    findings: tuple[Finding, ...]
    # None: no host that answers holds a cluster.
    tolerance: Tolerance | None = None
    # Who holds the cluster's lock, with the command, the process and the time.
    lock_holder: str | None = None
    operation: OperationStatus | None = None
    # The fields in which the file differs from the one that was applied.
    drift: tuple[str, ...] = ()
    spares: tuple[SpareStatus, ...] = ()
