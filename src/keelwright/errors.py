"""Every error that Keelwright raises on purpose, with the exit code that each one stands for.

KeelwrightError            1  failed or unhealthy
├── UnreachableError       1  a host or a service did not answer
├── InputError             2  bad input
│   └── ClusterFileError   2  everything that is wrong with a cluster file
├── RefusedError           3  unsafe, so nothing was changed
└── PausedError            4  stopped at a safe point, with more to do
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum


class Code(StrEnum):
    """The kind of an error, for programs."""

    ADDON = "addon"
    ADDRESS_CHANGED = "address-changed"
    ALIVE = "alive"
    AMBIGUOUS = "ambiguous"
    BAD_BACKUP = "bad-backup"
    BAD_BUNDLE = "bad-bundle"
    BAD_CLUSTER_FILE = "bad-cluster-file"
    BAD_INPUT = "bad-input"
    BOOT = "boot"
    BUNDLE_LACKS = "bundle-lacks"
    CACHE_UNUSABLE = "cache-unusable"
    CANNOT_ADOPT = "cannot-adopt"
    CANNOT_RUN_ETCD = "cannot-run-etcd"
    CANNOT_VERIFY = "cannot-verify"
    CATCHING_UP = "catching-up"
    CLOUD = "cloud"
    CLOUD_TIMEOUT = "cloud-timeout"
    COMPACTED = "compacted"
    COPY_DIFFERS = "copy-differs"
    DAMAGED = "damaged"
    DAMAGED_FILE = "damaged-file"
    DECLINED = "declined"
    DESTROYING = "destroying"
    DOWNGRADE = "downgrade"
    DRAIN = "drain"
    ENDPOINT_TAKEN = "endpoint-taken"
    ETCD_ALARM = "etcd-alarm"
    EVICTION = "eviction"
    EXTERNAL_ETCD = "external-etcd"
    FAILED = "failed"
    FETCH_FAILED = "fetch-failed"
    FILE_DIFFERS = "file-differs"
    FOREIGN_BACKUP = "foreign-backup"
    FOREIGN_DISK = "foreign-disk"
    FOREIGN_FILE = "foreign-file"
    FOREIGN_HOST = "foreign-host"
    HOOK = "hook"
    HOST_KEY = "host-key"
    HOST_KEY_CHANGED = "host-key-changed"
    HOST_KEY_UNKNOWN = "host-key-unknown"
    IMMUTABLE = "immutable"
    JOIN = "join"
    LOCKED = "locked"
    LOGIN = "login"
    MISSING_PROGRAM = "missing-program"
    NAME_CHANGED = "name-changed"
    NEEDS_MIGRATION = "needs-migration"
    NEEDS_ROTATION = "needs-rotation"
    NETWORK_POLICY = "network-policy"
    NEWER_BACKUP = "newer-backup"
    NEWER_BUNDLE = "newer-bundle"
    NEWER_FORMAT = "newer-format"
    NEWER_RECORD = "newer-record"
    NO_BACKUP = "no-backup"
    NO_CHANGE = "no-change"
    NO_CLUSTER = "no-cluster"
    NO_CREDENTIALS = "no-credentials"
    NO_DATA = "no-data"
    NO_DIGEST = "no-digest"
    NO_IDENTITY = "no-identity"
    NO_MAJORITY = "no-majority"
    NO_MONITORING = "no-monitoring"
    NO_POD_RANGE = "no-pod-range"
    NO_PROGRESS = "no-progress"
    NO_RECIPIENTS = "no-recipients"
    NO_SNAPSHOT = "no-snapshot"
    NO_SPACE = "no-space"
    NO_SUCH_ARCHITECTURE = "no-such-architecture"
    NO_SUCH_VERSION = "no-such-version"
    NODE_READY = "node-ready"
    NOT_A_LAB = "not-a-lab"
    NOT_EMPTY = "not-empty"
    NOT_FENCED = "not-fenced"
    NOT_OURS = "not-ours"
    NOT_PRUNED = "not-pruned"
    NOT_READY = "not-ready"
    OLD_ETCD = "old-etcd"
    OLD_GLIBC = "old-glibc"
    OLD_PODS = "old-pods"
    ONLY_COPY = "only-copy"
    OTHER_LAB = "other-lab"
    OTHER_SOURCE = "other-source"
    OUTAGE = "outage"
    OVERWRITE = "overwrite"
    PACKAGES = "packages"
    PAST_RETURN = "past-return"
    PAUSED = "paused"
    PERMISSION = "permission"
    PREFLIGHT = "preflight"
    QUORUM = "quorum"
    QUOTA = "quota"
    RECORD_FORK = "record-fork"
    RECORD_LOST = "record-lost"
    REFUSED = "refused"
    REMOVAL = "removal"
    REMOVED_APIS = "removed-apis"
    REVISION_GAP = "revision-gap"
    ROLLED_BACK = "rolled-back"
    ROUTE_TAKEN = "route-taken"
    S3 = "s3"
    SAME_AUTHORITY = "same-authority"
    SAME_ETCD = "same-etcd"
    SAME_STORE = "same-store"
    STILL_WRITTEN = "still-written"
    STOPPED = "stopped"
    TOO_SMALL = "too-small"
    TWO_CLUSTERS = "two-clusters"
    UNFINISHED = "unfinished"
    UNHEALTHY = "unhealthy"
    UNKNOWN_MEMBER = "unknown-member"
    UNREACHABLE = "unreachable"
    UNSUPPORTED = "unsupported"
    VERIFY = "verify"
    VERSION = "version"
    WRONG_DIGEST = "wrong-digest"
    WRONG_HOST = "wrong-host"
    WRONG_IDENTITY = "wrong-identity"
    ZONE_CHANGED = "zone-changed"


class KeelwrightError(Exception):
    """`message` names the place and the cause, `remedy` what to do, `code` the kind for programs."""

    exit_code = 1
    default_code = Code.FAILED

    def __init__(self, message: str, remedy: str = "", *, code: Code | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.remedy = remedy
        self.code = code or self.default_code


class UnreachableError(KeelwrightError):
    """No answer came, so a change that was sent may or may not have happened."""

    default_code = Code.UNREACHABLE


class InputError(KeelwrightError):
    """The command line or a file is wrong."""

    exit_code = 2
    default_code = Code.BAD_INPUT


@dataclass(frozen=True)
class Problem:
    """One mistake in a file. `field` is a path such as `hosts[2].address`; `line` counts from 1."""

    file: str
    line: int
    field: str
    message: str
    remedy: str

    def __str__(self) -> str:
        field = f"{self.field}: " if self.field else ""
        return f"{self.file}:{self.line}: {field}{self.message} {self.remedy}"


class ClusterFileError(InputError):
    """All the mistakes in a cluster file, in the order of their lines."""

    default_code = Code.BAD_CLUSTER_FILE

    def __init__(self, problems: Sequence[Problem]) -> None:
        self.problems = tuple(problems)
        super().__init__("\n".join(map(str, self.problems)))


class RefusedError(KeelwrightError):
    """Going on would be unsafe."""

    exit_code = 3
    default_code = Code.REFUSED


class PausedError(KeelwrightError):
    """The run has stopped at a safe point. Another one goes on from there."""

    exit_code = 4
    default_code = Code.PAUSED
