"""Paths on a host."""

from keelwright.model.catalog.artifacts import Artifact

# All that cannot be derived. It may be a disk of its own; the root file system is disposable.
STATE = "/var/lib/keelwright"
IDENTITY = f"{STATE}/identity.json"
RECORD = f"{STATE}/record"
PKI = f"{STATE}/pki"
SET_ASIDE = f"{STATE}/set-aside"
HISTORY = f"{STATE}/history"
ETCD_DATA = f"{STATE}/etcd"
# The token of the etcd cluster that the host's members belong to. It is written before they have any data.
ETCD_STORE = f"{STATE}/etcd-store"
# The token of an etcd cluster that a restore or a recovery has replaced. No member of that cluster starts here.
SUPERSEDED = f"{STATE}/superseded"
# While it exists, the API server is blocked from starting.
FENCE = f"{STATE}/fence"
# Snapshots from which an etcd cluster is about to be restored.
SEEDS = f"{STATE}/seeds"

SNAPSHOTS = f"{STATE}/snapshots"
# Apart from the scheduled backups, so that neither kind prunes the other.
BEFORE_RESTORE = f"{STATE}/backups/before-restore"
# An empty file that is deleted when the disk is full, so that etcd can start and the record can be written.
# It leaves SPARE_BYTES free even after etcd has allocated its next log file.
RESERVE, RESERVE_BYTES = f"{STATE}/reserve", 384 << 20
# On every host, so that a cluster file that names no current control-plane node still leads to the record.
STATE_REPLICAS = f"{STATE}/keepers.json"

# What any step must leave free: etcd stops when it cannot allocate its next 64 MB of log.
SPARE_BYTES = 256 << 20

BINARIES = "/opt/keelwright"
CONFIG = "/etc/keelwright"
UNITS = "/etc/systemd/system"
RUN = "/run/keelwright"
# Signs of life, and the entries of the history that a full state disk cannot take.
HISTORY_IN_MEMORY = f"{RUN}/history"
# What `reconcile` remembers between passes, and its metrics.
REPAIR_MARKS, REPAIR_METRICS = f"{RUN}/reconcile/marks", f"{RUN}/reconcile/metrics"
CONTAINERD_VERSION = f"{RUN}/containerd-version"
HANDOVER = f"{RUN}/handover"
# For each component that runs as a pod, its current manifest and a note of its UID and process.
PODS = "/run/keelwright-pods"
STATIC_PODS = "/etc/kubernetes/manifests"
KUBEADM_PKI = "/etc/kubernetes/pki"
CNI_CONFIG = "/etc/cni/net.d/10-keelwright.conflist"
AUDIT_LOGS = "/var/log/kubernetes"


def unpacked(artifact: Artifact) -> str:
    return f"{BINARIES}/{artifact.name}/{artifact.version}"


def current(artifact_name: str) -> str:
    """The link to the version in use."""
    return f"{BINARIES}/{artifact_name}/current"


def config(component: str, name: str) -> str:
    return f"{CONFIG}/{component}/{name}"


def manifest(component: str) -> str:
    """The list of a component's files, a path a line."""
    return config(component, "manifest")


def loaded_files(component: str) -> str:
    """The fingerprints that a component's files had when its process last read them."""
    return f"{RUN}/loaded/{component}"


def probe(component: str) -> str:
    return config(component, "probe")


def boot_link(component: str) -> str:
    return f"{UNITS}/multi-user.target.wants/{component}.service"


def balancer_socket(component: str, purpose: str) -> str:
    return f"/run/keelwright-{component}/{purpose}.sock"


def seed(token: str, component: str) -> str:
    return f"{SEEDS}/{token}.{component}"
