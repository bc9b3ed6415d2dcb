"""An upgrade in progress, and what each component runs at each of its stages."""

import re
from collections.abc import Mapping
from enum import StrEnum
from typing import Literal, NamedTuple

from pydantic import Field

from keelwright.model import services as named
from keelwright.model.catalog.versions import Version
from keelwright.model.spec.cluster import ClusterSpec
from keelwright.model.state.stored import Stored

Subject = Literal["etcd", "kubernetes"]

# A stable release of Debian keeps its minor for life.
_PACKAGED_CONTAINERD = {"debian12": "1.6", "debian13": "1.7"}


class UpgradeStage(StrEnum):
    """Each names what has reached the new version once the cluster has reached the stage."""

    STAGING = "staging"
    ETCD_CANARY = "etcd-canary"
    ETCD = "etcd"
    # In a minor upgrade these three emulate the old minor, so that the old binaries can still come back.
    API_CANARY = "api-server-canary"
    API_SERVERS = "api-servers"
    CONTROLLER_CANARY = "controller-canary"
    COMMIT = "commit"
    CONTROLLERS = "controllers"
    NODES = "nodes"


_ORDER = list(UpgradeStage)
STAGES: dict[Subject, tuple[UpgradeStage, ...]] = {"etcd": tuple(_ORDER[:3]), "kubernetes": (_ORDER[0], *_ORDER[3:])}


class Hop(Stored):
    """One step from a release to another, of the same minor or the next."""

    subject: Subject
    old: str
    new: str
    # Those of the new Kubernetes. The nodes get them with their kubelet.
    dependencies: Mapping[str, str] = Field(default={}, alias="companions")

    @property
    def is_minor(self) -> bool:
        return Version.parse(self.old).series != Version.parse(self.new).series

    def __str__(self) -> str:
        return f"{'etcd' if self.subject == 'etcd' else 'Kubernetes'} {self.old} to {self.new}"


class Release(NamedTuple):
    version: str
    # The file whose flags, files and environment go with it.
    spec: ClusterSpec
    emulated: str | None = None


class Upgrade(Stored):
    # Those that are still to do. The first is in progress.
    hops: tuple[Hop, ...] = Field(alias="legs")
    stage: UpgradeStage = UpgradeStage.STAGING
    # A flag may suit only one of two releases, so a component keeps its old settings until it has its last version.
    before: ClusterSpec
    after: ClusterSpec
    is_prepared: bool = False
    going_back: bool = False

    def has_reached(self, stage: UpgradeStage) -> bool:
        return _ORDER.index(self.stage) >= _ORDER.index(stage)

    @property
    def is_committed(self) -> bool:
        """Whether the data may have taken a format that the old release does not know."""
        return self.hops[0].is_minor and (self.stage == UpgradeStage.ETCD or self.has_reached(UpgradeStage.COMMIT))

    @property
    def etcd_follows(self) -> bool:
        """Whether etcd's hops come after those of Kubernetes, as they do when the file names no etcd."""
        return self.hops[-1].subject == "etcd" and self.before.kubernetes.version != self.after.kubernetes.version

    def release(self, component: str, *, is_canary: bool) -> Release | None:
        """None for a component that the upgrade leaves alone, or is done with."""
        hops = [hop for hop in self.hops if hop.subject == subject_of(component)]
        if not hops:
            return None
        hop, (canary, rest, committed) = hops[0], _TURNS.get(component, _NODES_TURN)
        if hop != self.hops[0] or not self.has_reached(canary if is_canary else rest):
            return Release(hop.old, self.before)
        is_emulating = hop.is_minor and not self.has_reached(committed)
        return Release(hop.new, self.after if len(hops) == 1 else self.before, hop.old if is_emulating else None)


# For each component: the stage at which the canary gets the new version, at which the others do, and emulation ends.
_TURNS = {
    **dict.fromkeys((named.ETCD, *named.AUXILIARIES), (UpgradeStage.ETCD_CANARY, UpgradeStage.ETCD, _ORDER[0])),
    named.API_SERVER: (UpgradeStage.API_CANARY, UpgradeStage.API_SERVERS, UpgradeStage.COMMIT),
    **dict.fromkeys(
        (named.CONTROLLER_MANAGER, named.SCHEDULER),
        (UpgradeStage.CONTROLLER_CANARY, UpgradeStage.CONTROLLERS, UpgradeStage.CONTROLLERS),
    ),
}
_NODES_TURN = (UpgradeStage.NODES, UpgradeStage.NODES, _ORDER[0])


def subject_of(component: str) -> Subject:
    return "etcd" if component in (named.ETCD, *named.AUXILIARIES) else "kubernetes"


def minor_of_containerd(version: str) -> str:
    """`version` is an artifact's, or as containerd or a Node reports it. A name that tells no minor is returned."""
    number = re.search(r"([0-9]+\.[0-9]+)\.[0-9]", version)
    return number[1] if number else _PACKAGED_CONTAINERD.get(version, version)


def version_in(spec: ClusterSpec, subject: Subject) -> str:
    version = spec.etcd.version if subject == "etcd" else spec.kubernetes.version
    assert version, "the record's defaults supply it"
    return version
