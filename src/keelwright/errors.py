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
from typing import Self


class Code(StrEnum):
    """The kind of an error, for programs: its value, its meaning, and the exit codes that it can come with."""

    meaning: str
    exit_codes: tuple[int, ...]

    def __new__(cls, value: str, meaning: str, *exit_codes: int) -> Self:
        code = str.__new__(cls, value)
        code._value_, code.meaning, code.exit_codes = value, meaning, exit_codes
        return code

    ADDON = "addon", "An add-on could not be installed, upgraded or removed.", 1
    ADDRESS_CHANGED = "address-changed", "A host cannot move to the address that the file gives it.", 3
    ALIVE = "alive", "A host named in `--fenced` is reachable.", 3
    AMBIGUOUS = "ambiguous", "Two cloud resources carry the labels of the same host.", 3
    BAD_BACKUP = "bad-backup", "The backup is damaged, or does not restore.", 1, 3
    BAD_BUNDLE = "bad-bundle", "The bundle is damaged, or has another digest than expected.", 3
    BAD_CLUSTER_FILE = "bad-cluster-file", "The cluster file has mistakes, which `problems` lists.", 2
    BAD_INPUT = "bad-input", "The command line or an input file is wrong.", 2
    BAD_PLAN = "bad-plan", "The saved plan is damaged or was edited, or the file is none.", 2
    BEYOND_PLAN = "beyond-plan", "The run would do more than its saved plan shows.", 1, 3
    BOOT = "boot", "A new cloud machine did not come up.", 1
    BUNDLE_LACKS = "bundle-lacks", "The bundle lacks an artifact that the plan needs.", 3
    CACHE_UNUSABLE = "cache-unusable", "The workstation's cache cannot be written.", 1
    CANNOT_ADOPT = "cannot-adopt", "The kubeadm cluster has settings that cannot be taken over.", 3
    CANNOT_RUN_ETCD = "cannot-run-etcd", "The workstation cannot run the etcd that tests a backup.", 1
    CANNOT_VERIFY = "cannot-verify", "A check cannot run on most nodes, so a change could not be verified.", 3
    CANNOT_WORK = "cannot-work", "The file brings in settings with which a cluster cannot work.", 3
    CATCHING_UP = "catching-up", "An etcd member is behind the others, so none is defragmented.", 1, 3
    CLOUD = "cloud", "The cloud's API returned an error.", 1
    CLOUD_TIMEOUT = "cloud-timeout", "A cloud resource did not reach the expected state in time.", 1
    COMPACTED = "compacted", "etcd repeatedly compacted the revision that was being read.", 1
    COPY_DIFFERS = "copy-differs", "The copy of etcd's keys differs from its source.", 1
    DAMAGED = "damaged", "The data of etcd members is damaged, or differs between them.", 1, 3
    DAMAGED_FILE = "damaged-file", "The etcd export is damaged or truncated.", 2
    DECLINED = "declined", "The plan was declined at the prompt.", 3
    DESTROYING = "destroying", "An earlier `destroy` is unfinished.", 3
    DOWNGRADE = "downgrade", "The change needs `--allow-downgrade`.", 3
    DRAIN = "drain", "Pods did not leave a node, or did not become ready again, in time.", 1
    ENDPOINT_TAKEN = "endpoint-taken", "Something else already answers at the API endpoint.", 3
    ETCD_ALARM = "etcd-alarm", "The destination etcd cluster has an alarm.", 3
    EVICTION = "eviction", "Pods on a node cannot be evicted.", 3
    EXTERNAL_ETCD = "external-etcd", "The external etcd is unusable, or the command does not apply to one.", 3
    FAILED = "failed", "Any other failure.", 1
    FETCH_FAILED = "fetch-failed", "An artifact could not be downloaded or unpacked.", 1
    FILE_DIFFERS = "file-differs", "The cluster file has changes that this command does not apply.", 3
    FOREIGN_BACKUP = "foreign-backup", "The backup is of another cluster.", 3
    FOREIGN_DISK = "foreign-disk", "A cloud disk does not hold this host's state, and is not blank.", 3
    FOREIGN_FILE = "foreign-file", "The file is not an etcd export.", 2
    FOREIGN_HOST = "foreign-host", "A host belongs to another cluster.", 3
    FOREIGN_PLAN = "foreign-plan", "The saved plan is for another cluster.", 3
    HOOK = "hook", "A `beforeDrain` or `afterReady` hook failed.", 1
    HOST_KEY = "host-key", "An SSH host key or host certificate is not valid.", 3
    HOST_KEY_CHANGED = "host-key-changed", "An SSH host key differs from the known one.", 3
    HOST_KEY_UNKNOWN = "host-key-unknown", "An SSH host key is not known.", 3
    IMMUTABLE = "immutable", "The file changes a field that is fixed once the cluster exists.", 3
    INPUTS_DIFFER = "inputs-differ", "An input is not as it was when the plan was saved.", 3
    JOIN = "join", "A member cannot join the etcd cluster.", 1, 3
    KERNEL = "kernel", "A host's kernel refuses one of the file's `sysctls` or `modules`.", 1
    LOCKED = "locked", "Another run holds the lock, or this run has lost it.", 1, 3
    LOGIN = "login", "The SSH login, sudo or port forwarding was refused.", 1
    MAINTENANCE = "maintenance", "The command names a host that is in maintenance.", 3
    MISSING_PROGRAM = "missing-program", "A required program is not on the workstation's PATH.", 1
    NAME_CHANGED = "name-changed", "The hosts belong to a cluster of another name.", 3
    NEEDS_MIGRATION = "needs-migration", "The change needs `etcd migrate`.", 3
    NEEDS_ROTATION = "needs-rotation", "The CA can be changed only by `rotate`.", 3
    NETWORK_POLICY = "network-policy", "The change would begin to enforce existing NetworkPolicies.", 3
    NEWER_BACKUP = "newer-backup", "The backup has a newer format, or newer data than the surviving members.", 3
    NEWER_BUNDLE = "newer-bundle", "The bundle needs a newer Keelwright.", 3
    NEWER_FORMAT = "newer-format", "The etcd export needs a newer Keelwright.", 2
    NEWER_PLAN = "newer-plan", "The saved plan needs a newer Keelwright.", 2
    NEWER_RECORD = "newer-record", "A host's state was written by a newer Keelwright.", 3
    NO_BACKUP = "no-backup", "There is no backup at the given location.", 2
    NO_CHANGE = "no-change", "There is no change to roll back.", 3
    NO_CLUSTER = "no-cluster", "No reachable host holds a cluster.", 1, 3
    NO_CREDENTIALS = "no-credentials", "No credentials were found for the S3 storage.", 2
    NO_DATA = "no-data", "No usable etcd data is on a reachable host with the etcd role.", 3
    NO_DIGEST = "no-digest", "A download over plain HTTP has no known digest.", 3
    NO_IDENTITY = "no-identity", "The backup is encrypted, and no private key was given.", 2
    NO_MAJORITY = "no-majority", "Too few control-plane nodes are reachable for a change.", 3
    NO_MONITORING = "no-monitoring", "The cluster does not have monitoring enabled.", 3
    NO_POD_RANGE = "no-pod-range", "The pod network has no free range for a node.", 3
    NO_PROGRESS = "no-progress", "The same step was planned again and again.", 1
    NO_RECIPIENTS = "no-recipients", "A backup would be stored unencrypted.", 2, 3
    NO_SNAPSHOT = "no-snapshot", "A backup could not be taken.", 1, 3
    NO_SPACE = "no-space", "etcd's live data is too large for its quota.", 1
    NO_SUCH_ARCHITECTURE = "no-such-architecture", "An artifact is not built for a host's architecture.", 1, 2
    NO_SUCH_VERSION = "no-such-version", "The artifact source does not have the requested version.", 2
    NODE_READY = "node-ready", "A host is unreachable over SSH, but its Node is Ready.", 3
    NOT_A_LAB = "not-a-lab", "A drill was asked for on a cluster that is not a lab.", 3
    NOT_DEAD = "not-dead", "A host that `reconcile` was about to treat as dead, or as off, is not known to be.", 1, 3
    NOT_EMPTY = "not-empty", "The destination etcd cluster already holds other keys.", 3
    NOT_FENCED = "not-fenced", "Hosts of the old cluster may still be running.", 3
    NOT_OURS = "not-ours", "A cloud resource has this cluster's name, but not its labels.", 1
    NOT_PRUNED = "not-pruned", "Older backups could not be deleted.", 1
    NOT_READY = "not-ready", "A component or a Node did not become ready.", 1
    OLD_ETCD = "old-etcd", "The etcd version is unfit for a restore or a recovery.", 3
    OLD_GLIBC = "old-glibc", "A host's glibc is too old for a binary.", 3
    OLD_PODS = "old-pods", "Running pods may trust only the old CA.", 3
    ONLY_COPY = "only-copy", "The command would discard the only copy of the cluster's keys.", 3
    OTHER_LAB = "other-lab", "The lab of this name was made for another cluster.", 3
    OTHER_SOURCE = "other-source", "The cluster runs builds that the new `artifacts.source` does not have.", 3
    OUTAGE = "outage", "The change needs `--allow-outage`.", 3
    OVERWRITE = "overwrite", "The command would overwrite something that Keelwright did not write.", 3
    PACKAGES = "packages", "OS packages could not be installed.", 1
    PAST_RETURN = "past-return", "The change can no longer be rolled back.", 3
    PATCH = "patch", "The package upgrade or the command of `patch` failed on a host.", 1
    PAUSED = "paused", "The operation waits for the operator before its next stage.", 4
    PERMISSION = "permission", "The cloud credentials are invalid, or lack a permission.", 1
    PLAN_APPLIED = "plan-applied", "The saved plan has been applied already.", 3
    PLAN_KEY = "plan-key", "The saved plan of a new cluster needs the key that it was saved with.", 3
    PREFLIGHT = "preflight", "A preflight check failed.", 3
    PRESET = "preset", "A preset would replace your own copy, or cannot be changed in one step.", 3
    QUORUM = "quorum", "The state of etcd's quorum or of the API servers does not allow this.", 1, 3
    QUOTA = "quota", "A cloud quota is exhausted.", 1
    RECORD_FORK = "record-fork", "Hosts hold conflicting histories of the record.", 3
    RECORD_LOST = "record-lost", "A host belongs to a cluster whose record no control-plane node holds.", 3
    REFUSED = "refused", "Any other refusal.", 3
    REMOVAL = "removal", "The change needs `--allow-remove`, or `destroy` needs `--name`.", 3
    REMOVED_APIS = "removed-apis", "Clients use APIs that the target Kubernetes version no longer serves.", 3
    REVISION_GAP = "revision-gap", "The destination's etcd revision is too far below the source's.", 3
    ROLLED_BACK = "rolled-back", "This file was applied and rolled back before, so it needs `--retry`.", 3
    ROUTE_TAKEN = "route-taken", "A cloud route already sends a pod range elsewhere.", 1
    S3 = "s3", "A request to the S3 storage failed.", 1
    SAME_AUTHORITY = "same-authority", "The CA to rotate to is the one already in use.", 3
    SAME_ETCD = "same-etcd", "The source and the destination are the same etcd cluster.", 3
    SAME_STORE = "same-store", "The migration's destination is, or shares a host with, the etcd in use.", 3
    STALE_PLAN = "stale-plan", "The cluster or Keelwright has changed since the plan was saved.", 3
    STILL_WRITTEN = "still-written", "The source etcd cluster is still being written to.", 1
    STOPPED = "stopped", "The run was interrupted, and stopped at a safe point.", 4
    TOO_SMALL = "too-small", "The cluster has too few hosts for a drill.", 3
    TWO_CLUSTERS = "two-clusters", "The file's hosts belong to two different clusters.", 3
    UNFINISHED = "unfinished", "Another operation must be finished first.", 3
    UNHEALTHY = "unhealthy", "The cluster must be healthy before this starts.", 3
    UNKNOWN_MEMBER = "unknown-member", "etcd has a voting member that is no host of this cluster.", 3
    UNREACHABLE = "unreachable", "A host or a service did not answer.", 1, 3
    UNSUPPORTED = "unsupported", "This release cannot make the change.", 3
    VERIFY = "verify", "The cluster failed its checks, before or after a change.", 1, 3
    VERSION = "version", "The file's versions do not fit the backup or the surviving data.", 3
    WRONG_DIGEST = "wrong-digest", "A download has the wrong digest.", 1
    WRONG_HOST = "wrong-host", "The machine at a host's address is another host.", 3
    WRONG_IDENTITY = "wrong-identity", "None of the given private keys decrypts the backup.", 2
    ZONE_CHANGED = "zone-changed", "The file moves an existing cloud resource to another zone.", 3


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
    """One mistake in a file. `field` is a path such as `hosts[2].address`; `line` counts from 1, and 0 is none."""

    file: str
    line: int
    field: str
    message: str
    remedy: str

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else self.file
        return ": ".join(filter(None, (place, self.field, f"{self.message} {self.remedy}")))


class ClusterFileError(InputError):
    """The mistakes in cluster files, by file and line. `omitted` counts those that a long list leaves out."""

    default_code = Code.BAD_CLUSTER_FILE

    def __init__(self, problems: Sequence[Problem], omitted: int = 0) -> None:
        self.problems, self.omitted = tuple(problems), omitted
        more = [f"... and {omitted:,} more. Correct these first."] if omitted else []
        super().__init__("\n".join((*map(str, self.problems), *more)))


class RefusedError(KeelwrightError):
    """Continuing would be unsafe."""

    exit_code = 3
    default_code = Code.REFUSED


class PausedError(KeelwrightError):
    """The run has stopped at a safe point. The next run continues from there."""

    exit_code = 4
    default_code = Code.PAUSED
