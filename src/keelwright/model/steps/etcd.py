"""The steps that make, copy and tend the data store as a whole."""

from dataclasses import dataclass, field

from keelwright.model.spec.cluster import ExternalEtcd
from keelwright.model.state.record import Record
from keelwright.model.steps import EtcdStep, HostStep, Step


@dataclass(frozen=True, kw_only=True)
class CheckRoutes(HostStep):
    """Refuse unless a newcomer and the members that it joins reach each other, and the masters reach it."""

    action = "check-routes"
    harmless = True
    peers: tuple[str, ...]
    control_planes: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class CheckExternalEtcd(Step):
    """Refuse unless every master reaches it, and it is the store that is expected."""

    action = "check-external-etcd"
    harmless = True
    etcd: ExternalEtcd = field(repr=False)
    control_planes: tuple[str, ...]
    prefix: str
    # For a founding it must be empty. Otherwise it must not be, and must have `cluster_id` if that is known.
    # None: what it holds is judged by another step.
    is_new: bool | None
    cluster_id: str | None = None


@dataclass(frozen=True, kw_only=True)
class TakeBackup(HostStep):
    action = "backup"
    harmless = True


@dataclass(frozen=True, kw_only=True)
class BackUpBeforeRestore(HostStep):
    """To the host's own state disk, and without pruning: the backup that is being restored may be the oldest."""

    action = "backup"
    harmless = True


@dataclass(frozen=True, kw_only=True)
class UploadSnapshot(HostStep):
    """Put the snapshot of the backup that is being restored on the host, as the seed of the store `token`."""

    action = "upload-snapshot"
    harmless = True
    token: str
    etcd_version: str


@dataclass(frozen=True, kw_only=True)
class SnapshotSurvivor(EtcdStep):
    """Make a seed from a copy of a surviving member's data, and note how far it goes."""

    action = "snapshot-survivor"
    takes_host_out = True
    token: str
    etcd_version: str
    # The seed that an unfinished recovery made here, if that has since set the data aside.
    earlier_seed: str | None = None


@dataclass(frozen=True, kw_only=True)
class Quarantine(HostStep):
    """Stop the host's control plane and members, also for the next boot, and set their data aside."""

    action = "quarantine"
    takes_host_out = True
    outage_is_implied = True
    host_uid: str | None

    @property
    def stops_api_server(self) -> bool:
        return True


@dataclass(frozen=True, kw_only=True)
class RestoreEtcd(HostStep):
    """Make a member's data from a seed, as one of `members` (name and peer URL), with the revision raised."""

    action = "restore-etcd"
    token: str
    members: tuple[tuple[str, str], ...]
    bump: int
    # The component whose seed it is. None: an empty store.
    seed: str | None


@dataclass(frozen=True, kw_only=True)
class AnnounceEtcd(HostStep):
    """Write into the new store what members of an older one look for before they serve."""

    action = "announce-etcd"


@dataclass(frozen=True, kw_only=True)
class BlockApiServer(HostStep):
    """Stop the host's API server at once, and keep it from starting, also after a reboot."""

    action = "block-api-server"
    takes_host_out = True
    outage_is_implied = True

    @property
    def stops_api_server(self) -> bool:
        return True


@dataclass(frozen=True, kw_only=True)
class UnblockApiServer(HostStep):
    action = "unblock-api-server"


@dataclass(frozen=True, kw_only=True)
class MirrorStep(Step):
    # The record as it will be after the cut-over.
    destination: Record = field(repr=False)
    # The seat of the one member that is read. None: the source is external.
    source: str | None


@dataclass(frozen=True, kw_only=True)
class CheckDestination(MirrorStep):
    """Refuse an external destination that holds data, or whose revision cannot be raised far enough."""

    action = "check-destination"
    harmless = True


@dataclass(frozen=True, kw_only=True)
class CopyKeys(MirrorStep):
    """Copy and compare every key, value and lease, while the source still takes writes."""

    action = "copy-keys"


@dataclass(frozen=True, kw_only=True)
class CompareKeys(MirrorStep):
    """Carry over what has changed since the copy, and prove that both stores hold the same."""

    action = "compare-keys"


@dataclass(frozen=True, kw_only=True)
class Compact(EtcdStep):
    action = "compact"


@dataclass(frozen=True, kw_only=True)
class Defragment(EtcdStep):
    """Waits until no member is catching up."""

    action = "defragment"
    members: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class ClearAlarm(EtcdStep):
    """Disarm NOSPACE, and prove it with a write."""

    action = "clear-alarm"
    members: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class ClearCorruptAlarm(Step):
    """Disarm CORRUPT if `voters` still hold the same data. etcd never does that by itself."""

    action = "clear-corrupt-alarm"
    voters: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class ReleaseReserve(HostStep):
    action = "release-reserve"
    harmless = True


@dataclass(frozen=True, kw_only=True)
class PruneStateDisk(HostStep):
    """Delete copies that have had their time, and perhaps lay in the reserve. A failure fails no change."""

    action = "prune-state-disk"
    delete: tuple[str, ...]
    reserve: bool
