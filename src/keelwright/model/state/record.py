"""The record: the cluster's stored state, which holds everything that cannot be observed."""

import hashlib
from collections.abc import Mapping
from datetime import datetime
from enum import StrEnum
from ipaddress import IPv4Network
from itertools import takewhile
from typing import Literal

from pydantic import Field, JsonValue

from keelwright.model.dual_stack import with_port
from keelwright.model.spec.cluster import ClusterSpec, Host
from keelwright.model.state.dead_hosts import Substitution
from keelwright.model.state.history import FileCommit, RecordedChange, unless_empty
from keelwright.model.state.host_operations import HostOperation, Maintenance
from keelwright.model.state.moves import Moves
from keelwright.model.state.network_move import NetworkMove
from keelwright.model.state.stored import Stored
from keelwright.model.state.upgrades import Upgrade

# How far back a lagging copy can be told from a diverged one.
REMEMBERED_ANCESTORS = 32


class Trust(StrEnum):
    """The three certificate authorities."""

    KUBERNETES = "kubernetes"
    ETCD = "etcd"
    FRONT_PROXY = "front-proxy"


class KeyPair(Stored):
    """PEM text. `public` is a certificate, except for the service-account key."""

    public: str
    private: str = Field(repr=False)
    # For an intermediate CA: a self-signed certificate of the same key, for clients that trust only roots.
    anchor: str | None = None


class EncryptionKey(Stored):
    name: str
    secret: str = Field(repr=False)
    # Any other comes from an adopted cluster. `identity` is no key, and stores Secrets as they are.
    provider: Literal["secretbox", "aescbc", "aesgcm", "identity"] = "secretbox"


class Keys(Stored):
    authorities: Mapping[Trust, KeyPair]
    service_account: KeyPair
    # The first encrypts, and all decrypt.
    encryption: tuple[EncryptionKey, ...]
    # During a rotation these are trusted too, and sign nothing.
    former_authorities: Mapping[Trust, KeyPair] = {}
    next_authorities: Mapping[Trust, KeyPair] = {}
    former_service_account: KeyPair | None = None
    next_service_account: KeyPair | None = None
    # No server has them any more. Snapshots and data that was set aside may still need them.
    shelved_encryption: tuple[EncryptionKey, ...] = ()
    # Every component's key and certificate follow from these three.
    leaf_seed: str = Field(repr=False)
    leaves_valid_from: datetime
    leaves_valid_until: datetime

    def trusted(self, trust: Trust) -> tuple[KeyPair, ...]:
        """The oldest first, so that the switch from one to the next changes no list."""
        pairs = self.former_authorities.get(trust), self.authorities[trust], self.next_authorities.get(trust)
        return tuple(filter(None, pairs))

    def bundle(self, trust: Trust) -> str:
        """An anchor stands before its intermediate, since OpenSSL takes the first that fits and wants a root."""
        return "".join((pair.anchor or "") + pair.public for pair in self.trusted(trust))

    @property
    def token_keys(self) -> tuple[KeyPair, ...]:
        """The service-account keys whose tokens are accepted, the oldest first."""
        return tuple(filter(None, (self.former_service_account, self.service_account, self.next_service_account)))


class Stage(StrEnum):
    # No API server has run yet, so an etcd member may still start empty.
    BOOTSTRAP = "founding"
    CHANGING = "changing"
    SETTLED = "settled"
    DESTROYING = "destroying"


class Enrolled(Stored):
    """A host that belongs to the cluster or has not left it yet, as the last file that named it described it."""

    host: Host
    uid: str
    pod_range: IPv4Network | None = None


class ApiEndpoint(Stored):
    """An address and port at which outside clients reach the API."""

    address: str
    port: int
    is_vip: bool
    # Every node serves it on localhost.
    is_local: bool = Field(default=False, exclude_if=lambda value: not value)

    def __str__(self) -> str:
        return with_port(self.address, self.port)


class EtcdRebuild(Stored):
    """A restore or a recovery that is decided, and whose first member does not run yet."""

    # The host that holds the snapshot, and the component that the snapshot is named after.
    origin: str
    seed: str
    bump: int


class Migration(Stored):
    """The copy of the data into another etcd. Until the cut-over, the record's file is the source's."""

    destination: ClusterSpec
    is_cut_over: bool = False


class Rotation(Stored):
    subject: Literal["ca", "service-account-key", "encryption-key", "all"]
    stage: Literal["trusting", "switched", "retiring"]
    # Since when every host has had the new key. A pod that started earlier may know only the old one.
    trusted_since: datetime | None = None
    # How many of the journal's uncleared hosts never saw the new keys.
    uncleared_before: int = 0


class Uncleared(Stored):
    name: str
    # It had only a node's certificates.
    was_worker: bool = False


class Takeover(Stored):
    """A takeover from kubeadm. The first change afterwards drops it, and with it the chance to roll back."""

    stage: Literal["taking", "taken", "giving-back"]
    # Where kubeadm's members keep their data.
    etcd_data: str
    # Nothing renews its parked certificates.
    way_back_ends: datetime


class Run(Stored):
    """A run that has written the record. A new field needs a default, for the runs that are already stored."""

    id: str
    command: str
    operator: str
    started: datetime
    # Set once it has settled the cluster, to the time of its last plan. The log has its true end.
    ended: datetime | None = None
    summary: str
    # The fields of the cluster file that it changed, and how many more there were.
    changes: tuple[RecordedChange, ...] = unless_empty(())
    more_changes: int = unless_empty(0)
    commits: tuple[FileCommit, ...] = unless_empty(())
    # A failed run has started it, and not the operator.
    is_undo: bool = unless_empty(False)
    # The id of the saved plan that it ran under.
    saved_plan: str | None = unless_empty(None)

    @property
    def changed_the_file(self) -> bool:
        return bool(self.changes or self.more_changes)

    @property
    def commit(self) -> str | None:
        return self.commits[-1].commit if self.commits else None


class Journal(Stored):
    # The file as it was before the last change, and whether that change is still in progress.
    previous: ClusterSpec | None = None
    changing_file: bool = False
    # The last change has taken a host or a role away.
    past_return: bool = False
    # The checks that failed before it began.
    failed_before: tuple[str, ...] = ()
    # The digest of the file that was last rolled back.
    rejected: str | None = None
    # Endpoints of earlier files, which are served until their clients have left.
    former_endpoints: tuple[ApiEndpoint, ...] = Field(default=(), alias="formerDoors")
    host_operation: HostOperation | None = Field(default=None, alias="maintenance")
    # By host.
    in_maintenance: Mapping[str, Maintenance] = {}
    # Machines that have left the cluster. They are deleted once it is verified without them.
    departed: tuple[Host, ...] = ()
    # Those of them that were in an unreachable zone by then. A later `apply` deletes them.
    undeleted: tuple[Host, ...] = unless_empty(())
    # Hosts that were unreachable while the cluster went on without them. One that answers again is quarantined.
    fenced: tuple[Enrolled, ...] = ()
    # The spares that stand in for dead hosts, in their order, until a file that says so is applied.
    substitutions: tuple[Substitution, ...] = unless_empty(())
    # Former control-plane nodes. Their copies of the keys are erased once the cluster is verified without them.
    keys_to_erase: tuple[Enrolled, ...] = ()
    # Hosts that left with credentials which no `rotate all` has retired since, in their order.
    uncleared: tuple[Uncleared, ...] = ()
    # The names whose old kubelet certificates the API server turns down.
    removed_nodes: tuple[str, ...] = ()
    rebuild: EtcdRebuild | None = Field(default=None, alias="refounding")
    migration: Migration | None = None
    upgrade: Upgrade | None = None
    rotation: Rotation | None = None
    takeover: Takeover | None = None
    network_move: NetworkMove | None = None
    moves: Moves = Moves()
    # The last change of the file was a migration, so going back is another one.
    migrated: bool = False
    # Where the backup is that the last upgrade or migration took.
    backup: str | None = None
    history: tuple[Run, ...] = ()

    @property
    def unfinished_runs(self) -> list[Run]:
        """The runs since the last one that ended, newest first."""
        return list(takewhile(lambda run: not run.ended, reversed(self.history)))

    @property
    def is_rolling_back(self) -> bool:
        return self.history[-1].command == "rollback"


class Timers(Stored):
    """Chosen when a cluster is created and then kept, since other values would restart etcd and the API servers."""

    # Seconds that an API server keeps serving once it reports that it is not ready.
    shutdown_delay: int = 3
    # etcd's, in milliseconds. None leaves its own default of 1000.
    election_timeout: int | None = None


class Record(Stored):
    cluster_uid: str
    generation: int = 0
    # The checksums of earlier generations, the parent first.
    ancestors: tuple[str, ...] = ()
    lock_token: int = 0
    stage: Stage
    spec: ClusterSpec
    # What each field meant, by its dotted path, when it was left out at bootstrap.
    defaults: Mapping[str, JsonValue]
    timers: Timers = Timers()
    # The versions of the container runtime, the CNI plugins and the images, by artifact.
    dependencies: Mapping[str, str] = Field(alias="companions")
    hosts: Mapping[str, Enrolled]
    # The hosts that hold the record, a majority of which decides.
    state_replicas: tuple[str, ...] = Field(alias="keepers")
    # Identifies the etcd cluster. A restore, a recovery and a migration each create a new one.
    etcd_token: str
    # No client of an earlier etcd cluster has seen a revision much above this.
    least_revision: int = 0
    keys: Keys
    journal: Journal = Journal()
    # The id of the saved plan under which this generation was written. Some writes come before their run's entry.
    written_under: str | None = unless_empty(None)

    @property
    def phase(self) -> str:
        """Changes whenever a run has moved on, so that a step may well be needed again."""
        journal = self.journal
        upgrade = journal.upgrade and (journal.upgrade.hops, journal.upgrade.stage)
        operations = journal.host_operation, journal.in_maintenance, journal.former_endpoints, upgrade, journal.rotation
        return repr((self.state_replicas, self.etcd_token, operations, journal.network_move, journal.moves))

    @property
    def is_migrating(self) -> bool:
        """Whether an etcd migration has begun and has not reached its cut-over."""
        return self.journal.migration is not None and not self.journal.migration.is_cut_over

    @property
    def awaiting_reinstall(self) -> str | None:
        """The host that `replace` has drained and handed to its owner."""
        work = self.journal.host_operation
        return next(iter(work.hosts)) if work and work.handed_back else None

    def is_out_of_service(self, name: str) -> bool:
        """Whether a reboot, a patch or a maintenance has yet to check the host, and to let it take pods again."""
        work = self.journal.host_operation
        return name in self.journal.in_maintenance or (work is not None and name in work.batch)

    @property
    def changing_networks(self) -> str | None:
        """The node that has been put on another pod network, and stays cordoned until a pod works there."""
        return self.journal.network_move.current if self.journal.network_move else None

    @property
    def shares_hosts_with_kubeadm(self) -> bool:
        return self.journal.takeover is not None and self.journal.takeover.stage != "taken"

    @property
    def fenced(self) -> frozenset[str]:
        return frozenset(each.host.name for each in self.journal.fenced)


class Identity(Stored):
    """Stamped on a host's state disk."""

    format: int = 1
    cluster_name: str
    cluster_uid: str
    host_name: str
    host_uid: str


class Sealed(Stored):
    """A record with the checksum of the text that it was read from or is written as."""

    record: Record
    checksum: str
    body: str = Field(repr=False)


def checksum_of(body: str) -> str:
    return hashlib.sha256(body.encode()).hexdigest()


def seal(record: Record, parent: Sealed | None, lock_token: int) -> Sealed:
    """Make `record` the generation that follows `parent`."""
    ancestors = (parent.checksum, *parent.record.ancestors)[:REMEMBERED_ANCESTORS] if parent else ()
    generation = max(parent.record.generation if parent else 0, record.generation) + 1
    record = record.model_copy(update={"generation": generation, "ancestors": ancestors, "lock_token": lock_token})
    body = record.model_dump_json()
    return Sealed(record=record, checksum=checksum_of(body), body=body)
